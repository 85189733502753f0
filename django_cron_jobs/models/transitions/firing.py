"""What a firing writes: a job, a record of missed times, or a record of an overlap."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from datetime import datetime
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

from ... import signals
from ...core import conf, logs, registry
from ...core.states import MissedRunPolicy, Status
from ...cron import Timetable
from ...db.bulk import Row
from ...scheduling.occurrences import Occurrence, occurrence
from ..job import Job
from . import guards
from .jobs import JobQuerySet

if TYPE_CHECKING:
    from ..schedule import JobSchedule

logger = logs.get_logger("schedules")


class Firing(NamedTuple):
    schedule: JobSchedule
    occurrence: Occurrence


def plan(due: Iterable[tuple[JobSchedule, Timetable]], now: datetime) -> list[Firing]:
    compute = cache(occurrence)  # Thousands of schedules tend to share a few expressions.
    firings = []
    for schedule, timetable in due:
        skips = schedule.missed_run_policy == MissedRunPolicy.SKIP
        grace = conf.settings().missed_run_grace if skips else None
        firings.append(Firing(schedule, compute(timetable, schedule.next_run_at, now, grace)))
    return firings


def rows_for(firings: Sequence[Firing], jobs: JobQuerySet, now: datetime) -> list[Row]:
    runs = {
        schedule.pk: run_of(schedule, now, run_for)
        for schedule, (run_for, _, _) in firings
        if run_for
    }
    holders = jobs.filter(active_guard__in=[run["guard"] for run in runs.values() if run["guard"]])
    obstacles = {
        guard: f"job {job_id} was still {status}"
        for guard, job_id, status in holders.values_list("active_guard", "id", "status")
    }
    rows = []
    for schedule, (run_for, missed, _) in firings:
        if missed:
            rows.append(_skip_of(schedule, now, *missed, _why_missed(*missed)))
        if not run_for:
            continue
        run = runs[schedule.pk]
        if obstacle := obstacles.get(run["guard"]):
            reason = f"Skipped to avoid an overlap: {obstacle}."
            rows.append(_skip_of(schedule, now, run_for, run_for, reason))
            continue
        rows.append(run)
        if run["guard"]:
            obstacles[run["guard"]] = f"schedule {schedule.name} had just fired with the same key"
    return rows


def run_of(schedule: JobSchedule, now: datetime, scheduled_for: datetime | None = None) -> Row:
    queue, priority = schedule.handler_queue, schedule.handler_priority
    if schedule.job_name in registry.handlers:
        queue, priority, *_ = registry.resolve_options(schedule.job_name)
    own_guard = None if schedule.allow_overlap else guards.for_schedule(schedule.name)
    return {
        "name": schedule.job_name,
        "payload": schedule.payload or {},
        "queue": schedule.queue or queue,
        "priority": priority if schedule.priority is None else schedule.priority,
        "max_attempts": schedule.max_attempts,
        "retry_delay": schedule.retry_delay,
        "timeout": schedule.timeout,
        "run_at": scheduled_for or now,
        "created_at": now,
        "schedule_id": schedule.pk,
        "schedule_name": schedule.name,
        "scheduled_for": scheduled_for,
        "unique_key": schedule.unique_key,
        "guard": guards.for_key(schedule.job_name, schedule.unique_key) or own_guard,
    }


def _skip_of(
    schedule: JobSchedule, now: datetime, first: datetime, last: datetime, reason: str
) -> Row:
    """The record of the due times, from `first` to `last`, that did not run."""
    return run_of(schedule, now, first) | {
        "status": Status.SKIPPED,
        "payload": {},
        "guard": None,
        "skipped_until": last,
        "finished_at": now,
        "last_error": reason,
    }


def _why_missed(first: datetime, last: datetime) -> str:
    span = f"{first:%Y-%m-%d %H:%M:%S}"
    if last != first:
        span = f"from {span} to {last:%Y-%m-%d %H:%M:%S}"
    return f"Missed {span} UTC: no worker fired it in time."


def announce(jobs: Iterable[Job]) -> None:
    for job in jobs:
        fields = {"job": job.name, "job_id": job.pk, "schedule": job.schedule_name}
        if job.status == Status.SKIPPED:
            logger.warning("Schedule %s: %s", job.schedule_name, job.last_error, extra=fields)
            signals.schedule_skipped.send_robust(Job, job=job)
        else:
            logger.debug("Schedule %s fired job %s", job.schedule_name, job.pk, extra=fields)
            signals.schedule_fired.send_robust(Job, job=job)
