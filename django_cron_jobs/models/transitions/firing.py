"""Turning due times into jobs. Start at `fire_due`."""

from __future__ import annotations

import random
import secrets
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime
from functools import cache
from typing import TYPE_CHECKING, Self

from django.apps import apps
from django.core.exceptions import AppRegistryNotReady
from django.db import DatabaseError, DataError, IntegrityError
from django.db.models import Value
from django.db.models.expressions import RawSQL
from django.db.models.functions import Coalesce

from ...core import clock, conf, logs
from ...core.states import MissedRunPolicy
from ...cron import Timetable
from ...db.bulk import BATCH_SIZE, Row, batches
from ...db.dialects import dialect_of
from ...db.transactions import PrimaryQuerySet, write_transaction
from ...exceptions import InvalidScheduleError
from ...scheduling.debts import Account
from ...scheduling.occurrences import occurrence
from ..fields import UTCDateTimeField
from ..job import Job
from . import events
from .claim_rows import LARGE_AT_A_TIME
from .firing_rows import Due, rows_for

if TYPE_CHECKING:
    from ..schedule import JobSchedule

logger = logs.get_logger("schedules")

_DECLARED = ("declared", "declared_extra")


Pulse = Callable[[], None]  # Called between transactions, for a worker to keep its lease.


def _nothing() -> None:
    pass


def armed(next_run_at: datetime | None) -> Row:
    """The columns of a schedule that a worker, or `settle`, has just found to be sound."""
    return {"next_run_at": next_run_at, "finished": next_run_at is None, "last_error": ""}


def _first_due(schedule: JobSchedule) -> datetime | None:
    """Its `next_run_at`, unless that is from before the upgrade."""
    timing = schedule.cron, schedule.timezone, None, schedule.next_run_at
    return Account(*timing, owed_since=None, timed_from=schedule.timed_from).first_owed()


def _unless_owing(due: datetime | None) -> Coalesce:
    return Coalesce("owed_since", Value(due, UTCDateTimeField()))


