"""The app's front page: what is wrong, then the schedules, then the work in hand."""

from collections import Counter
from typing import Any

from ...core import clock
from ...core.states import Status
from ...models import Job, JobSchedule, QueuePause
from ...monitoring import backlogs, health, lateness, schedule_states, stats
from .. import display
from ..access import Access
from ..schedules.rows import LARGE_COLUMNS, ScheduleRow, why_late
from . import charts

MAX_SCHEDULES = 25
MAX_RUNNING = 10
_MAX_HELD = 2000


def dashboard(access: Access) -> dict[str, Any]:
    """Each part is there only for a user who may view its model."""
    report = health.check()
    problems = {str(problem.kind): problem for problem in report.problems}
    context: dict[str, Any] = {"access": access, "report": report, "now": clock.now()}
    if health.Kind.DATABASE_UNREACHABLE in problems:
        return context | {"unreachable": True}

    alerts: dict[str, Any] = {
        "no_worker": health.Kind.NO_WORKER in problems,
        "draining": health.Kind.DRAINING in problems,
        "stalled": problems.get(health.Kind.STALLED_WORKERS),
    }
    if access.schedules.can_view:
        if late := problems.get(health.Kind.LATE_SCHEDULES):
            first = lateness.first_few(late.late)
            alerts["late"] = [(each.schedule, why_late(each, access)) for each in first]
            context["more_late"] = (late.count or stats.Count(0)).value - len(late.late)
        alerts["overdue"] = problems.get(health.Kind.OVERDUE_SCHEDULES)
        alerts["broken"] = problems.get(health.Kind.BROKEN_SCHEDULES)
        alerts["failing"] = stats.first_few(schedule_states.keep_failing())
        context["failing_count"] = stats.count(schedule_states.keep_failing())
        context |= _schedules(access, alerts)
    if access.jobs.can_view:
        alerts["unserved"] = problems.get(health.Kind.UNSERVED_QUEUES)
        alerts["unknown"] = problems.get(health.Kind.UNKNOWN_JOBS)
        alerts["lagging"] = problems.get(health.Kind.LAGGING_QUEUES)
        alerts["pauses"] = list(QueuePause.objects.standing())
        context |= _work(access, report) | {"chart": charts.outcomes()}
    if access.dead_letters.can_view and report.dead_letters:
        alerts["dead_letters"] = report.dead_letters.unresolved
    all_well = not any(alerts.values()) and report.status == health.Health.OK
    return context | {"alerts": alerts, "all_well": all_well}


def _schedules(access: Access, alerts: dict[str, Any]) -> dict[str, Any]:
    """Those in an alert get the places. After the late ones the order is by name, to keep still."""
    troubled = [*(schedule for schedule, _ in alerts.get("late", ())), *alerts["failing"]]
    for problem in filter(None, [alerts["broken"], alerts["overdue"]]):
        troubled += problem.schedules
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
