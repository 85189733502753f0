"""Catching up: running the due times that wait, under run-all or in a backfill, one at a time.

The waiting times are kept in the schedule's own row, so its lock puts them in order. A time leaves
that list in the transaction that inserts its job, so a crash neither loses nor repeats one.
"""

from __future__ import annotations

import random
import time
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

from django.db import IntegrityError, router, transaction
from django.db.models import Q, QuerySet

from ...db import queries
from ...db.bulk import Row
from ...db.dialects import dialect_of
from ...db.transactions import write_transaction
from ...models import Job, JobSchedule
from ...states import ACTIVE, Status
from ...util import clock
from .. import events
from ..jobs import enqueue, replay
from . import arm
from .batches import SLICE
from .runs import guard_of, run_row, skip_row, span_in_words

MOST_WAITING = 1000  # Of each kind.
COLUMNS = ("waiting_times", "backfill_total")


class WaitingTimes(NamedTuple):
    """Each kind is oldest first, and regular times usually run before a backfill's."""

    regular: Sequence[datetime] = ()
    backfill: Sequence[datetime] = ()
    backfill_total: int | None = None  # Stays set until the backfill's last job is out of the way.
    regular_since: datetime | None = None  # When the latest job was made, if it was a regular one.

    @classmethod
    def from_columns(cls, stored: Any, backfill_total: int | None) -> WaitingTimes:
        if not stored:
            return cls((), (), backfill_total)
        try:
            regular, backfill, *more = ([*map(datetime.fromisoformat, each)] for each in stored)
        except (TypeError, ValueError):  # Damaged by SQL.
            return cls()
        return cls(regular, backfill, backfill_total, *chain(*more))

    @classmethod
    def of(cls, schedule: JobSchedule) -> WaitingTimes:
        return cls.from_columns(schedule.waiting_times, schedule.backfill_total)

    @property
    def is_catching_up(self) -> bool:
        return bool(self.regular or self.backfill or self.backfill_total)

    def with_regular(
        self, times: Sequence[datetime], most: int
    ) -> tuple[WaitingTimes, list[datetime]]:
        """Add regular times, keeping the newest `most`. Also returns those that were dropped."""
        waiting = [*self.regular, *times]
        return self._replace(regular=waiting[-most:]), waiting[:-most]

    def with_backfill(self, times: Sequence[datetime]) -> WaitingTimes:
        total = (self.backfill_total or 0) + len(times)
        return self._replace(backfill=sorted([*self.backfill, *times]), backfill_total=total)

    def take(self, now: datetime, *, is_paused: bool) -> tuple[datetime | None, WaitingTimes]:
        """The next time to run, and the rest. A pause holds regular times, but not a backfill."""
        total = self.backfill_total if self.backfill else None
        if self.regular and not is_paused:
            # If times come due as fast as their jobs run, a backfill would never get its place.
            keeps_coming = self.regular_since and self.regular[-1] > self.regular_since
            if not (self.backfill and keeps_coming):
                return self.regular[0], WaitingTimes(self.regular[1:], self.backfill, total, now)
        return next(iter(self.backfill), None), WaitingTimes(self.regular, self.backfill[1:], total)


def start_next(schedules: QuerySet[JobSchedule], now: datetime) -> int:
    """Give the next waiting time its job, for a batch of the schedules that are ready for that."""
    ready, moved = queries.ready_to_catch_up(dialect_of(schedules.db)), 0
    random.shuffle(ready)  # Otherwise the same schedules would always miss the batch.
    until = time.monotonic() + SLICE
    while ready and not (moved and time.monotonic() > until):
        with suppress(IntegrityError):  # An enqueue has just taken the schedule's unique key.
            moved += _start_next_of(schedules.filter(pk=ready.pop()), now)
    return moved


