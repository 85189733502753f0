"""Giving schedules their next time, and setting aside those that cannot be evaluated."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import datetime
from functools import cache
from typing import TYPE_CHECKING, Self

from django.db.models import Value
from django.db.models.expressions import RawSQL
from django.db.models.functions import Coalesce

from ...core import logs
from ...cron import Timetable
from ...cron.timetable import TICK
from ...db import bulk
from ...db.bulk import BATCH_SIZE, Row, batches
from ...db.dialects import dialect_of
from ...db.transactions import PrimaryQuerySet, write_transaction
from ...exceptions import InvalidScheduleError
from ...scheduling.definitions import FIELDS, checked_timetable
from ..fields import UTCDateTimeField
from .claim_rows import LARGE_AT_A_TIME

if TYPE_CHECKING:
    from ..schedule import JobSchedule

logger = logs.get_logger("schedules")

_READ = (
    *("id", "next_run_at", "timed_from", "handler_queue", "handler_priority"),
    *(name for name in FIELDS if name != "payload"),
)
_UNARMED = {"next_run_at": None, "finished": False}


def armed(next_run_at: datetime | None) -> Row:
    """The columns of a schedule that a worker, or `settle`, has just found to be sound."""
    return {"next_run_at": next_run_at, "finished": next_run_at is None, "last_error": ""}


def unless_owing(due: datetime | None) -> Coalesce:
    return Coalesce("owed_since", Value(due, UTCDateTimeField()))


class Arming(PrimaryQuerySet["JobSchedule"]):
    def active(self) -> Self:
        # Not enabled=True: that becomes a bare column, for which SQLite uses no index.
        return self.filter(enabled__in=[True], retired_at=None)

    def unarmed(self) -> Self:
        return self.active().filter(next_run_at=None, finished=False)

    def broken(self) -> Self:
        # An error also clears the next time. Saying so lets the index pass over paused schedules.
        off = self.filter(enabled__in=[False], retired_at=None, next_run_at=None)
        return off.exclude(last_error="").order_by("next_run_at")

    def _in_batches(self) -> Iterator[list[JobSchedule]]:
        """Each of these schedules once, whatever becomes of it."""
        for ids in batches(list(self.values_list("pk", flat=True))):
            while batch := self.with_ids(ids)._first_batch():
                yield batch
                ids = list({*ids} - {schedule.pk for schedule in batch})

    def _first_batch(self) -> list[JobSchedule]:
        """As many as fit one transaction: few, if their payloads are large."""
        small = RawSQL(
            dialect_of(self.db).if_payload_is_small("payload"),
            (),
            self.model._meta.get_field("payload"),
        )
        alias, batch, large = self.db, [], 0
        for row in self.values(*_READ, small_payload=small)[:BATCH_SIZE]:
            if (payload := row.pop("small_payload")) is not None:
                row["payload"] = payload
            elif (large := large + 1) > LARGE_AT_A_TIME:
                break
            batch.append(self.model.from_row(alias, row))
        return batch

    def arm(self, now: datetime) -> int:
        """Give a next time to one batch of the enabled rows that have none, such as a fixture's."""
        return self._arm(self.unarmed()._first_batch(), now)

    def _arm(self, batch: Iterable[JobSchedule], now: datetime) -> int:
        groups, next_after = defaultdict(list), cache(Timetable.next_after)
        for schedule, timetable in self._evaluable(batch):
            groups[schedule.timing.run_at(next_after(timetable, now))].append(schedule.pk)
        with write_transaction(self.db):
            rows = self.unarmed().with_ids([pk for ids in groups.values() for pk in ids])
            free = set(rows.lock_unless_busy().values_list("pk", flat=True))
            for upcoming, ids in groups.items():
                self.with_ids(free.intersection(ids)).update(**armed(upcoming))
        return len(free)

    def end_pauses(self, now: datetime) -> int:
        """One batch of those whose time has come. What has been due since then is owed."""
        with write_transaction(self.db):
            ended = (
                self.filter(paused_until__lte=now)
                .only(*_READ, "paused_until")
                .order_by("paused_until")
            )
            changes = {
                schedule.pk: {"paused_until": None}
                | ({} if schedule.enabled else _resumed(schedule))
                for schedule in ended.lock_unless_busy()[:BATCH_SIZE]
            }
            bulk.update(self, changes)
        return len(changes)

    def resume_corrected(self) -> Iterator[None]:
        """Those that were disabled as broken, perhaps by an older release, and are not."""
        for batch in self.broken()._in_batches():
            for schedule in batch:
                with suppress(InvalidScheduleError, self.model.DoesNotExist):
                    schedule.definition()
                    if (
                        self.broken()
                        .filter(pk=schedule.pk)
                        .update(enabled=True, last_error="", **_UNARMED)
                    ):
                        logger.info("Schedule %s can be evaluated again, and resumes", schedule)
            yield

    def _evaluable(self, rows: Iterable[JobSchedule]) -> Iterator[tuple[JobSchedule, Timetable]]:
        """Each row with its timetable. One that cannot be evaluated is disabled instead."""
        invalid = []
        for schedule in rows:
            try:
                yield schedule, checked_timetable(schedule)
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
                    owed = unless_owing(schedule.next_run_at)
                    row.update(
                        enabled=False, next_run_at=None, last_error=str(error), owed_since=owed
                    )
                    logger.warning("Schedule %s is disabled until corrected. %s", schedule, error)


def _resumed(schedule: JobSchedule) -> Row:
    if not (timetable := schedule.timetable):
        return {"enabled": True, **_UNARMED}  # Arming will say what is wrong with it.
    run_at = schedule.next_run_at
    if not (run_at and run_at >= schedule.paused_until):
        run_at = schedule.timing.run_at(timetable.next_after(schedule.paused_until - TICK))
    return {"enabled": True, "owed_since": None, **armed(run_at)}
