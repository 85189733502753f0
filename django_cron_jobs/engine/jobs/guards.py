"""Guards, which keep two jobs of one schedule, or of one unique key, from being active together.

A guard is a hash in the job's row. A unique index covers it while the job is active, so the
database enforces the rule, and the write that ends a job also releases its guard.
"""

import hashlib
import json
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from django.db import IntegrityError, transaction
from django.db.models import QuerySet

from ...db.dialects import Dialect, dialect_of
from ...db.transactions import outside_the_snapshot, retry_deadlocks
from ...models import Job
from ..conflict import JobConflict

T = TypeVar("T")

_TRIES = 50


def for_key(job_name: str, unique_key: str | None) -> str | None:
    return None if unique_key is None else _digest("key", job_name, unique_key)


def for_schedule(schedule_name: str) -> str:
    return _digest("schedule", schedule_name)


def for_successor(guard: str) -> str:
    return _digest("successor", guard)


def _digest(*parts: str) -> str:
    # A hash is compared exactly under every collation.
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()


def take(db: str, guard: str | None, write: Callable[[], T]) -> T:
    """Call `write`, which makes a job active. Raises JobConflict if another job has its guard."""
    return retry_deadlocks(db, partial(_take, db, guard, write) if guard else write)


def _take(db: str, guard: str, write: Callable[[], T]) -> T:
    holding, dialect = Job.objects.using(db).filter(active_guard=guard), dialect_of(db)
    # On MySQL a refused INSERT locks the holder until we commit, which would stop it finishing.
    looks_first = dialect.locks_duplicates and dialect.reads_latest_commits
    if looks_first and dialect.connection.in_atomic_block and (holder := holding.first()):
        raise JobConflict(holder)
    tries_left = _TRIES
    while True:
        try:
            with transaction.atomic(db):  # A savepoint keeps the caller's transaction usable.
                return write()
        except IntegrityError:
            if holder := _find_holder(holding, dialect):
                raise JobConflict(holder) from None
            tries_left -= 1  # The holder has ended since, so try again.
            if not tries_left:
                raise


def _find_holder(holding: QuerySet[Job], dialect: Dialect) -> Job | None:
    found = holding.first()
    if found or not (dialect.connection.in_atomic_block and dialect.has_server):
        return found
    # Under REPEATABLE READ the holder may be newer than the caller's snapshot.
    return outside_the_snapshot(holding.first)
