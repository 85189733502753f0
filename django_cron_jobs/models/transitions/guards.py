"""Guards: what two active jobs may not share."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from django.db import IntegrityError, connections, models, transaction

from ...db.dialects import Dialect, dialect_of
from ...db.transactions import despite_deadlocks
from ...exceptions import JobConflict

if TYPE_CHECKING:
    from ..job import Job

T = TypeVar("T")

_TRIES = 50


def for_key(job_name: str, unique_key: str | None) -> str | None:
    return None if unique_key is None else _digest("key", job_name, unique_key)


def for_schedule(schedule_name: str) -> str:
    return _digest("schedule", schedule_name)


def _digest(*parts: str) -> str:
    # A hash is compared exactly under every collation.
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()


def taking(jobs: models.QuerySet[Job], guard: str | None, write: Callable[[], T]) -> T:
    """Do a write that makes a job active, or raise JobConflict with the guard's holder."""
    return despite_deadlocks(jobs.db, partial(_take, jobs, guard, write) if guard else write)


def _take(jobs: models.QuerySet[Job], guard: str, write: Callable[[], T]) -> T:
    holding, dialect = jobs.filter(active_guard=guard), dialect_of(jobs.db)
    # A refused INSERT would keep the holder locked, and so unable to finish, until we commit.
    looks_first = dialect.locks_duplicates and dialect.reads_latest_commits
    if looks_first and dialect.connection.in_atomic_block and (holder := holding.first()):
        raise JobConflict(holder)
    tries_left = _TRIES
    while True:
        try:
            with transaction.atomic(jobs.db):  # Keeps the caller's transaction usable.
                return write()
        except IntegrityError:
            if holder := _holder(holding, dialect):
                raise JobConflict(holder) from None
            tries_left -= 1  # The holder has finished since.
            if not tries_left:
                raise


def _holder(holding: models.QuerySet[Job], dialect: Dialect) -> Job | None:
    found = holding.first()
    if found or not (dialect.connection.in_atomic_block and dialect.has_server):
        return found
    # Under REPEATABLE READ the holder may be newer than the caller's snapshot.
    # Another thread has another connection, which sees it.
    with ThreadPoolExecutor(1) as elsewhere:
        try:
            return elsewhere.submit(holding.first).result()
        finally:
            elsewhere.submit(connections.close_all)
