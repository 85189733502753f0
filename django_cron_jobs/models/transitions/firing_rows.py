"""The rows that a firing adds: a run, and a skip for each time that does not get one."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime
from typing import TYPE_CHECKING, NamedTuple

from ...core import options, registry
from ...core.states import Status
from ...db.bulk import Row
from ...scheduling.occurrences import Occurrence
from ..job import JobQuerySet
from . import guards
from .enqueuing import new_job

if TYPE_CHECKING:
    from ..schedule import JobSchedule

OVERLAP = "Skipped to avoid an overlap"


class Due(NamedTuple):
    schedule: JobSchedule
    occurrence: Occurrence


def rows_for(firings: Sequence[Due], jobs: JobQuerySet, now: datetime) -> list[Row]:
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
            reason = f"{OVERLAP}: {obstacle}."
            rows.append(_skip_of(schedule, now, run_for, run_for, reason))
            continue
        rows.append(run)
        if run["guard"]:
            obstacles[run["guard"]] = f"schedule {schedule.name} had just fired with the same key"
    return rows


def run_of(schedule: JobSchedule, now: datetime, scheduled_for: datetime | None = None) -> Row:
    chosen = options.set_on(schedule)
    if schedule.job_name not in registry.handlers:
        chosen = {"queue": schedule.handler_queue, "priority": schedule.handler_priority} | chosen
    row = new_job(schedule.job_name, chosen, schedule.unique_key, scheduled_for or now, now)
    origin = {
        "schedule_id": schedule.pk,
        "schedule_name": schedule.name,
        "guard": guard_of(schedule),
    }
    return row | origin | {"payload": schedule.payload or {}, "scheduled_for": scheduled_for}


def guard_of(schedule: JobSchedule) -> str | None:
    own = None if schedule.allow_overlap else guards.for_schedule(schedule.name)
    return guards.for_key(schedule.job_name, schedule.unique_key) or own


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
