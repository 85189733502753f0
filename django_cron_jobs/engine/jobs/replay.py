"""What an operator can do with a dead letter: replay it, resolve it, or undo the resolving."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime
from functools import partial
from typing import NamedTuple

from django.db.models import Q, QuerySet
from django.db.models.functions import Coalesce

from ...db import clock as database_clock
from ...db.bulk import batches, id_in
from ...db.dialects import dialect_of
from ...db.transactions import write_transaction
from ...models import Job
from ...models.job import IS_EXPIRED
from ...states import Status
from ..conflict import JobConflict
from ..schedules import lateness
from . import finish, guards
from .verdicts import Verdict


class Replayed(NamedTuple):
    replayed: int
    blocked: dict[int, Job]  # For each job that was not replayed, the job that has its guard.

    def count_or_raise(self) -> int:
        for holder in self.blocked.values():
            raise JobConflict(holder)
        return self.replayed


# A replay in bulk leaves out what somebody has already dealt with, or was meant not to run late.
IN_BULK = Q(status=Status.FAILED, resolved_at=None) | Q(status=Status.CANCELLED)
ONE_BY_ONE = Q(status__in=[Status.FAILED, Status.CANCELLED]) | IS_EXPIRED
_KEYS_GUARD = Coalesce("awaited_guard", "guard")  # A replayed successor is a job like any other.


def replay(jobs: QuerySet[Job], *, chosen_one_by_one: bool = False) -> Replayed:
    """Make jobs that did not complete pending again, with their attempts counted afresh."""
    ended = jobs.filter(ONE_BY_ONE if chosen_one_by_one else IN_BULK)
    by_guard, now = defaultdict(list), database_clock.now(jobs.db)
    for job_id, guard in ended.order_by("-id").values_list("id", _KEYS_GUARD):
        by_guard[guard].append(job_id)

    def requeue(guard: str | None, ids: Sequence[int]) -> int:
        return guards.take(jobs.db, guard, partial(_requeue, ended, ids, now))

    replayed = sum(requeue(None, ids) for ids in batches(reversed(by_guard.pop(None, []))))
    blocked: dict[int, Job] = {}
    for guard, (newest, *older) in by_guard.items():  # Only one job of a guard can be active.
        try:
            replayed += requeue(guard, [newest])
        except JobConflict as conflict:
            blocked |= dict.fromkeys([newest, *older], conflict.job)
        else:
            if older:
                blocked |= dict.fromkeys(older, Job.objects.using(jobs.db).get(id=newest))
    dialect_of(jobs.db).notify()
    return Replayed(replayed, blocked)


def _requeue(ended: QuerySet[Job], ids: Sequence[int], now: datetime) -> int:
    batch = Job.objects.using(ended.db).filter(id_in(ids))
    with write_transaction(ended.db):
        # An UPDATE locks the jobs that still match, also through joins that FOR UPDATE refuses.
        if not ended.filter(id_in(ids)).update(
            run_at=now, guard=_KEYS_GUARD, awaited_guard=None, enqueued_by=None
        ):
            return 0
        locked = batch.filter(ONE_BY_ONE, run_at=now)
        verdict = partial(Verdict, status=Status.PENDING, is_replay=True)
        return len(finish.apply_to_idle(locked, now, verdict))


def resolve(jobs: QuerySet[Job], now: datetime) -> int:
    """Take dead letters out of the queue. They stay failed. An undo finds them by `now`."""
    unresolved = jobs.filter(status=Status.FAILED, resolved_at=None)
    with lateness.cleared_for_schedules_of(unresolved):
        return unresolved.update(resolved_at=now)


def reopen(jobs: QuerySet[Job]) -> int:
    return jobs.filter(status=Status.FAILED).exclude(resolved_at=None).update(resolved_at=None)
