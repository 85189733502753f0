"""Firing: turning each due time into exactly one job.

Every worker can read the same due schedule. To fire it, a worker locks its row, and replaces
`next_run_at` with the following time if it still holds the value that was read. Only one such
swap can succeed, and its winner inserts the job in the same transaction. A crash before the commit
undoes both, and leaves the schedule due.
"""

import random
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from functools import cache, partial
from typing import NamedTuple

from django.db import DatabaseError, DataError, IntegrityError
from django.db.models import QuerySet

from ...cron import Timetable
from ...cron.timing import Occurrence, Timing, occurrence
from ...db import bulk, queries
from ...db.bulk import Row
from ...db.dialects import dialect_of
from ...db.transactions import write_transaction
from ...exceptions import CalendarError
from ...models import JobSchedule
from ...models.schedule import IS_ACTIVE
from ...states import MissedRunPolicy
from ...util import conf, logs
from .. import events, hooks
from ..jobs import enqueue
from . import arm, catch_up, lateness
from .batches import Heartbeat, first_batch, for_one_slice, handle_next_batch
from .catch_up import WaitingTimes
from .runs import guard_of, run_row, skip_row, span_in_words

logger = logs.get_logger("schedules")

_MOST_TIMES_PER_BATCH = 20_000  # Each time that has to wait is written to its row.
OVERLAP = "Skipped to avoid an overlap"


class Firing(NamedTuple):
    schedule: JobSchedule
    occurrence: Occurrence
    waiting: WaitingTimes = WaitingTimes()  # Read under the row's lock, when the swap is won.


def due(schedules: QuerySet[JobSchedule], now: datetime) -> QuerySet[JobSchedule]:
    """The longest overdue first."""
    return schedules.filter(IS_ACTIVE, next_run_at__lte=now).order_by("next_run_at")


def fire_batch(schedules: QuerySet[JobSchedule], heartbeat: Heartbeat, now: datetime) -> int:
    """Fire as many due schedules as fit one transaction. Returns how many swaps it won."""
    return handle_next_batch(
        due(schedules, now), partial(_fire_valid, schedules.db, heartbeat, now)
    )


def fire_ahead(
    schedules: QuerySet[JobSchedule], instant: datetime, wait: Callable[[], None]
) -> list[Row]:
    """Write one batch for an instant that is about to come, and commit once `wait` has returned.

    It returns the new rows. Whatever it leaves is for `fire_batch`. That includes a schedule whose
    last run is still active, because that run may yet end in time.
    """
    db = schedules.db
    firings = plan(list(arm.valid_only(db, first_batch(due(schedules, instant)))), instant)
    held = _obstacles(db, [guard_of(each.schedule) for each in firings])
    firings = [each for each in firings if guard_of(each.schedule) not in held]
    try:
        return _fire(db, firings, instant, wait)[1]
    except DatabaseError as error:
        if not _may_be_one_rows_fault(db, error):
            raise
    return []


def _fire_valid(db: str, heartbeat: Heartbeat, now: datetime, batch: list[JobSchedule]) -> int:
    firings = plan(list(arm.valid_only(db, batch)), now)
    try:
        return _fire(db, firings, now)[0]
    except DatabaseError as error:
        if not _may_be_one_rows_fault(db, error):
            raise
    return _fire_one_by_one(db, firings, heartbeat, now)


def _may_be_one_rows_fault(db: str, error: DatabaseError) -> bool:
    """Usually an enqueue has just taken the unique key of one of the schedules."""
    return isinstance(error, DataError | IntegrityError) or dialect_of(db).is_lock_timeout(error)


def plan(batch: Iterable[tuple[JobSchedule, Timetable]], now: datetime) -> list[Firing]:
    """It stops early among run-all schedules that are far behind, which take long to fire."""
    compute = cache(occurrence)  # Thousands of schedules tend to share a few expressions.
    firings, times = [], 0
    for schedule, timetable in for_one_slice(batch):
        timing, skips = schedule.timing, schedule.missed_run_policy == MissedRunPolicy.SKIP
        grace = conf.settings().missed_run_grace if skips else None
        first = timing.due_for(schedule.next_run_at, schedule.jittered_from)
        most = _most_waiting(schedule)
        try:
            planned = compute(timetable, first, now - timing.offset, grace, most)
        except CalendarError:
            continue  # It stays due, for a worker that has the calendar.
        firings.append(Firing(schedule, planned))
        if (times := times + len(planned.to_run)) > _MOST_TIMES_PER_BATCH:
            break
    return firings


def _fire(
    db: str, firings: Sequence[Firing], now: datetime, wait: Callable[[], None] | None = None
) -> tuple[int, list[Row]]:
    if not firings:
        return 0, []
    hooks.before_swap(firings)
    with write_transaction(db):
        won, inserted = write(db, firings, now)
        if won and wait:
            wait()
    events.announce_firings(db, inserted)
    return won, inserted


