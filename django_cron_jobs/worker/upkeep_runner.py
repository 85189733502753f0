"""Running the engine's upkeep tasks, each only when the latest poll found work for it."""

import math
import time
from collections.abc import Callable, Sequence
from datetime import datetime
from functools import partial

from ..db import queries
from ..db.bulk import BATCH_SIZE
from ..db.dialects import dialect_of
from ..engine.jobs import family
from ..engine.upkeep import Task
from ..models.job import jobs_db
from ..util import background, clock
from .early_firing import EarlyFiring

_SHORTEST_BACKOFF = 0.02
_REST_PER_SEARCH = 20  # A periodic task rests this many times as long as its search took.


class UpkeepRunner:
    def __init__(self, tasks: Sequence[Task], may_fire: Callable[[], bool], *, once: bool) -> None:
        self.last_poll = queries.Poll()
        self.has_made_work = False  # A task has changed rows, so the last poll is out of date.
        self.just_fired: list[str] = []  # The name of each job that this tick has fired ahead.
        self.due_by: datetime | None = None  # `--once` ignores what becomes due after it began.
        self.steps_before_claim: list[Callable[[], None]] = [
            partial(self._run, each) for each in tasks if not each.interval
        ]
        # Not on SQLite, where the wait for the instant would hold up every other writer.
        self._early = EarlyFiring(is_enabled=dialect_of(jobs_db()).has_server and not once)
        self.steps_before_claim.append(self._fire_ahead)
        self.steps_after_claim = [
            partial(self._run_periodic, each) for each in tasks if each.interval
        ]
        self._may_fire, self._once = may_fire, once
        self._polled_at = clock.EARLIEST
        self._fire_by: datetime | None = None
        self._next_run: dict[str, float] = {}

    def poll(self, assume_pending_jobs: bool) -> None:
        now, awaited = clock.now(), self._early.begins_at(self.last_poll.next_firing)
        polled_at, self._polled_at = self._polled_at, now
        if self._once:
            self.due_by, self._fire_by = self.due_by or now, self._fire_by or now
        elif awaited and polled_at < awaited <= now and not self.just_fired:
            return  # We woke up to fire, so do not delay that. The next tick polls.
        self.last_poll = queries.poll(dialect_of(jobs_db()), assume_pending_jobs)
        self.has_made_work = False

    def extend_for_families(self) -> None:
        """Have `--once` go on if children or parents have come due since."""
        now = clock.now()
        if self.due_by and family.came_due(self.due_by, now):
            self.due_by, self.has_made_work = now, True

    def seconds_to_next_due(self) -> float:
        if self.has_made_work:
            return 0
        poll = self.last_poll
        awaited = (
            self._early.begins_at(poll.next_firing),
            poll.next_scheduled_job,
            poll.next_end_of_pause,
        )
        waits = [
            (each - clock.now()).total_seconds() for each in awaited if each and not self._once
        ]
        # A row that stays overdue is locked by somebody. Back off for as long as it is overdue.
        return min(
            (wait if wait > -_SHORTEST_BACKOFF else -wait for wait in waits), default=math.inf
        )

    def _fire_ahead(self) -> None:
        def may_fire() -> bool:  # Work that is due already comes first.
            return not (self.has_made_work or background.is_behind()) and self._may_fire()

        self.just_fired = []  # Also if this raises.
        self.just_fired = self._early.run(self.last_poll.next_firing, may_fire)
        self.has_made_work |= bool(self.just_fired)

    def _run(self, task: Task) -> None:
        now = (self._fire_by if task.name == "fire" else self.due_by) or clock.now()
        if self._is_needed(task, now) and (task.name != "fire" or self._may_fire()):
            self.has_made_work |= bool(task.run(now))

    def _run_periodic(self, task: Task) -> None:
        began, now = time.monotonic(), clock.now()
        if began < self._next_run.get(task.name, 0) or not self._is_needed(task, now):
            return
        if task.run(now) == BATCH_SIZE:
            self.has_made_work = True  # There is probably more, so go on in the next tick.
        else:
            rest = max(task.interval, _REST_PER_SEARCH * (time.monotonic() - began))
            self._next_run[task.name] = began + rest

    def _is_needed(self, task: Task, now: datetime) -> bool:
        # Tasks log and send signals, so they wait while the threads for those are behind.
        return task.is_needed(self.last_poll, now) and not background.is_behind()
