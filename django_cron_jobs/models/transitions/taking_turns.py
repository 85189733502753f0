"""Giving waiting due times their jobs, one after another.

A schedule's turns are kept in its own row. So its lock orders them, and a time leaves them in the
transaction that inserts its job.
"""

from __future__ import annotations

import random
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from typing import TYPE_CHECKING

from django.db import IntegrityError
from django.db.models import Q

from ...core.states import Status
from ...db.dialects import dialect_of
from ...db.transactions import write_transaction
from ...scheduling.turns import Turns
from ..job import Job
from . import events
from .arming import Arming
from .firing_rows import guard_of, run_of

if TYPE_CHECKING:
    from ..schedule import JobSchedule

Pulse = Callable[[], None]  # Called between transactions, for a worker to keep its lease.

# Where runs may overlap, a turn waits only until the job before it has been claimed.
READY = """SELECT id FROM django_cron_jobs_jobschedule AS waiting WHERE turn_guard >= ''
    AND (backfill_total IS NOT NULL OR (enabled = TRUE AND retired_at IS NULL))
    AND (SELECT id FROM django_cron_jobs_job WHERE active_guard = waiting.turn_guard) IS NULL
    AND COALESCE((SELECT status FROM django_cron_jobs_job WHERE id = waiting.turn_job_id), '')
        <> 'pending'"""


def no_pulse() -> None:
    pass


class TakingTurns(Arming):
    def take_turns(self, now: datetime, pulse: Pulse = no_pulse, most: int | None = None) -> int:
        """One for each schedule that is ready, or for `most` of them. Returns how many moved on."""
        ready = [pk for (pk,) in dialect_of(self.db).execute(READY)]
        random.shuffle(ready)  # So that none is always last.
        moved = 0
        for pk in ready[:most]:
            pulse()
            with suppress(IntegrityError):  # An enqueue has just taken its key.
                moved += self._take_turn(pk, now)
        return moved

    def _take_turn(self, pk: int, now: datetime) -> bool:
        jobs = Job.objects.using(self.db)
        with write_transaction(self.db):
            schedule = self.filter(pk=pk, turn_guard__isnull=False).lock_unless_busy().first()
            if schedule is None:
                return False
            guard = guard_of(schedule)
            last_is_waiting = Q(pk=schedule.turn_job_id, status=Status.PENDING)
            if jobs.filter(Q(active_guard=guard or "") | last_is_waiting).exists():
                self.store_turns(schedule, schedule.turns)  # SQL may have changed its key.
                return False
            due, rest = schedule.turns.take(is_paused=not schedule.is_active)
            inserted = jobs.insert_many([run_of(schedule, guard, now, due)] if due else [])
            if due in schedule.turns.backfill:  # It takes their place, or a replay would repeat it.
                failed = jobs.unresolved().filter(schedule=schedule, scheduled_for=due)
                jobs.with_ids(failed.values_list("id", flat=True)).update(resolved_at=now)
            self.store_turns(schedule, rest, turn_job_id=inserted[0].pk if inserted else None)
        events.announce_firings(inserted)
        return True

    def store_turns(self, schedule: JobSchedule, turns: Turns, **more: int | None) -> None:
        """Lock the schedule first."""
        guard = (guard_of(schedule) or "") if any(turns) else None
        self.whole_table().filter(pk=schedule.pk).update(
            turn_guard=guard, **turns.as_columns(), **more
        )
