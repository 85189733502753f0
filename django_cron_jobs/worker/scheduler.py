"""Making work due: schedules fire, and scheduled jobs become pending."""

import math
from collections.abc import Callable, Iterator
from datetime import datetime
from typing import NamedTuple

from ..core import background, clock
from ..db.dialects import dialect_of
from ..models import Job, JobSchedule
from ..models.pause import paused_queues_sql
from ..models.transitions import taking_turns

_SHORTEST_PAUSE_IN_A_RACE = 0.02
_TURNS_IN_A_TICK = 50

# By hand, because the ORM has no way to join unrelated queries. The bound on each time keeps out
# PostgreSQL's 'infinity', which Python cannot read.
_ACTIVE = "FROM django_cron_jobs_jobschedule WHERE enabled = TRUE AND retired_at IS NULL"
_SOONEST = (
    "SELECT run_at FROM django_cron_jobs_job "
    "WHERE status = '{}' AND run_at < '9999-01-01' ORDER BY run_at LIMIT 1"
)
_POLL = f"""SELECT
    (SELECT next_run_at {_ACTIVE} AND next_run_at < '9999-01-01' ORDER BY next_run_at LIMIT 1),
    ({_SOONEST.format("scheduled")}),
    (SELECT MIN(paused_until) FROM django_cron_jobs_jobschedule WHERE paused_until < '9999-01-01'),
    ({_SOONEST.format("pending")}),
    ({taking_turns.READY} LIMIT 1),
    (SELECT id {_ACTIVE} AND next_run_at IS NULL AND NOT finished LIMIT 1),
    EXISTS({{paused_queues}})"""


class Poll(NamedTuple):
    """What there is to do, and when: all that an idle worker has to ask."""

    next_firing: datetime | None = None
    next_scheduled_job: datetime | None = None
    next_end_of_pause: datetime | None = None
    has_pending_jobs: bool = False
    has_turns: bool = False
    has_unarmed_schedules: bool = False
    has_paused_queues: bool = False


class Scheduler:
    """Each step goes to the database only if the last poll says that it has something to do."""

    def __init__(self, before_firing: Callable[[], None], pulse: Callable[[], None]) -> None:
        self.has_made_work = False  # Since the last poll, which is therefore out of date.
        self.last_poll = Poll()
        self.stopped_at: datetime | None = None  # For --once, which ignores what is due later.
        self.is_firing_once = True
        self._polled_at = clock.EARLIEST
        self._batches: Iterator[int] | None = None
        self._before_firing, self._pulse = before_firing, pulse

    def poll(self) -> None:
        now, awaited = clock.now(), self.last_poll.next_firing
        polled_at, self._polled_at = self._polled_at, now
        if awaited and polled_at < awaited <= now and not self.stopped_at:
            return  # We woke to fire, and firing reads afresh. The next tick polls.
        dialect = dialect_of(Job.objects.all().db)
        sql = _POLL.format(paused_queues=paused_queues_sql(dialect))
        [(*times, pending, turn, unarmed, paused)] = dialect.execute(sql)
        firing, scheduled, pause = (each and dialect.from_column(each) for each in times)
        exists = (each is not None for each in (pending, turn, unarmed))
        self.last_poll = Poll._make([firing, scheduled, pause, *exists, bool(paused)])
        self.has_made_work = False

    def fire(self) -> None:
        if background.is_behind():
            return
        now = clock.now()
        if self.last_poll.next_end_of_pause and self.last_poll.next_end_of_pause <= now:
            self.has_made_work |= bool(JobSchedule.objects.end_pauses(now))
        if self.last_poll.has_unarmed_schedules:
            self.has_made_work |= bool(JobSchedule.objects.arm(now))
        if self.last_poll.next_firing and self.last_poll.next_firing <= now:
            self._before_firing()
            self.has_made_work |= bool(JobSchedule.objects.fire_batch(now, self._pulse))

    def fire_once(self) -> None:
        """Each schedule that was due at the first call, a batch for each call."""
        if self.stopped_at is None:
            self.stopped_at = clock.now()
        if self.is_firing_once and not background.is_behind():
            batches = self._batches or JobSchedule.objects.fire_in_batches(
                self.stopped_at, self._pulse
            )
            self._batches = None  # After an error, begin again.
            self.is_firing_once = next(batches, None) is not None
            self._batches, self.has_made_work = batches, True

    def take_turns(self) -> None:
        if self.last_poll.has_turns and not background.is_behind():
            now = self.stopped_at or clock.now()
            self.has_made_work |= bool(
                JobSchedule.objects.take_turns(now, self._pulse, _TURNS_IN_A_TICK)
            )

    def promote(self) -> None:
        now = self.stopped_at or clock.now()
        if self.last_poll.next_scheduled_job and self.last_poll.next_scheduled_job <= now:
            self.has_made_work |= bool(Job.objects.promote_due(now))

    def seconds_to_next_due(self) -> float:
        if self.has_made_work:
            return 0
        awaited = () if self.stopped_at else self.last_poll[:3]
        waits = [(instant - clock.now()).total_seconds() for instant in awaited if instant]
        # A row that stays overdue is locked by somebody else, so wait as long as it is overdue.
        pauses = [wait if wait > -_SHORTEST_PAUSE_IN_A_RACE else -wait for wait in waits]
        return min(pauses, default=math.inf)