def _start_next_of(row: QuerySet[JobSchedule], now: datetime) -> bool:
    jobs = Job.objects.using(row.db)
    with write_transaction(row.db):
        behind = row.filter(catch_up_guard__isnull=False)
        if (schedule := behind.select_for_update(skip_locked=True).first()) is None:
            return False
        if not arm.is_valid_or_disabled(schedule):
            return False
        guard, waiting = guard_of(schedule), WaitingTimes.of(schedule)
        last_is_unclaimed = Q(pk=schedule.catch_up_job_id, status=Status.PENDING)
        if jobs.filter(Q(active_guard=guard or "") | last_is_unclaimed).exists():
            store(schedule, waiting)  # Refresh the stored guard, in case SQL changed the key.
            return False
        due, rest = waiting.take(now, is_paused=not schedule.is_active)
        inserted = list(
            enqueue.insert_many(row.db, [run_row(schedule, guard, now, due)] if due else [])
        )
        if due in waiting.backfill:  # Resolve its dead letters, or a replay would repeat it.
            ended = jobs.filter(schedule=schedule, scheduled_for=due).exclude(status__in=ACTIVE)
            replay.resolve_with_descendants(ended, now)
        store(schedule, rest, catch_up_job_id=inserted[0]["id"] if inserted else None)
    events.announce_firings(row.db, inserted)
    return True


def stop(schedules: QuerySet[JobSchedule], name: str) -> int:
    """Stop a backfill or, if there is none, skip what waits under run-all. Returns how many."""
    with write_transaction(schedules.db):
        schedule = schedules.select_for_update().get(name=name)
        regular, backfill, total, _ = WaitingTimes.of(schedule)
        store(schedule, WaitingTimes(regular if total else ()))
        if total or not regular:
            return len(backfill)
        inserted = _skip(schedule, regular, "catching up was stopped")
    events.announce_firings(schedules.db, inserted)
    return len(regular)


def abandon(schedule: JobSchedule, why: str, *, is_deleted: bool = False) -> None:
    """Record the times that will not run now, for a locked schedule that is retired or deleted.

    A backfill outlasts a retirement, as it does a pause.
    """
    waiting = WaitingTimes.of(schedule)
    inserted = _skip(schedule, waiting.regular, why, is_deleted)
    if is_deleted:
        inserted += _skip(schedule, waiting.backfill, why, is_deleted)
    elif inserted:
        store(schedule, waiting._replace(regular=()))
    db = router.db_for_write(JobSchedule, instance=schedule)
    transaction.on_commit(partial(events.announce_firings, db, inserted), using=db)


def abandon_on_delete(instance: JobSchedule, using: str, **kwargs: object) -> None:
    behind = JobSchedule.objects.using(using).filter(pk=instance.pk, catch_up_guard__isnull=False)
    for schedule in behind.select_for_update():
        abandon(schedule, "the schedule was deleted", is_deleted=True)


def _skip(
    schedule: JobSchedule, times: Sequence[datetime], why: str, is_deleted: bool = False
) -> list[Row]:
    if not times:
        return []
    reason = f"Not run {span_in_words(schedule, times[0], times[-1])}: {why}."
    row = skip_row(schedule, clock.now(), times[0], times[-1], reason)
    row["schedule_id"] = None if is_deleted else schedule.pk
    return list(enqueue.insert_many(router.db_for_write(JobSchedule, instance=schedule), [row]))


def store(schedule: JobSchedule, waiting: WaitingTimes, **more_columns: int | None) -> None:
    """Write a schedule's waiting times. Lock its row first."""
    lists = waiting.regular, waiting.backfill, [waiting.regular_since]
    stored = [[due.isoformat() for due in times if due] for times in lists]
    JobSchedule.objects.using(schedule._state.db).filter(pk=schedule.pk).update(
        waiting_times=stored if waiting.regular or waiting.backfill else None,
        backfill_total=waiting.backfill_total,
        catch_up_guard=(guard_of(schedule) or "") if waiting.is_catching_up else None,
        **more_columns,
    )
