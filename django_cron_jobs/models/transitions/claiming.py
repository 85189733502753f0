"""pending -> processing, and the step before it."""

from __future__ import annotations

import secrets
from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from typing import TYPE_CHECKING, Any

from django.db import models

from ...core import clock, registry
from ...core.options import OPTIONS, OVERRIDABLE, STORED
from ...core.runs import Claim, News
from ...core.states import Status
from ...db import bulk
from ...db.bulk import Row
from ...db.dialects import dialect_of
from ...db.transactions import write_transaction
from ...exceptions import InvalidInputError
from .claimable import Claimable, place_in_order

if TYPE_CHECKING:
    from ..job import Job  # noqa: F401

CLAIM_COLUMNS = (
    *("id", "name", "run_at", "created_at", "schedule_name", "scheduled_for"),
    *("attempts", "attempts_before_replay", "error_type", *STORED),
)
# Payloads that are not small are read this many at a time, until a claim has this many bytes.
LARGE_AT_A_TIME, BUDGET = 8, 4 * 2**20
_BLANK = {"progress": None, "live_output": None}


class Claiming(models.Manager["Job"]):
    """A manager, because a queryset's filters could not reach these statements."""

    def front(self, among: Claimable, limit: int) -> list[Row]:
        """The jobs that are next to be claimed, without their payloads."""
        return among.front(self.all(), CLAIM_COLUMNS, limit, lock=False)

    def claim(
        self,
        worker: str,
        slots: int,
        among: Claimable | None = None,
        *,
        ahead: int = 0,
        slow: Container[str] = (),
    ) -> list[Claim]:
        """Take `slots` jobs to start now and up to `ahead` to follow them, within BUDGET.

        Those that follow end at the first that may not wait, or has one of the `slow` names.
        """
        jobs, owner = self.all(), {"worker": worker, "token": secrets.token_hex(16)}
        claims, changes, now = [], {}, clock.now()
        with write_transaction(jobs.db):
            rows = (among or Claimable()).front(jobs, self._columns(), slots + ahead, lock=True)
            for place, row in enumerate(self._with_payloads(rows)):
                taken = owner | {"status": Status.PROCESSING, "attempts": row["attempts"] + 1}
                claim = as_claim(row | taken)
                if place >= slots and (not claim.may_wait or claim.name in slow):
                    break
                claims.append(claim)
                started_at = now if place < slots else None
                changes[claim.job_id] = taken | _BLANK | {"started_at": started_at}
            bulk.update(jobs, changes)
        return claims

    def claim_at_once(self, worker: str, slots: int, among: Claimable) -> list[Claim]:
        """The same for a few, in one statement instead of five, if nothing obstructs them."""
        jobs, dialect = self.all(), dialect_of(self.all().db)
        columns, limit = ("id", "name", "priority", "run_at"), min(slots, LARGE_AT_A_TIME)
        front, parameters = among.query(dialect, among.prefixes, columns, limit, lock=True)
        sql = dialect.update_selected(
            self.model._meta.db_table,
            "status = 'processing', attempts = attempts + 1, progress = NULL, live_output = NULL, "
            "worker = %s, token = %s, started_at = %s",
            f"SELECT id FROM ({front}) AS front WHERE name = ANY(%s)",
            ", ".join([*CLAIM_COLUMNS, "payload AS payload_json", "worker", "token"]),
        )
        owner = worker, secrets.token_hex(16), clock.now()
        rows = bulk.select(jobs, sql, [*owner, *parameters, list(among.names or ())])
        return sorted(map(as_claim, rows), key=place_in_order)

    def _columns(self) -> tuple[str, ...]:
        return *CLAIM_COLUMNS, f"{dialect_of(self.all().db).payload_if_small} AS payload_json"

    def _with_payloads(self, rows: Sequence[Row]) -> Iterator[Row]:
        """The rows, as far as the budget lasts. A large payload is read only when it is reached."""
        dialect, spent = dialect_of(self.all().db), 0
        large = [row["id"] for row in rows if row["payload_json"] is None]
        read: dict[int, str] = {}
        for row in rows:
            if row["payload_json"] is None and row["id"] not in read:
                if spent > BUDGET:
                    return
                ids, large = bulk.id_list(large[:LARGE_AT_A_TIME]), large[LARGE_AT_A_TIME:]
                sql = f"SELECT id, payload FROM django_cron_jobs_job WHERE id IN ({ids})"
                read = dict(dialect.execute(sql + dialect.skip_locked))
                spent += sum(map(len, read.values()))
            yield row | {"payload_json": read[row["id"]]} if row["id"] in read else row

    def promote_due(self, now: datetime) -> int:
        """scheduled -> pending, for one batch of the jobs whose time has come."""
        jobs: Any = self.all()
        with write_transaction(jobs.db):
            due = jobs.filter(status=Status.SCHEDULED, run_at__lte=now).order_by("run_at")
            ids = list(due.lock_unless_busy().values_list("id", flat=True)[: bulk.BATCH_SIZE])
            return int(jobs.with_ids(ids).update(status=Status.PENDING))

    def mark_started(self, starts: Mapping[int, datetime]) -> None:
        """Note that jobs which were claimed ahead have begun, so that a crash now counts."""
        jobs = self.all()
        with write_transaction(jobs.db):
            bulk.update(jobs, {job_id: {"started_at": at} for job_id, at in starts.items()})

    def publish(self, news: Mapping[tuple[int, str], News]) -> Iterator[tuple[int, str]]:
        """Store what running jobs have printed, by their claims. Yields those that it could."""
        jobs: Any = self.all()
        for keys in bulk.batches(news, lambda key: len(news[key].output)):
            with write_transaction(jobs.db):
                running = jobs.with_ids([pk for pk, _ in keys]).filter(status=Status.PROCESSING)
                ours = news.keys() & running.lock_unless_busy().values_list("id", "token")
                rows = {
                    key[0]: dict(zip(("live_output", "progress"), news[key], strict=True))
                    for key in ours
                }
                bulk.update(jobs, rows)
            yield from ours


def as_claim(row: Mapping[str, Any]) -> Claim:
    """From CLAIM_COLUMNS, `worker` and `token`, and the payload if the job is going to run."""
    stored = {"queue": row["queue"], "priority": row["priority"]}
    for key in OVERRIDABLE:
        if row[key] is not None:
            with suppress(InvalidInputError):  # One that SQL has damaged is as good as none.
                stored[key] = OPTIONS[key].clean(key, row[key])
    resolved = registry.resolve_options(row["name"], stored)
    return Claim(
        job_id=row["id"],
        token=row["token"],
        worker=row["worker"],
        name=row["name"],
        payload_json=row.get("payload_json", ""),
        options=resolved,
        attempt=row["attempts"],
        attempts_before_replay=row["attempts_before_replay"],
        created_at=row["created_at"],
        run_at=row["run_at"],
        schedule_name=row["schedule_name"],
        scheduled_for=row["scheduled_for"],
        may_wait=resolved.max_attempts > 1 and row["attempts"] == 1 and not row["error_type"],
    )