def write(db: str, firings: Sequence[Firing], now: datetime) -> tuple[int, list[Row]]:
    """Swap and insert, in the caller's transaction. Returns the swaps won, and the new rows."""
    won = _swap(db, firings)
    rows, waiting = _rows_for(db, won, now)
    inserted = list(enqueue.insert_many(db, rows))
    for schedule, times in waiting.items():
        catch_up.store(schedule, times)
    return len(won), inserted


def _swap(db: str, firings: Sequence[Firing]) -> list[Firing]:
    """Compare and swap `next_run_at`. Returns the firings for which this call won."""
    table = JobSchedule.objects.using(db)
    columns = "id", "enabled", "retired_at", "next_run_at", "armed_after", "unmet_since"
    ids = [each.schedule.pk for each in firings]
    rows = map(dict.values, bulk.lock_by_id(table, ids, (*columns, *catch_up.COLUMNS)))
    locked = {pk: rest for pk, enabled, retired_at, *rest in rows if enabled and not retired_at}
    won, changes, times = [], {}, 0
    for schedule, planned, _ in firings:
        next_run_at, after, unmet_since, *stored = locked.get(schedule.pk, (None, None, None))
        is_as_read = next_run_at == schedule.next_run_at and after == schedule.armed_after
        if is_as_read and times <= _MOST_TIMES_PER_BATCH:
            won.append(Firing(schedule, planned, waiting := WaitingTimes.from_columns(*stored)))
            times += len(waiting.regular) + len(waiting.backfill)
            timing = schedule.timing
            changes[schedule.pk] = arm.armed(planned.next_due, timing) | {
                "unmet_since": unmet_since or _first_fired(schedule, timing, planned)
            }
            if schedule.calendar and (served := planned.to_run or planned.missed):
                changes[schedule.pk]["armed_after"] = max(served[-1], after or served[-1])
    bulk.update(table, changes)
    return won


def _first_fired(schedule: JobSchedule, timing: Timing, planned: Occurrence) -> datetime | None:
    """The first due time of this firing that needs a success, or None if there is none."""
    first = lateness.Lateness(
        timing,
        next_run_at=schedule.next_run_at,
        jittered_from=schedule.jittered_from,
        retimed_at=schedule.retimed_at,
    ).first_unmet()
    return None if first == planned.next_due else first


def _rows_for(
    db: str, firings: Sequence[Firing], now: datetime
) -> tuple[list[Row], dict[JobSchedule, WaitingTimes]]:
    """The runs and skips to insert, and the new waiting times of schedules that must catch up."""
    guards = [guard_of(each.schedule) for each in firings]
    obstacles, rows, new_waiting = _obstacles(db, guards), [], {}
    for (schedule, (times, missed, _), waiting), guard in zip(firings, guards, strict=True):
        obstacle, most = obstacles.get(guard), _most_waiting(schedule)
        cause = "no worker fired it in time"
        runs_all = schedule.missed_run_policy == MissedRunPolicy.RUN_ALL
        if times and (waiting.is_catching_up or len(times) > 1 or (obstacle and runs_all)):
            new_waiting[schedule], dropped = waiting.with_regular(times, most)
            if dropped:
                missed = dropped[0], (missed or dropped)[-1]
                cause = f"only the newest {most:,} can wait to catch up"
            times = ()
        if missed:
            reason = f"Missed {span_in_words(schedule, *missed)}: {cause}."
            rows.append(skip_row(schedule, now, *missed, reason))
        if times and obstacle:
            rows.append(skip_row(schedule, now, times[0], times[0], f"{OVERLAP}: {obstacle}."))
        elif times:
            timing = schedule.timing
            run_at = now if runs_all else timing.moved(times[0]) + timing.offset
            rows.append(run_row(schedule, guard, now, times[0], run_at))
            if guard:
                obstacles[guard] = f"schedule {schedule.name} had just fired with the same key"
    return rows, new_waiting


def _obstacles(db: str, guards: Iterable[str | None]) -> dict[str | None, str]:
    """Those of the guards that are taken, each with the reason in words."""
    holders = queries.holders_of(dialect_of(db), set(filter(None, guards)))
    return {guard: f"job {job_id} was still {status}" for guard, job_id, status in holders}


def _most_waiting(schedule: JobSchedule) -> int:
    return catch_up.MOST_WAITING if schedule.missed_run_policy == MissedRunPolicy.RUN_ALL else 1


def _fire_one_by_one(
    db: str, firings: Sequence[Firing], heartbeat: Heartbeat, now: datetime
) -> int:
    """Fire each alone, so that one bad row cannot hold up the rest.

    The longest overdue is tried last, because it is the most likely to be the bad one.
    """
    untried, won, has_timed_out = list(firings), 0, False
    while untried:
        heartbeat()
        one = untried.pop()
        try:
            won += _fire(db, [one], now)[0]
        except (DataError, IntegrityError) as error:
            logger.warning("Schedule %s could not fire, and stays due: %s", one.schedule, error)
        except DatabaseError as error:
            # Give up at the second lock timeout, so that many of them cannot stall the worker.
            if has_timed_out or not (untried and dialect_of(db).is_lock_timeout(error)):
                raise
            has_timed_out = True
            random.shuffle(untried)  # Then different rows are left untried on each pass.
    return won
