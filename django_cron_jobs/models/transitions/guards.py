"""Guards: what two active jobs may not share."""

from __future__ import annotations

import hashlib
import json
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING

from django.db import connections, models

if TYPE_CHECKING:
    from ..job import Job


def for_key(job_name: str, unique_key: str | None) -> str | None:
    return None if unique_key is None else _digest("key", job_name, unique_key)


def for_schedule(schedule_name: str) -> str:
    return _digest("schedule", schedule_name)


def _digest(*parts: str) -> str:
    # A hash is compared exactly under every collation.
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()


def holder_without_locking(jobs: models.QuerySet[Job], guard: str) -> Job | None:
    """On MySQL a refused INSERT locks the holder, which cannot finish until the caller commits."""
    connection = connections[jobs.db]
    # Under stricter isolation the holder in sight may have finished long ago.
    isolation = connection.settings_dict["OPTIONS"].get("isolation_level", "read committed")
    if connection.vendor != "mysql" or str(isolation).lower() != "read committed":
        return None
    return jobs.filter(active_guard=guard).first() if connection.in_atomic_block else None


def holder(jobs: models.QuerySet[Job], guard: str) -> Job | None:
    """The job that has just refused us `guard`, or None if it has finished since."""
    holding = jobs.filter(active_guard=guard)
    found = holding.first()
    connection = connections[jobs.db]
    if found or not connection.in_atomic_block or connection.vendor == "sqlite":
        return found
    # Under REPEATABLE READ the holder may be newer than the caller's snapshot.
    # Another thread has another connection, which sees it.
    with ThreadPoolExecutor(1) as elsewhere:
        try:
            return elsewhere.submit(holding.first).result()
        finally:
            elsewhere.submit(connections.close_all)
