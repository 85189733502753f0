"""Turning jobs' rows into claims, without reading more of their payloads than is needed."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import timedelta
from functools import cache
from operator import itemgetter
from typing import Any

from django.db.models import QuerySet

from ...db import bulk, pending
from ...db.bulk import LARGE_AT_A_TIME, Row
from ...db.dialects import dialect_of
from ...exceptions import InvalidInputError
from ...handlers import registry
from ...handlers.attempts import Claim
from ...handlers.options import OPTIONS, OVERRIDABLE, STORED, Resolved
from ...models import Job

CLAIM_COLUMNS = (
    *("id", "name", "run_at", "created_at", "schedule_name", "scheduled_for"),
    *("attempts", "attempts_before_replay", "never_expires", "error_type", "guard", *STORED),
    *("parent_id", "meta"),
)
PAYLOAD_BYTES_PER_CLAIM = 4 * 2**20
_deciding_options = itemgetter("name", "queue", "priority", *OVERRIDABLE)


def columns_with_small_payload(db: str) -> tuple[str, ...]:
    return *CLAIM_COLUMNS, *pending.payload_columns(dialect_of(db))


def with_payloads(jobs: QuerySet[Job], rows: Sequence[Row]) -> Iterator[Row]:
    """Yield these locked rows with their large payloads added, until the claim has enough bytes."""
    large = [row["id"] for row in rows if row["payload_json"] is None]
    spent, read = 0, dict[int, Row]()
    for row in rows:
        if row["payload_json"] is None and row["id"] not in read:
            if spent > PAYLOAD_BYTES_PER_CLAIM:
                return
            ids, large = large[:LARGE_AT_A_TIME], large[LARGE_AT_A_TIME:]
            found = bulk.lock_by_id(jobs, ids, ["id", *pending.payload_columns()])
            read = {each["id"]: each for each in found}
            spent += sum(len(each["payload_json"]) for each in found)
        yield row | read[row["id"]] if row["id"] in read else row


def current_rows(jobs: QuerySet[Job], *more_columns: str) -> list[Row]:
    """Rows for `as_claim` that describe these jobs as they are now, without their payloads."""
    return list(jobs.values(*CLAIM_COLUMNS, "worker", "token", "started_at", *more_columns))


def as_next_claims(rows: Iterable[Row], worker: str = "", token: str = "") -> Iterator[Claim]:
    """The claims that `worker` would hold if it took these pending jobs."""
    resolve = cache(_resolve)  # The jobs of a backlog tend to share their options.
    for row in rows:
        taken = {"worker": worker, "token": token, "attempts": row["attempts"] + 1}
        yield as_claim(row | taken, resolve)


def _resolve(name: str, queue: str, priority: int, *overrides: object) -> Resolved:
    stored = {"queue": queue, "priority": priority}
    for key, value in zip(OVERRIDABLE, overrides, strict=True):
        if value is not None:
            with suppress(InvalidInputError):  # Ignore a value that SQL has made invalid.
                stored[key] = OPTIONS[key].clean(key, value)
    return registry.resolve_options(name, stored)


def as_claim(row: Mapping[str, Any], resolve: Callable[..., Resolved] = _resolve) -> Claim:
    """`row` needs CLAIM_COLUMNS, `worker` and `token`, and the payload if the job is to run."""
    options = resolve(*_deciding_options(row))
    is_first = row["attempts"] <= 1
    expires_at = None
    if options.start_within and is_first and not row["never_expires"]:
        with suppress(OverflowError):
            expires_at = row["run_at"] + timedelta(seconds=options.start_within)
    may_run_twice = options.max_attempts > 1 and is_first and not row["error_type"]
    limit = registry.limit_of(row["name"])
    return Claim(
        job_id=row["id"],
        token=row["token"],
        worker=row["worker"],
        name=row["name"],
        payload_json=row.get("payload_json", ""),
        types_json=row.get("types_json"),
        meta_json=json.dumps(row["meta"]) if row["meta"] else None,
        parent_id=row["parent_id"],
        options=options,
        attempt=row["attempts"],
        attempts_before_replay=row["attempts_before_replay"],
        created_at=row["created_at"],
        run_at=row["run_at"],
        schedule_name=row["schedule_name"],
        scheduled_for=row["scheduled_for"],
        expires_at=expires_at,
        may_prefetch=may_run_twice and not (limit and limit.starts),
        is_exclusive=bool(row["guard"] or (limit and limit.running)),
    )
