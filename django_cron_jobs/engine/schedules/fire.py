"""Firing: turning each due time into exactly one job.

Every worker can read the same due schedule. To fire it, a worker replaces `next_run_at` with the
following time, on condition that it still holds the value that was read. Only one such swap can
succeed, and its winner inserts the job in the same transaction. A crash before the commit undoes
both, and leaves the schedule due.
"""

import random
import secrets
from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime
from functools import cache, partial
from typing import NamedTuple

from django.db import DatabaseError, DataError, IntegrityError
from django.db.models import QuerySet

from ...cron import Timetable
from ...cron.timing import Occurrence, occurrence
from ...db.bulk import Row, id_in
from ...db.dialects import dialect_of
from ...db.transactions import write_transaction
from ...models import Job, JobSchedule
from ...models.schedule import IS_ACTIVE
from ...states import MissedRunPolicy
from ...util import conf, logs
from .. import events, hooks
from ..jobs import enqueue
from . import arm, catch_up, lateness
from .batches import Heartbeat, handle_next_batch
from .catch_up import WaitingTimes
from .runs import guard_of, run_row, skip_row, span_in_words

logger = logs.get_logger("schedules")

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


def _fire_valid(db: str, heartbeat: Heartbeat, now: datetime, batch: list[JobSchedule]) -> int:
    firings = plan(arm.valid_only(db, batch), heartbeat, now)
    try:
        return _fire(db, firings, now) if firings else 0
    except DatabaseError as error:
        is_one_rows_fault = isinstance(error, DataError | IntegrityError)
        if not (is_one_rows_fault or dialect_of(db).is_lock_timeout(error)):
            raise
    # Usually an enqueue has just taken the unique key of one of them.
    return _fire_one_by_one(db, firings, heartbeat, now)


def plan(
    batch: Iterable[tuple[JobSchedule, Timetable]], heartbeat: Heartbeat, now: datetime
) -> list[Firing]:
    compute = cache(occurrence)  # Thousands of schedules tend to share a few expressions.
    firings = []
    for schedule, timetable in batch:
        heartbeat()  # A run-all schedule that is far behind takes a while to compute.
        timing, skips = schedule.timing, schedule.missed_run_policy == MissedRunPolicy.SKIP
        grace = conf.settings().missed_run_grace if skips else None
        first, most = schedule.next_due, _most_waiting(schedule)
        planned = compute(timetable, first, now - timing.offset, grace, most)
        firings.append(Firing(schedule, planned))
    return firings


def _fire(db: str, firings: Sequence[Firing], now: datetime) -> int:
    hooks.before_swap(firings)
    with write_transaction(db):
        won, inserted = write(db, firings, now)
    events.announce_firings(inserted)
    return won


def write(db: str, firings: Sequence[Firing], now: datetime) -> tuple[int, list[Job]]:
    """Swap and insert, in the caller's transaction. Returns the swaps won, and the new rows."""
    won = _swap(db, firings)
    rows, waiting = _rows_for(db, won, now)
    inserted = enqueue.insert_many(db, rows)
    for schedule, times in waiting.items():
        catch_up.store(schedule, times)
    return len(won), inserted


def _swap(db: str, firings: Sequence[Firing]) -> list[Firing]:
    """Compare and swap `next_run_at`. Returns the firings for which this call won."""
    table = JobSchedule.objects.using(db)
    batch = table.filter(id_in([each.schedule.pk for each in firings]))
    # The lock only avoids waiting behind another transaction. The comparison decides who fires.
    locked = batch.select_for_update(skip_locked=True).values_list("pk", *catch_up.COLUMNS)
    waiting = {pk: WaitingTimes.from_columns(*columns) for pk, *columns in locked}
    groups = defaultdict(list)  # Schedules with the same times share one UPDATE.
    for schedule, planned, _ in firings:
        if schedule.pk in waiting:
            new = planned.next_due, schedule.timing.offset
            groups[schedule.next_run_at, new, _first_fired(schedule, planned)].append(schedule.pk)

    token, swapped = secrets.token_hex(16), 0
    for (old, new, fired), ids in groups.items():
        swapped += table.filter(IS_ACTIVE, id_in(ids), next_run_at=old).update(
            **arm.armed(*new), firing_token=token, unmet_since=lateness.unless_already_unmet(fired)
        )
    ours = batch.filter(firing_token=token).values_list("pk", flat=True)
    won = waiting.keys() if swapped == len(waiting) else set(ours)
    return [Firing(row, planned, waiting[row.pk]) for row, planned, _ in firings if row.pk in won]


def _first_fired(schedule: JobSchedule, planned: Occurrence) -> datetime | None:
    """The first due time of this firing that needs a success, or None if there is none."""
    first = lateness.Lateness(
        schedule.timing,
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
    holders = Job.objects.using(db).filter(active_guard__in=set(filter(None, guards)))
    obstacles = {
        guard: f"job {job_id} was still {status}"
        for guard, job_id, status in holders.values_list("active_guard", "id", "status")
    }
    rows, new_waiting = [], {}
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
            reason = f"Missed {span_in_words(*missed)}: {cause}."
            rows.append(skip_row(schedule, now, *missed, reason))
        if times and obstacle:
            rows.append(skip_row(schedule, now, times[0], times[0], f"{OVERLAP}: {obstacle}."))
        elif times:
            run_at = now if runs_all else times[0] + schedule.timing.offset
            rows.append(run_row(schedule, guard, now, times[0], run_at))
            if guard:
                obstacles[guard] = f"schedule {schedule.name} had just fired with the same key"
    return rows, new_waiting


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
            won += _fire(db, [one], now)
        except (DataError, IntegrityError) as error:
            logger.warning("Schedule %s could not fire, and stays due: %s", one.schedule, error)
        except DatabaseError as error:
            # Give up at the second lock timeout, so that many of them cannot stall the worker.
            if has_timed_out or not (untried and dialect_of(db).is_lock_timeout(error)):
                raise
            has_timed_out = True
            random.shuffle(untried)  # Then different rows are left untried on each pass.
    return won
