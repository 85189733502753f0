"""Turning due times into jobs. Start at `fire_due`."""

from __future__ import annotations

import random
import secrets
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from functools import cache
from typing import TYPE_CHECKING, Self

from django.apps import apps
from django.core.exceptions import AppRegistryNotReady
from django.db import DatabaseError, DataError, IntegrityError

from ...core import clock, conf, logs
from ...core.states import MissedRunPolicy
from ...cron import Timetable
from ...db.dialects import dialect_of
from ...db.transactions import write_transaction
from ...scheduling.debts import Account
from ...scheduling.occurrences import occurrence
from ...scheduling.turns import Turns
from ..job import Job
from . import events
from .arming import armed, unless_owing
from .firing_rows import Due, most_waiting, rows_for
from .taking_turns import Pulse, TakingTurns, no_pulse

if TYPE_CHECKING:
    from ..schedule import JobSchedule

logger = logs.get_logger("schedules")


def _first_owed(schedule: JobSchedule) -> datetime | None:
    """The due time that is firing, unless that is from before the upgrade."""
    return Account(
        schedule.timing, None, schedule.next_run_at, None, schedule.timed_from
    ).first_owed()


class Firing(TakingTurns):
    def due(self, now: datetime) -> Self:
        return self.active().filter(next_run_at__lte=now).order_by("next_run_at")

    def fire_due(self, now: datetime | None = None) -> int:
        """Turn each due time into one job. Returns the number of swaps won, skips included."""
        refuse_while_loading("fire_due")
        now = clock.now() if now is None else clock.to_utc("now", now)
        swaps = sum(self.fire_in_batches(now))
        self.take_turns(now)
        return swaps

    def fire_in_batches(self, now: datetime, pulse: Pulse = no_pulse) -> Iterator[int]:
        yield from (0 for _ in self.resume_corrected())
        while self.end_pauses(now):
            yield 0
        for batch in self.unarmed()._in_batches():
            self._arm(batch, now)
            yield 0
        for batch in self.due(now)._in_batches():
            yield self._fire_or_disable(batch, now, pulse)

    def fire_batch(self, now: datetime, pulse: Pulse) -> int:
        """Fire the longest overdue schedules, as many as fit one transaction."""
        return self._fire_or_disable(self.due(now)._first_batch(), now, pulse)

    def _fire_or_disable(self, due: Iterable[JobSchedule], now: datetime, pulse: Pulse) -> int:
        firings = plan(self._evaluable(due), now, pulse)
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
            rows, turns = rows_for(won, jobs, now)
            inserted = jobs.insert_many(rows)
            for schedule, waiting in turns.items():
                self.store_turns(schedule, waiting)
        events.announce_firings(inserted)
        return len(won)

    def _swap(self, firings: Sequence[Due]) -> list[Due]:
        """Compare and swap `next_run_at`. Returns the firings for which this call won."""
        # The lock only saves waiting behind another transaction. The comparison decides.
        rows = self.with_ids([each.schedule.pk for each in firings])
        locked = rows.lock_unless_busy().values_list("pk", "waiting_times", "backfill_total")
        free = {pk: Turns.read(*columns) for pk, *columns in locked}
        groups = defaultdict(list)
        for schedule, times, _ in firings:
            if schedule.pk in free:
                old, new = schedule.next_run_at, schedule.timing.run_at(times.next_due)
                owed = _first_owed(schedule)
                groups[old, new, None if owed == times.next_due else owed].append(schedule.pk)

        token, swapped = secrets.token_hex(16), 0
        for (old, new, owed), ids in groups.items():
            unchanged = self.active().with_ids(ids).filter(next_run_at=old)
            swapped += unchanged.update(
                **armed(new), firing_token=token, owed_since=unless_owing(owed)
            )
        ours = rows.filter(firing_token=token).values_list("pk", flat=True)
        won = free if swapped == len(free) else set(ours)
        return [Due(row, times, free[row.id]) for row, times, _ in firings if row.id in won]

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


def plan(
    due: Iterable[tuple[JobSchedule, Timetable]], now: datetime, pulse: Pulse = no_pulse
) -> list[Due]:
    compute = cache(occurrence)  # Thousands of schedules tend to share a few expressions.
    firings = []
    for schedule, timetable in due:
        pulse()  # A thousand times of one that runs them all take a while.
        timing, skips = schedule.timing, schedule.missed_run_policy == MissedRunPolicy.SKIP
        grace = conf.settings().missed_run_grace if skips else None
        first, most = timing.due_for(schedule.next_run_at), most_waiting(schedule)
        firings.append(Due(schedule, compute(timetable, first, now - timing.offset, grace, most)))
    return firings


def refuse_while_loading(method: str) -> None:
    if not apps.ready:
        raise AppRegistryNotReady(
            f"JobSchedule.objects.{method}() needs the database, which must not be used while "
            "apps are loading. Only upsert() may be called from AppConfig.ready()."
        )