class Firing(PrimaryQuerySet["JobSchedule"]):
    def active(self) -> Self:
        # Not enabled=True: that becomes a bare column, for which SQLite uses no index.
        return self.filter(enabled__in=[True], retired_at=None)

    def due(self, now: datetime) -> Self:
        return self.active().filter(next_run_at__lte=now).order_by("next_run_at")

    def unarmed(self) -> Self:
        return self.active().filter(next_run_at=None, finished=False)

    def fire_due(self, now: datetime | None = None) -> int:
        """Turn each due time into one job. Returns the number of swaps won, skips included."""
        refuse_while_loading("fire_due")
        now = clock.now() if now is None else clock.to_utc("now", now)
        return sum(self.fire_in_batches(now))

    def fire_in_batches(self, now: datetime, pulse: Pulse = _nothing) -> Iterator[int]:
        for batch in self.unarmed()._in_batches():
            self._arm(batch, now)
            yield 0
        for batch in self.due(now)._in_batches():
            yield self._fire_or_disable(batch, now, pulse)

    def _in_batches(self) -> Iterator[list[JobSchedule]]:
        """Each of these schedules once, whatever becomes of it."""
        for ids in batches(list(self.values_list("pk", flat=True))):
            while batch := self.with_ids(ids)._first_batch():
                yield batch
                ids = list({*ids} - {schedule.pk for schedule in batch})

    def fire_batch(self, now: datetime, pulse: Pulse) -> int:
        """Fire the longest overdue schedules, as many as fit one transaction."""
        return self._fire_or_disable(self.due(now)._first_batch(), now, pulse)

    def _first_batch(self) -> list[JobSchedule]:
        """As many as fit one transaction: few, if their payloads are large."""
        small = RawSQL(
            dialect_of(self.db).if_payload_is_small("payload"),
            (),
            self.model._meta.get_field("payload"),
        )
        batch, large = [], 0
        for schedule in self.defer("payload", *_DECLARED).annotate(small=small)[:BATCH_SIZE]:
            if (payload := vars(schedule)["small"]) is not None:
                schedule.payload = payload
            elif (large := large + 1) > LARGE_AT_A_TIME:
                break
            batch.append(schedule)
        return batch

    def _fire_or_disable(self, due: Iterable[JobSchedule], now: datetime, pulse: Pulse) -> int:
        firings = plan(self._evaluable(due), now)
        try:
            return self._fire(firings, now) if firings else 0
        except DatabaseError as error:
            if not (
                isinstance(error, DataError | IntegrityError)
                or dialect_of(self.db).is_lock_timeout(error)
            ):
                raise
        # Usually an enqueue has just taken a key.
        return self._fire_one_by_one(firings, now, pulse)

    def _fire(self, firings: Sequence[Due], now: datetime) -> int:
        """The swap and the job's INSERT commit together or not at all.

        Every worker reads the same `next_run_at`, but only one can replace it, and only that
        one inserts. A crash before the commit undoes both, and leaves the schedule due.
        """
        jobs = Job.objects.using(self.db)
        with write_transaction(self.db):  # This is transaction.atomic.
            won = self._swap(firings)
            inserted = jobs.insert_many(rows_for(won, jobs, now))
        events.announce_firings(inserted)
        return len(won)

    def _swap(self, firings: Sequence[Due]) -> list[Due]:
        """Compare and swap `next_run_at`. Returns the firings for which this call won."""
        # The lock only saves waiting behind another transaction. The comparison decides.
        rows = self.with_ids([each.schedule.pk for each in firings])
        free = set(rows.lock_unless_busy().values_list("pk", flat=True))
        groups = defaultdict(list)
        for schedule, times in firings:
            if schedule.pk in free:
                old, new, owed = schedule.next_run_at, times.next_run_at, _first_due(schedule)
                groups[old, new, None if owed == new else owed].append(schedule.pk)

        token = secrets.token_hex(16)
        for (old, new, owed), ids in groups.items():
            self.active().with_ids(ids).filter(next_run_at=old).update(
                **armed(new), firing_token=token, owed_since=_unless_owing(owed)
            )
        won = set(rows.filter(firing_token=token).values_list("pk", flat=True))
        return [each for each in firings if each.schedule.pk in won]

    def _fire_one_by_one(self, firings: Sequence[Due], now: datetime, pulse: Pulse) -> int:
        """So that one row cannot hold up the rest. The longest overdue, a likely cause, is last."""
        untried, won, has_waited = list(firings), 0, False
        while untried:
            pulse()
            one = untried.pop()
            try:
                won += self._fire([one], now)
            except (DataError, IntegrityError) as error:
                logger.warning("Schedule %s could not fire, and stays due: %s", one.schedule, error)
            except DatabaseError as error:
                # A second wait ends the round, or many would hold up the worker's other steps.
                if has_waited or not (untried and dialect_of(self.db).is_lock_timeout(error)):
                    raise
                has_waited = True
                random.shuffle(untried)  # So that it is not the same rows that are left each time.
        return won

    def arm(self, now: datetime) -> None:
        """Give a next time to one batch of the enabled rows that have none, such as a fixture's."""
        self._arm(self.unarmed()._first_batch(), now)

    def _arm(self, batch: Iterable[JobSchedule], now: datetime) -> None:
        groups, next_after = defaultdict(list), cache(Timetable.next_after)
        for schedule, timetable in self._evaluable(batch):
            groups[next_after(timetable, now)].append(schedule.pk)
        with write_transaction(self.db):
            for upcoming, ids in groups.items():
                self.unarmed().with_ids(ids).update(**armed(upcoming))

    def _evaluable(self, rows: Iterable[JobSchedule]) -> Iterator[tuple[JobSchedule, Timetable]]:
        """Each row with its timetable. One that cannot be evaluated is disabled instead."""
        invalid = []
        for schedule in rows:
            try:
                yield schedule, schedule.definition().timetable
            except InvalidScheduleError:
                invalid.append(schedule.pk)
            except self.model.DoesNotExist:  # Deleted before its large payload was read.
                pass
        if invalid:
            self.active().with_ids(invalid)._disable_if_invalid()

    def _disable_if_invalid(self) -> None:
        with write_transaction(self.db):
            for schedule in self.lock_unless_busy():  # Read again: it may have been corrected.
                try:
                    schedule.definition()
                except InvalidScheduleError as error:
                    row = self.filter(pk=schedule.pk)
                    owed = _unless_owing(schedule.next_run_at)
                    row.update(
                        enabled=False, next_run_at=None, last_error=str(error), owed_since=owed
                    )
                    logger.warning("Schedule %s is disabled until corrected. %s", schedule, error)


def plan(due: Iterable[tuple[JobSchedule, Timetable]], now: datetime) -> list[Due]:
    compute = cache(occurrence)  # Thousands of schedules tend to share a few expressions.
    firings = []
    for schedule, timetable in due:
        skips = schedule.missed_run_policy == MissedRunPolicy.SKIP
        grace = conf.settings().missed_run_grace if skips else None
        firings.append(Due(schedule, compute(timetable, schedule.next_run_at, now, grace)))
    return firings


def refuse_while_loading(method: str) -> None:
    if not apps.ready:
        raise AppRegistryNotReady(
            f"JobSchedule.objects.{method}() needs the database, which must not be used while "
            "apps are loading. Only upsert() may be called from AppConfig.ready()."
        )
