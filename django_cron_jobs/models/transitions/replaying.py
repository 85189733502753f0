"""What an operator does with a job that has failed. Each method returns how many it changed."""

from __future__ import annotations

from collections import defaultdict
from datetime import datetime
from typing import TYPE_CHECKING, NamedTuple, Self

from django.db.models import F

from ...core import clock
from ...core.states import Status
from ...db.dialects import dialect_of
from ...db.transactions import PrimaryQuerySet
from ...exceptions import JobConflict
from . import guards
from .owing import excusing_schedules

if TYPE_CHECKING:
    from ..job import Job


class Replayed(NamedTuple):
    replayed: int
    blocked: dict[int, Job]  # The id of each job that stays as it was, and the job in its way.


class Replaying(PrimaryQuerySet["Job"]):
    def unresolved(self) -> Self:
        return self.filter(status=Status.FAILED, resolved_at=None)

    def resolve(self) -> int:
        """Take dead letters out of the queue. They stay failed."""
        return self.resolve_at(clock.now())

    def resolve_at(self, instant: datetime) -> int:
        """The instant also tells these jobs from those resolved at other times, for an undo."""
        with excusing_schedules(self.unresolved()):
            return self.unresolved().update(resolved_at=instant)

    def reopen(self) -> int:
        return self.filter(status=Status.FAILED).exclude(resolved_at=None).update(resolved_at=None)

    def replay(self) -> int:
        """Replay all that can be, then raise JobConflict if any was blocked."""
        replayed, blocked = self.replay_unblocked()
        for holder in blocked.values():
            raise JobConflict(holder)
        return replayed

    def replay_unblocked(self) -> Replayed:
        """failed or cancelled -> pending, with a fresh budget of attempts."""
        ended = self.filter(status__in=[Status.FAILED, Status.CANCELLED])
        by_guard = defaultdict(list)
        for job_id, guard in ended.exclude(guard=None).order_by("-id").values_list("id", "guard"):
            by_guard[guard].append(job_id)
        replayed = ended.filter(guard=None)._restart()
        blocked: dict[int, Job] = {}
        for guard, (newest, *older) in by_guard.items():
            try:
                replayed += guards.taking(
                    self.whole_table(), guard, ended.filter(id=newest)._restart
                )
            except JobConflict as conflict:
                blocked |= dict.fromkeys([newest, *older], conflict.job)
            else:
                if older:
                    blocked |= dict.fromkeys(older, self.whole_table().get(id=newest))
        dialect_of(self.db).notify()
        return Replayed(replayed, blocked)

    def _restart(self) -> int:
        return self.update(
            status=Status.PENDING,
            run_at=clock.now(),
            attempts_before_replay=F("attempts"),
            cancel_requested=False,
            never_expires=True,
            bucket=None,
            finished_at=None,
            resolved_at=None,
        )
