"""The dashboard: notices of problems, then schedules, running jobs, workers and queues."""

from collections import Counter
from collections.abc import Iterator
from operator import itemgetter
from typing import Any, NamedTuple

from django.utils.html import format_html
from django.utils.translation import gettext as _
from django.utils.translation import ngettext

from ...models import Job, JobSchedule, QueuePause
from ...monitoring import backlogs, health, late_schedules, masked, saved_work
from ...monitoring.checks import CHECKS, DATABASE_UNREACHABLE, Health, Kind
from ...monitoring.health import Problem
from ...states import AFTER_ITS_CHILDREN, Status
from ...util import clock
from .. import confirmation, display
from ..access import Access
from ..jobs import by_hand
from ..jobs.explanations import pause_in_words
from ..schedules.rows import LARGE_COLUMNS, ScheduleRow, why_late
from ..snapshot import Snapshot
from . import charts

MAX_SCHEDULES = 25
MAX_RUNNING = 10
_MAX_RUNNING_READ = 2000


class Notice(NamedTuple):
    id: str
    headline: str
    text: str
    is_urgent: bool = False
    pause: QueuePause | None = None  # If set, the notice has a Resume button for this pause.

    @property
    def snapshot(self) -> Snapshot:
        return confirmation.record(Snapshot(), [self.pause] if self.pause else [])


def dashboard(access: Access) -> dict[str, Any]:
    """The template's context. It has only the sections whose models the user may view."""
    sections = {each.model: each for each in (access.schedules, access.jobs, access.dead_letters)}
    if not access.sees_anything:
        return {"access": access, "only_runs_jobs": True, **by_hand.choices(access)}
    report = health.run_checks(c for c in CHECKS if c.has_notice or c.health != Health.OK)
    context: dict[str, Any] = {"access": access, "report": report, "now": clock.now()}
    if any(problem.check is DATABASE_UNREACHABLE for problem in report.problems):
        return context | {"unreachable": True}

    problems = [
        problem
        for problem in report.problems
        if problem.check.has_notice
        and ((model := problem.check.model) is None or sections[model].can_view)
    ]
    context["notices"] = [notice for each in problems for notice in _notices(each, access)]
    context["all_well"] = not report.problems
    if report.problems and not problems:
        text = _("It is in a part of the admin that you may not see.")
        context["notices"] = [Notice("hidden", _("Something needs attention."), text)]
    if access.schedules.can_view:
        context |= _schedules(access, problems)
    if access.jobs.can_view:
        context |= _work(access, report) | {"chart": charts.outcomes()}
    return context


def _schedules(access: Access, problems: list[health.Problem]) -> dict[str, Any]:
    """Schedules with a problem are always shown. Late ones come first, and the rest by name."""
    named = [row for each in problems if each.check.model is JobSchedule for row in each.first]
    affected = [row for row in named if hasattr(row, "pk")]  # A calendar or a dispute has none.
    current = JobSchedule.objects.filter(retired_at=None)
    others = current.order_by("name").values_list("pk", flat=True)[:MAX_SCHEDULES]
    ids = list(dict.fromkeys([*(each.pk for each in affected), *others]))[:MAX_SCHEDULES]
    shown = current.filter(pk__in=ids).select_related("stats").defer(*LARGE_COLUMNS)
    rows = ScheduleRow.of(list(shown.order_by("name")), access)
    snapshot = confirmation.record(Snapshot.of(), [row.schedule for row in rows])
    return {"rows": sorted(rows, key=lambda row: not row.late), "snapshot": snapshot}


def _work(access: Access, report: health.Checkup) -> dict[str, Any]:
    claimed = Job.objects.filter(status=Status.PROCESSING).order_by("run_at")
    started = claimed.exclude(started_at=None)  # A prefetched job is claimed, but not yet running.
    rows = started.values("started_at", "id", "name", "progress", "worker")[:_MAX_RUNNING_READ]
    running = sorted(rows, key=itemgetter("started_at", "id"))
    busy = Counter(row["worker"] for row in running)
    now, alive = clock.now(), {worker.name for worker in report.workers}
    shown = masked.jobs(Job(**row, status=Status.PROCESSING) for row in running[:MAX_RUNNING])
    waiting = Job.objects.filter(status=Status.SCHEDULED, run_at=AFTER_ITS_CHILDREN)
    parents = list(waiting.only("name", "schedule_name").order_by("id")[:MAX_RUNNING])
    children = saved_work.children_by_status([job.pk for job in parents])
    return {
        "parents": [(job, display.children_bar(children.get(job.pk, {}))) for job in parents],
        "running_count": len(running),
        "running": [
            {
                "job": job,
                "is_abandoned": job.worker not in alive,
                "time": display.duration((now - job.started_at).total_seconds()),
            }
            for job in shown
        ],
        "running_url": access.jobs.list_url(status=Status.PROCESSING),
        "workers": [(worker, busy[worker.name]) for worker in report.workers],
        "queues": [
            (queue, access.jobs.list_url(status=Status.PENDING, queue=queue.name))
            for queue in report.queues
        ],
        "limits": backlogs.limit_uses(report.workers),
    }


def _notices(problem: Problem, access: Access) -> Iterator[Notice]:
    """One notice for most problems, and one for each pause and each late schedule."""
    if problem.kind == "paused_queues":
        text = _("No job starts there. Enqueues and schedules go on, and jobs may expire.")
        for pause in QueuePause.objects.in_force():  # Not `problem.first`: each needs a button.
            yield Notice(f"pause-{pause.pk}", pause_in_words(pause), text, pause=pause)
    elif problem.kind == Kind.LATE_SCHEDULES:
        yield from _late(problem, access)
    elif problem.kind == "unresolved_dead_letters":
        ago = display.relative(problem.first[0].finished_at)
        link = display.link(access.dead_letters.list_url(), _("See why"))
        text = format_html(_("The oldest failed {ago}. {link}"), ago=ago, link=link)
        yield Notice(problem.kind, f"{problem.headline}.", text)
    else:
        named = [_named(problem, each, access) for each in problem.first] + ["…"] * problem.has_more
        parts = str(problem.check.advice).split("`")  # Backticks mark code.
        advice = [display.code(each) if place % 2 else each for place, each in enumerate(parts)]
        text = display.join([display.join(named, ", "), ". " if named else "", *advice], "")
        is_about_schedules = problem.check.model is JobSchedule and problem.kind != "near_timeout"
        is_urgent = problem.status == Health.DOWN or is_about_schedules
        yield Notice(problem.kind, problem.headline + (":" if named else "."), text, is_urgent)


def _late(problem: Problem, access: Access) -> Iterator[Notice]:
    first, more = late_schedules.first_few(problem.first), problem.count.value - len(problem.first)
    for late in first:
        headline = format_html(_("{name} is late."), name=access.schedules.link(late.schedule))
        text = display.join([why_late(late, access), display.aside(late.remedy)])
        if more and late is first[-1]:
            rest = ngettext("%d more schedule is late.", "%d more schedules are late.", more) % more
            text = display.join([text, display.link(access.schedules.list_url(state="late"), rest)])
        yield Notice(f"late-{late.schedule.pk}", headline, text, is_urgent=True)


def _named(problem: Problem, item: Any, access: Access) -> str:
    section = {JobSchedule: access.schedules, Job: access.jobs}.get(type(item))
    name = section.link(item) if section else display.code(getattr(item, "name", item))
    is_queue = isinstance(item, backlogs.Queue)
    detail = display.duration(item.lag) if is_queue else problem.check.detail(item)
    return format_html("{} ({})", name, detail) if detail else name
