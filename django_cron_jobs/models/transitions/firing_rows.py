"""The rows that a firing adds: a run, and a skip for each time that does not get one."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime
from typing import TYPE_CHECKING, NamedTuple

from ...core import options, registry
from ...core.states import MissedRunPolicy, Status
from ...db.bulk import Row
from ...scheduling.occurrences import Occurrence
from ...scheduling.turns import MOST_TURNS, Turns
from ..job import JobQuerySet
from . import guards
from .enqueuing import new_job

if TYPE_CHECKING:
    from ..schedule import JobSchedule

OVERLAP = "Skipped to avoid an overlap"


class Due(NamedTuple):
    schedule: JobSchedule
    occurrence: Occurrence
    turns: Turns = Turns()  # As they were when its swap was won.


def most_waiting(schedule: JobSchedule) -> int:
    return MOST_TURNS if schedule.missed_run_policy == MissedRunPolicy.RUN_ALL else 1


def rows_for(
    firings: Sequence[Due], jobs: JobQuerySet, now: datetime
) -> tuple[list[Row], dict[JobSchedule, Turns]]:
    """Also the new turns of those schedules whose times have to wait."""
    wanted = [guard_of(each.schedule) for each in firings]
    holders = jobs.filter(active_guard__in=set(filter(None, wanted)))
    obstacles = {
        guard: f"job {job_id} was still {status}"
        for guard, job_id, status in holders.values_list("active_guard", "id", "status")
    }
    rows, waiting = [], {}
    for (schedule, (times, missed, _), turns), guard in zip(firings, wanted, strict=True):
        obstacle, most = obstacles.get(guard), most_waiting(schedule)
        cause = "no worker fired it in time"
        if times and (any(turns) or len(times) > 1 or (obstacle and most > 1)):
            waiting[schedule], dropped = turns.with_regular(times, most)
            if dropped:
                missed = dropped[0], (missed or dropped)[-1]
                cause = f"only the newest {most:,} can wait for a turn"
            times = ()
        if missed:
            rows.append(skip_of(schedule, now, *missed, f"Missed {span_of(*missed)}: {cause}."))
        if times and obstacle:
            rows.append(skip_of(schedule, now, times[0], times[0], f"{OVERLAP}: {obstacle}."))
        elif times:
            run_at = now if most > 1 else times[0] + schedule.timing.offset
            rows.append(run_of(schedule, guard, now, times[0], run_at))
            if guard:
                obstacles[guard] = f"schedule {schedule.name} had just fired with the same key"
    return rows, waiting


def run_of(
    schedule: JobSchedule,
    guard: str | None,
    now: datetime,
    scheduled_for: datetime | None = None,
    run_at: datetime | None = None,
) -> Row:
    chosen = options.set_on(schedule)
    if schedule.job_name not in registry.handlers:
        chosen = {"queue": schedule.handler_queue, "priority": schedule.handler_priority} | chosen
    row = new_job(schedule.job_name, chosen, schedule.unique_key, run_at or now, now)
    row.update(schedule_id=schedule.pk, schedule_name=schedule.name, scheduled_for=scheduled_for)
    row.update(guard=guard, payload=schedule.payload or {})
    return row


def guard_of(schedule: JobSchedule) -> str | None:
    own = None if schedule.allow_overlap else guards.for_schedule(schedule.name)
    return guards.for_key(schedule.job_name, schedule.unique_key) or own


def skip_of(
    schedule: JobSchedule, now: datetime, first: datetime, last: datetime, reason: str
) -> Row:
    """The record of the due times, from `first` to `last`, that did not run."""
    return run_of(schedule, None, now, first, first) | {
        "status": Status.SKIPPED,
        "payload": {},
        "skipped_until": last,
        "finished_at": now,
        "last_error": reason,
    }


def span_of(first: datetime, last: datetime) -> str:
    span = f"{first:%Y-%m-%d %H:%M:%S}"
    return f"{span} UTC" if last == first else f"from {span} to {last:%Y-%m-%d %H:%M:%S} UTC"
