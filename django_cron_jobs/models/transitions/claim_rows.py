"""Reading what a claim needs of a job's row, and no more."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import timedelta
from typing import Any

from ...core import registry
from ...core.options import OPTIONS, OVERRIDABLE, STORED
from ...core.runs import Claim
from ...db import bulk
from ...db.bulk import Row
from ...db.dialects import Dialect
from ...exceptions import InvalidInputError

CLAIM_COLUMNS = (
    *("id", "name", "run_at", "created_at", "schedule_name", "scheduled_for"),
    *("attempts", "attempts_before_replay", "never_expires", "error_type", *STORED),
)
# Under these names they stay text. Only a child parses them, which can take much memory.
PAYLOAD_COLUMNS = {"payload_json": "payload", "types_json": "payload_types"}
# Payloads that are not small are read this many at a time, until a claim has this many bytes.
LARGE_AT_A_TIME, BUDGET = 8, 4 * 2**20


def with_small_payload(dialect: Dialect) -> tuple[str, ...]:
    """CLAIM_COLUMNS, and the payload unless it is large."""
    small = (f"{dialect.if_payload_is_small(of)} AS {name}" for name, of in PAYLOAD_COLUMNS.items())
    return *CLAIM_COLUMNS, *small


def with_payloads(dialect: Dialect, rows: Sequence[Row]) -> Iterator[Row]:
    """Locked rows, as far as the budget lasts. A large payload is read only when it is reached."""
    large = [row["id"] for row in rows if row["payload_json"] is None]
    spent, read = 0, dict[int, Row]()
    for row in rows:
        if row["payload_json"] is None and row["id"] not in read:
            if spent > BUDGET:
                return
            ids, large = bulk.id_list(large[:LARGE_AT_A_TIME]), large[LARGE_AT_A_TIME:]
            found = dialect.execute(
                f"SELECT id, {', '.join(PAYLOAD_COLUMNS.values())} FROM django_cron_jobs_job "
                f"WHERE id IN ({ids}){dialect.skip_locked}"
            )
            read = {pk: dict(zip(PAYLOAD_COLUMNS, texts, strict=True)) for pk, *texts in found}
            spent += sum(len(each["payload_json"]) for each in read.values())
        yield row | read[row["id"]] if row["id"] in read else row


def as_claim(row: Mapping[str, Any]) -> Claim:
    """From CLAIM_COLUMNS, `worker` and `token`, and the payload if the job is going to run."""
    stored = {"queue": row["queue"], "priority": row["priority"]}
    for key in OVERRIDABLE:
        if row[key] is not None:
            with suppress(InvalidInputError):  # One that SQL has damaged is as good as none.
                stored[key] = OPTIONS[key].clean(key, row[key])
    options = registry.resolve_options(row["name"], stored)
    is_first = row["attempts"] <= 1
    expires_at = None
    if options.start_within and is_first and not row["never_expires"]:
        with suppress(OverflowError):
            expires_at = row["run_at"] + timedelta(seconds=options.start_within)
    may_run_twice = options.max_attempts > 1 and is_first and not row["error_type"]
    return Claim(
        job_id=row["id"],
        token=row["token"],
        worker=row["worker"],
        name=row["name"],
        payload_json=row.get("payload_json", ""),
        types_json=row.get("types_json"),
        options=options,
        attempt=row["attempts"],
        attempts_before_replay=row["attempts_before_replay"],
        created_at=row["created_at"],
        run_at=row["run_at"],
        schedule_name=row["schedule_name"],
        scheduled_for=row["scheduled_for"],
        expires_at=expires_at,
        may_wait=may_run_twice and not registry.limit_of(row["name"]),
    )
