"""How a job's columns are filled from a caller's arguments, read as a claim, and finished."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any

from ...core import clock, options, registry, values
from ...core.options import LIMITS
from ...core.runs import Claim, Failure, Verdict
from ...core.states import FINISHED, Status
from ...exceptions import InvalidInputError
from . import guards

CLAIM_COLUMNS = (
    *("id", "name", "payload", "queue", "priority", "run_at", "schedule_name", "scheduled_for"),
    *("attempts", "attempts_before_replay", "error_type", "created_at", *LIMITS),
)


def for_enqueue(
    name: object, run_at: object, delay: object, unique_key: object, given: Mapping[str, object]
) -> dict[str, Any]:
    job_name = values.name("name", name)
    key = values.unique_key(unique_key)
    chosen = options.clean(given)
    resolved = registry.resolve_options(job_name, chosen)
    now = clock.now()
    due = _due(now, run_at, delay)
    return chosen | {
        "name": job_name,
        "queue": resolved.queue,
        "priority": resolved.priority,
        "status": Status.SCHEDULED if due > now else Status.PENDING,
        "run_at": due,
        "created_at": now,
        "unique_key": key,
        "guard": guards.for_key(job_name, key),
    }


def _due(now: datetime, run_at: object, delay: object) -> datetime:
    if run_at is not None and delay is not None:
        raise InvalidInputError("delay", "give run_at or delay, not both.")
    if run_at is not None:
        return clock.to_utc("run_at", run_at)
    return now if delay is None else now + timedelta(seconds=values.seconds("delay", delay))


def as_claim(row: Mapping[str, Any], *, worker: str, token: str, attempt: int) -> Claim:
    stored = {"queue": row["queue"], "priority": row["priority"]}
    with suppress(InvalidInputError):  # A limit that SQL has put out of range is as good as none.
        stored |= options.clean({key: row[key] for key in LIMITS if row[key] is not None})
    resolved = registry.resolve_options(row["name"], stored)
    return Claim(
        job_id=row["id"],
        token=token,
        worker=worker,
        name=row["name"],
        payload=row["payload"],
        options=resolved,
        attempt=attempt,
        attempts_before_replay=row["attempts_before_replay"],
        created_at=row["created_at"],
        run_at=row["run_at"],
        schedule_name=row["schedule_name"],
        scheduled_for=row["scheduled_for"],
        may_wait=resolved.max_attempts > 1 and attempt == 1 and not row["error_type"],
    )


def for_verdict(verdict: Verdict) -> dict[str, Any]:
    report = verdict.report
    changes: dict[str, Any] = {"status": verdict.status, "started_at": report.started_at}
    if verdict.status in FINISHED:
        changes["finished_at"] = report.finished_at
    if verdict.retry_at:
        changes["run_at"] = verdict.retry_at
    if verdict.refund:
        changes["attempts"] = max(0, report.claim.attempt - 1)
    if verdict.status == Status.COMPLETED:
        changes |= {"result": report.result} | _error_columns(None)
    elif report.failure:
        changes |= _error_columns(report.failure)
    return changes


def _error_columns(failure: Failure | None) -> dict[str, str]:
    return {
        "last_error": failure.summary if failure else "",
        "error_type": failure.type if failure else "",
        "error_place": failure.place if failure else "",
    }
