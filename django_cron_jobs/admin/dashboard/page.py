"""The app's front page: what is wrong, then the schedules, then the work in hand."""

from collections import Counter
from typing import Any

from ...models import Job, JobSchedule
from ...monitoring import backlogs, health
from ...monitoring.checks import CHECKS, DATABASE_UNREACHABLE, Health
from ...states import Status
from ...util import clock
from .. import display
from ..access import Access
from ..schedules.rows import LARGE_COLUMNS, ScheduleRow
from . import charts
from .notices import notices_of

MAX_SCHEDULES = 25
MAX_RUNNING = 10
_MAX_HELD = 2000


def dashboard(access: Access) -> dict[str, Any]:
    """Each part is there only for a user who may view its model."""
    report = health.run_checks(c for c in CHECKS if c.has_notice or c.health != Health.OK)
    context: dict[str, Any] = {"access": access, "report": report, "now": clock.now()}
    if any(problem.check is DATABASE_UNREACHABLE for problem in report.problems):
        return context | {"unreachable": True}

    sections = {each.model: each for each in (access.schedules, access.jobs, access.dead_letters)}
    problems = [
        problem
        for problem in report.problems
        if problem.check.has_notice
        and ((model := problem.check.model) is None or sections[model].can_view)
    ]
    context["notices"] = [notice for each in problems for notice in notices_of(each, access)]
    context["all_well"] = not problems and report.status == Health.OK
    if access.schedules.can_view:
        context |= _schedules(access, problems)
    if access.jobs.can_view:
        context |= _work(access, report) | {"chart": charts.outcomes()}
    return context


def _schedules(access: Access, problems: list[health.Problem]) -> dict[str, Any]:
    """Schedules with a problem are always shown. Late ones come first, and the rest by name."""
    troubled = [row for each in problems if each.check.model is JobSchedule for row in each.first]
    current = JobSchedule.objects.filter(retired_at=None)
    others = current.order_by("name").values_list("pk", flat=True)[:MAX_SCHEDULES]
    ids = list(dict.fromkeys([*(each.pk for each in troubled), *others]))[:MAX_SCHEDULES]
    shown = current.filter(pk__in=ids).select_related("stats").defer(*LARGE_COLUMNS)
    rows = ScheduleRow.of(list(shown.order_by("name")), access)
    return {"rows": sorted(rows, key=lambda row: not row.late)}


def _work(access: Access, report: health.Checkup) -> dict[str, Any]:
    held = Job.objects.filter(status=Status.PROCESSING).order_by("run_at")
    # One that has not started is only claimed ahead.
    started = held.exclude(started_at=None).values_list(
        "started_at", "id", "name", "progress", "worker"
    )
    running = sorted(started[:_MAX_HELD])
    busy = Counter(worker for *_, worker in running)
    now, alive = clock.now(), {worker.name for worker in report.workers}
    return {
        "running_count": len(running),
        "running": [
            {
                "job": Job(
                    id=pk, name=name, worker=worker, progress=progress, status=Status.PROCESSING
                ),
                "is_abandoned": worker not in alive,
                "time": display.duration((now - started_at).total_seconds()),
            }
            for started_at, pk, name, progress, worker in running[:MAX_RUNNING]
        ],
        "running_url": access.jobs.list_url(status=Status.PROCESSING),
        "workers": [(worker, busy[worker.name]) for worker in report.workers],
        "queues": [
            (queue, access.jobs.list_url(status=Status.PENDING, queue=queue.name))
            for queue in report.queues
        ],
        "limits": backlogs.limit_uses(report.workers),
    }
