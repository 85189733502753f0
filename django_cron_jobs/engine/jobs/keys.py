"""Enqueuing under a unique key that another job may hold.

A duplicate of the holder is normally absorbed by it. But the holder cannot do the work if it is the
caller, if it is being cancelled, or if the caller wants a later run, through `debounce`. Then the
new job becomes its successor.

A successor is `scheduled` under a guard of its own, so a key has at most one, and it never collides
with the holder's retries. Its `awaited_guard` names the key's guard. `promote.py` gives it that one
when the successor is due and no other job has it, so two jobs of one key never run together.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import timedelta
from functools import partial

from django.db import IntegrityError, OperationalError, transaction

from ...db import pending
from ...db.bulk import Row
from ...db.dialects import dialect_of
from ...db.transactions import retry_deadlocks
from ...handlers import context
from ...handlers.attempts import ClaimKey
from ...handlers.options import STORED
from ...models import Job
from ...states import WAITING, Status
from ...util.values import MAX_SECONDS
from ..conflict import JobConflict
from . import guards

MOST_DEBOUNCES = 10  # A debounced job starts at most this many periods after its first enqueue.
_TRIES = 50


def enqueue(db: str, row: Row, insert: Callable[[Row], Job]) -> Job:
    """Insert the job, or return the one that takes its place, with `created` false."""
    if dialect_of(db).connection.in_atomic_block:
        dialect_of(db).begin_writing()
    successor_guard = guards.for_successor(row["guard"])
    successors = Job.objects.using(db).filter(active_guard=successor_guard)
    # Every write is conditional. If one finds that the job has moved on meanwhile, begin again.
    for tries in range(_TRIES):
        if (successor := successors.first()) and _join(db, successor, row):
            return _as_duplicate(successor)
        try:
            return insert(row)
        except JobConflict as conflict:
            other = conflict.job
        its_attempt = _label((other.pk, other.token))
        is_caller = other.status == Status.PROCESSING and _caller() == its_attempt
        if not (is_caller or other.cancel_requested) and _absorb(db, other, row):
            return _as_duplicate(other)
        if is_caller or other.cancel_requested or row["debounce"] is not None:
            follows: Row = {"status": Status.SCHEDULED, "guard": successor_guard}
            follows["awaited_guard"] = row["guard"]
            follows["enqueued_by"] = _caller() if is_caller and row["debounce"] is None else None
            try:
                return insert(row | follows)
            except JobConflict as conflict:
                if _join(db, other := conflict.job, row):
                    return _as_duplicate(other)
        if tries and row["debounce"] is None:
            return _as_duplicate(other)  # The caller's snapshot is too old to lock it.
    raise OperationalError(
        f"Could not serialize the enqueue: job {other.pk} has its unique key, and is newer than "
        "this transaction's snapshot. Retry the transaction."
    )


def own_successors(db: str, attempts: Mapping[str, ClaimKey]) -> list[int]:
    """The successors that these attempts, by guard, enqueued for themselves."""
    labels = tuple(map(_label, attempts.values()))
    waiting = Job.objects.using(db).filter(
        active_guard__in=list(map(guards.for_successor, attempts))
    )
    return [
        pk for pk, by in waiting.values_list("id", "enqueued_by") if by and by.startswith(labels)
    ]


def restore_own_successor(db: str, job_id: int, guard: str) -> None:
    """For a job that resumes, and may pass over the step that enqueued its withdrawn successor."""
    theirs = Job.objects.using(db).filter(id__gt=job_id, guard=guards.for_successor(guard))
    withdrawn = theirs.filter(enqueued_by__startswith=_label((job_id, "")), cancel_requested=False)
    latest = list(withdrawn.order_by("-id").values_list("id", flat=True)[:1])
    with suppress(IntegrityError), transaction.atomic(db):  # The key may have another by now.
        theirs.filter(id__in=latest).update(status=Status.SCHEDULED, finished_at=None)


def _absorb(db: str, holder: Job, row: Row) -> bool:
    # Never wait for a running holder's row. On MySQL a refused INSERT has locked its guard, which
    # the worker that ends it needs, so the deadlock could roll back the caller's transaction.
    if holder.status == Status.PROCESSING:
        return row["debounce"] is None
    if row["debounce"] is not None:
        return _rewrite(db, holder, row, debounce__isnull=False, attempts=0, never_expires=None)
    return _hold_until_commit(db, holder)


def _join(db: str, successor: Job, row: Row) -> bool:
    if row["debounce"] is not None:
        return _rewrite(db, successor, row, awaited_guard=row["guard"])
    if successor.enqueued_by in (None, _caller()):
        return _hold_until_commit(db, successor)
    # Somebody else now wants it too, so it must run even if the attempt that made it fails.
    return _update_if_waiting(db, successor, {}, {"enqueued_by": None})


def _rewrite(db: str, job: Job, row: Row, **conditions: object) -> bool:
    """Give a waiting job the newest payload and options, and put its start off."""
    now, period = row["created_at"], timedelta(seconds=row["debounce"])
    latest = job.created_at + min(period * MOST_DEBOUNCES, timedelta(seconds=MAX_SECONDS))
    run_at = min(now + period, latest)
    changes = {
        name: row.get(name) for name in (*STORED, "payload", "payload_types", "meta", "debounce")
    }
    changes |= {"run_at": run_at, "bucket": None, "enqueued_by": None}
    changes["status"] = Status.SCHEDULED if run_at > now or job.awaited_guard else Status.PENDING
    return _update_if_waiting(db, job, conditions, changes)


def _update_if_waiting(db: str, job: Job, conditions: Mapping[str, object], changes: Row) -> bool:
    waiting = Job.objects.using(db).filter(pk=job.pk, status__in=WAITING, **conditions)
    if has_changed := bool(retry_deadlocks(db, partial(waiting.update, **changes))):
        vars(job).update(changes)
        job.mark_unchanged()
        dialect_of(db).notify()
    return has_changed


def _hold_until_commit(db: str, job: Job) -> bool:
    """Keep a waiting job from starting before the caller's writes are visible to it."""
    dialect = dialect_of(db)
    if dialect.connection.get_autocommit():
        return True
    try:
        with transaction.atomic(db):
            is_held = pending.share_lock_if_waiting(dialect, job.pk)
    except OperationalError as error:
        if not dialect.is_stale_snapshot(error):
            raise
        return False
    dialect.notify()  # Workers pass over it while it is locked, so wake them at the commit.
    return is_held


def _as_duplicate(job: Job) -> Job:
    job.created = False
    return job


def _caller() -> str | None:
    running = context.current.get()
    return _label(running.claim.key) if running else None


def _label(attempt: ClaimKey) -> str:
    return "{}:{}".format(*attempt)
