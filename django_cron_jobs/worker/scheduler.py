"""How work comes in: schedules fire, scheduled jobs come due, and pending jobs are claimed."""

import math
from datetime import datetime

from django.db import router

from ..core import clock
from ..db.dialects import dialect_of
from ..models import Job, JobSchedule
from .claimer import Claimer
from .maintainer import Maintainer
from .polling import Poll

_SHORTEST_PAUSE_IN_A_RACE = 0.02


class Scheduler:
    """Each step goes to the database only if the last poll says that it has something to do."""

    def __init__(self, claimer: Claimer, maintainer: Maintainer) -> None:
        self.is_exhausted = False  # The last tick looked for work, and there was none.
        self.was_notified = False  # PostgreSQL has told us of a new job.
        self._claimer, self._maintainer = claimer, maintainer
        self._poll: Poll = Poll()
        self._poll_is_stale = False  # We have changed what it describes.
        self._due_by: datetime | None = None
        # On SQLite, a handler's transaction can fail if it meets our writing of the last result.
        self._may_record_later = dialect_of(router.db_for_write(Job)).has_server

    def claim_known_work(self) -> None:
        """Fill free slots before any bookkeeping, if we know of jobs without asking."""
        was_notified, self.was_notified = self.was_notified, False
        if self._claimer.knows_of_more and self._may_record_later:
            self._claimer.take()
        elif was_notified:
            self._claimer.take(at_once=True)

    def poll(self) -> None:
        self._poll, self._poll_is_stale = Poll.read(), False

    def fire(self) -> None:
        now = clock.now()
        if self._poll.has_unarmed_schedules:
            JobSchedule.objects.arm(now)
            self._poll_is_stale = True
        if self._poll.next_firing and self._poll.next_firing <= now:
            self._maintainer.follow_deploys()  # What has just left the code must not fire again.
            self._poll_is_stale |= bool(JobSchedule.objects.fire_batch(now))

    def promote(self) -> None:
        now = self._due_by or clock.now()
        if self._poll.next_scheduled_job and self._poll.next_scheduled_job <= now:
            self._poll_is_stale |= bool(Job.objects.promote_due(now))

    def claim(self) -> None:
        may_find_work = self._poll.has_pending_jobs or self._poll_is_stale
        found_none = not may_find_work or self._claimer.take(self._due_by) == 0
        self.is_exhausted = found_none and not self._poll_is_stale

    def seconds_to_next_due(self) -> float:
        if self._poll_is_stale:
            return 0
        now = clock.now()
        waits = [(instant - now).total_seconds() for instant in self._awaited() if instant]
        # One that stays overdue is locked by somebody else. Ask less and less often.
        pauses = [wait if wait > -_SHORTEST_PAUSE_IN_A_RACE else -wait for wait in waits]
        return min(pauses, default=math.inf)

    def _awaited(self) -> list[datetime | None]:
        return [self._poll.next_firing, self._poll.next_scheduled_job]


class OnceScheduler(Scheduler):
    """For --once: fires a single time, and takes only the jobs that were due by then."""

    def claim_known_work(self) -> None:
        pass

    def fire(self) -> None:
        if self._due_by is None:
            now = clock.now()
            JobSchedule.objects.fire_due(now)
            self._due_by, self._poll_is_stale = now, True

    def _awaited(self) -> list[datetime | None]:
        return []
