"""What an operator can do with a dead letter: replay it, resolve it, or undo the resolving."""

from collections.abc import Sequence
from datetime import datetime
from functools import partial
from typing import NamedTuple

from django.db.models import Q, QuerySet
from django.db.models.functions import Coalesce

from ...db import clock as database_clock
from ...db.bulk import batches, id_in
from ...db.dialects import dialect_of
from ...db.transactions import retry_deadlocks, write_transaction
from ...exceptions import InvalidInputError
from ...models import Job, JobStep
from ...models.job import IS_EXPIRED, IS_UNRESOLVED
from ...states import ACTIVE, Status, StepKind
from ...util import values
from ..conflict import JobConflict
from ..schedules import lateness
from . import family, finish, guards, keys
from .verdicts import Verdict


class Replayed(NamedTuple):
    replayed: int
    refused: dict[int, JobConflict | InvalidInputError]  # Why each of the others was not.

    def count_or_raise(self) -> int:
        for error in self.refused.values():
            raise error
        return self.replayed


# A replay in bulk leaves out what somebody has already dealt with, or was meant not to run late.
IN_BULK = IS_UNRESOLVED | Q(status=Status.CANCELLED)
ONE_BY_ONE = Q(status__in=[Status.FAILED, Status.CANCELLED]) | IS_EXPIRED
_KEYS_GUARD = Coalesce("awaited_guard", "guard")  # A replayed successor is a job like any other.


def replay(
    jobs: QuerySet[Job], *, chosen_one_by_one: bool = False, restart: bool = False
) -> Replayed:
    """Make jobs that did not complete pending again, with their attempts counted afresh."""
    ended = jobs.filter(ONE_BY_ONE if chosen_one_by_one else IN_BULK)
    now = database_clock.now(jobs.db)
    requeue = partial(_requeue, ended, now, values.boolean("restart", restart))
    found = ended.order_by("-id").values_list("id", _KEYS_GUARD, family.has_gathered(), "parent")
    starting_over = {row[0] for row in found if restart}
    # A job with a guard or with children may be refused, so each has a transaction of its own.
    plain, alone = list[int](), dict[str | int, tuple[str | None, list[int]]]()
    for job_id, guard, is_parent, parent in found:
        if parent in starting_over:  # Its parent is going to make new children.
            continue
        if guard or is_parent:
            alone.setdefault(guard or job_id, (guard, []))[1].append(job_id)
        else:
            plain.append(job_id)
    replayed = sum(retry_deadlocks(jobs.db, partial(requeue, ids)) for ids in batches(plain[::-1]))
    refused: dict[int, JobConflict | InvalidInputError] = {}
    for guard, (newest, *older) in alone.values():
        try:
            replayed += guards.take(jobs.db, guard, partial(requeue, [newest]))
        except (JobConflict, InvalidInputError) as error:
            refused |= dict.fromkeys([newest, *older], error)
            continue
        if older:  # Only one job of a guard can be active.
            holder = Job.objects.using(jobs.db).get(id=newest)
            refused |= dict.fromkeys(older, JobConflict(holder))
    dialect_of(jobs.db).notify()
    return Replayed(replayed, refused)


def _requeue(ended: QuerySet[Job], now: datetime, restart: bool, ids: Sequence[int]) -> int:
    batch = Job.objects.using(ended.db).filter(id_in(ids))
    with write_transaction(ended.db):
        # An UPDATE locks the jobs that still match, also through joins that FOR UPDATE refuses.
        if not ended.filter(id_in(ids)).update(
            replayed_from=Coalesce("replayed_from", "run_at"),  # First: MySQL assigns in order.
            run_at=now,
            guard=_KEYS_GUARD,
            awaited_guard=None,
            enqueued_by=None,
        ):
            return 0
        locked = batch.filter(ONE_BY_ONE, run_at=now)
        verdict = partial(Verdict, status=Status.PENDING, is_replay=True)
        done = [each.report.claim.job_id for each in finish.apply_to_idle(locked, now, verdict)]
        steps = JobStep.objects.using(ended.db).filter(job__in=done)
        for gather in steps.filter(kind=StepKind.GATHER):
            children = Job.objects.using(ended.db).filter(
                parent=gather.job_id, parent_step=gather.name
            )
            (_detach_children if restart else _replay_children)(gather, children)
        if restart:
            steps.delete()
            batch.filter(id_in(done)).update(current_step=None, progress=None)
        for pk, guard in set(steps.exclude(job__unique_key=None).values_list("job", "job__guard")):
            keys.restore_own_successor(ended.db, pk, guard or "")
        return len(done)


def _replay_children(gather: JobStep, children: QuerySet[Job]) -> None:
    if children.count() < gather.position["count"]:
        problem = f"some children of job {gather.job_id} are gone, so it can only start over."
        raise InvalidInputError("restart", problem)
    if not gather.finished_at:
        chosen = Q(cancelled_with_parent=True)
        if "failed" in gather.position and not _was_caught(gather):
            chosen |= ~family.SUCCEEDED
            gather.position = {"count": gather.position["count"]}
            gather.save(update_fields=["position"])
        if children.filter(chosen, status=Status.PROCESSING, cancel_requested=True).exists():
            problem = f"a child of job {gather.job_id} is still being cancelled. Try again shortly."
            raise InvalidInputError("replay", problem)
        replay(children.filter(chosen), chosen_one_by_one=True).count_or_raise()


def _was_caught(gather: JobStep) -> bool:
    """Whether the job caught this step's failure, saved other work, and ended elsewhere."""
    later = JobStep.objects.using(gather._state.db).filter(job=gather.job_id, id__gt=gather.pk)
    return later.exclude(job__current_step=gather.name).exists()


def _detach_children(gather: JobStep, children: QuerySet[Job]) -> None:
    if active := children.filter(status__in=ACTIVE).only("name").first():
        problem = f"job {gather.job_id} cannot start over while its child {active} is active."
        raise InvalidInputError("restart", problem)
    resolve_with_descendants(children, database_clock.now(children.db))
    children.update(parent=None, parent_step=None)


def resolve_with_descendants(jobs: QuerySet[Job], now: datetime) -> None:
    """For work that is about to be done afresh, which a replay of any of these would repeat."""
    table = Job.objects.using(jobs.db)
    for ids in batches(jobs.values_list("id", flat=True)):
        table.filter(id_in(ids), IS_UNRESOLVED).update(resolved_at=now)
        resolve_with_descendants(table.filter(parent__in=ids), now)


def resolve(jobs: QuerySet[Job], now: datetime) -> int:
    """Take dead letters out of the queue. They stay failed. An undo finds them by `now`."""
    unresolved = jobs.filter(IS_UNRESOLVED)
    with lateness.cleared_for_schedules_of(unresolved):
        return unresolved.update(resolved_at=now)


def reopen(jobs: QuerySet[Job]) -> int:
    return jobs.filter(status=Status.FAILED).exclude(resolved_at=None).update(resolved_at=None)
