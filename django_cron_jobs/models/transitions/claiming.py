"""pending -> processing, and the step before it."""

from __future__ import annotations

import secrets
from collections.abc import Container, Iterator, Mapping
from datetime import datetime
from typing import TYPE_CHECKING, Any

from django.db import models

from ...core import clock
from ...core.runs import Claim, News
from ...core.states import Status
from ...db import bulk
from ...db.bulk import Row
from ...db.dialects import dialect_of
from ...db.transactions import write_transaction
from ..pause import paused_queues_sql
from .claim_rows import (
    CLAIM_COLUMNS,
    LARGE_AT_A_TIME,
    PAYLOAD_COLUMNS,
    as_claim,
    with_payloads,
    with_small_payload,
)
from .claimable import ORDER_COLUMNS, Claimable, place_in_order, union
from .limiting import Limiter, Outlook

if TYPE_CHECKING:
    from ..job import Job  # noqa: F401

_BLANK = {"progress": None, "live_output": None}


class Claiming(models.Manager["Job"]):
    """A manager, because a queryset's filters could not reach these statements."""

    def front(self, among: Claimable, limit: int) -> list[Row]:
        """The jobs that are next to be claimed, without their payloads."""
        return among.front(self.all(), ("name", *ORDER_COLUMNS), limit, lock=False)

    def claim(
        self,
        worker: str,
        slots: int,
        among: Claimable | None = None,
        *,
        ahead: int = 0,
        slow: Container[str] = (),
        outlook: Outlook | None = None,
    ) -> list[Claim]:
        """Take `slots` jobs to start now and up to `ahead` to follow them, within BUDGET.

        Those that follow end at the first that may not wait, or has one of the `slow` names.
        """
        jobs, among = self.all(), among or Claimable()
        dialect, claims = dialect_of(jobs.db), []
        owner = {"status": Status.PROCESSING, "worker": worker, "token": secrets.token_hex(16)}
        with write_transaction(jobs.db):
            rows = among.front(jobs, with_small_payload(dialect), slots + ahead, lock=True)
            limiter = Limiter(jobs, among, outlook or Outlook())
            # One more than can start, so that what is claimed ahead does not pass it.
            if offered := limiter.offer(slots + 1):
                rows = sorted(rows + offered, key=place_in_order)[: slots + ahead]
            for place, row in enumerate(with_payloads(dialect, rows)):
                claim = as_claim(row | owner | {"attempts": row["attempts"] + 1})
                if place >= slots and (not claim.may_wait or claim.name in slow):
                    break
                claims.append(claim)
            buckets, now = limiter.record(claims), limiter.now
            changes = {
                claim.job_id: {
                    **owner,
                    **_BLANK,
                    "attempts": claim.attempt,
                    "started_at": now if place < slots and not claim.has_expired(now) else None,
                    "bucket": buckets.get(claim.job_id),
                }
                for place, claim in enumerate(claims)
            }
            bulk.update(jobs, changes)
            limiter.update_holds()
        return claims

    def claim_at_once(self, worker: str, slots: int, among: Claimable) -> list[Claim]:
        """The same for a few, in one statement instead of five, if nothing obstructs them."""
        jobs, dialect = self.all(), dialect_of(self.all().db)
        columns, limit = ("name", *ORDER_COLUMNS), min(slots, LARGE_AT_A_TIME)
        fronts = [among.query(dialect, part, columns, limit, lock=True) for part in among.parts]
        front, parameters = union(fronts, first=limit)
        payload = (f"{column} AS {name}" for name, column in PAYLOAD_COLUMNS.items())
        sql = dialect.update_selected(
            self.model._meta.db_table,
            "status = 'processing', attempts = attempts + 1, progress = NULL, live_output = NULL, "
            "bucket = NULL, worker = %s, token = %s, started_at = %s",
            f"SELECT id FROM ({front}) AS front "
            f"WHERE name = ANY(%s) AND NOT EXISTS({paused_queues_sql(dialect)})",
            ", ".join([*CLAIM_COLUMNS, *payload, "worker", "token"]),
        )
        owner = worker, secrets.token_hex(16), clock.now()
        names = list(filter(among.is_unlimited, among.names or ()))
        rows = bulk.select(jobs, sql, [*owner, *parameters, names])
        return sorted(map(as_claim, rows), key=place_in_order)

    def promote_due(self, now: datetime) -> int:
        """scheduled -> pending, for one batch of the jobs whose time has come."""
        jobs: Any = self.all()
        with write_transaction(jobs.db):
            due = jobs.filter(status=Status.SCHEDULED, run_at__lte=now).order_by("run_at")
            ids = list(due.lock_unless_busy().values_list("id", flat=True)[: bulk.BATCH_SIZE])
            return int(jobs.with_ids(ids).update(status=Status.PENDING, bucket=None))

    def mark_started(self, starts: Mapping[int, datetime]) -> None:
        """Note that jobs which were claimed ahead have begun, so that a crash now counts."""
        jobs: Any = self.all()
        with write_transaction(jobs.db):
            free = jobs.with_ids(starts).lock_unless_busy().values_list("id", flat=True)
            bulk.update(jobs, {job_id: {"started_at": starts[job_id]} for job_id in free})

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
