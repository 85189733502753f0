"""Claiming: a worker takes pending jobs, and they become `processing` under a fresh token.

front.py finds the first jobs that the worker may start, and limit.py chooses among those that have
a limit.
"""

import secrets
from collections.abc import Collection, Container, Sequence
from datetime import datetime

from ...db import bulk, pending
from ...db.bulk import LARGE_AT_A_TIME, Row
from ...db.pending import END, place_in_order
from ...db.transactions import write_transaction
from ...handlers import registry
from ...handlers.attempts import Claim
from ...models import Job
from ...models.job import jobs_db
from ...states import Status
from ...util import clock
from .. import hooks
from . import rows
from .front import Front
from .limit import Limiter, LimiterState


class Claimable:
    """Which pending jobs a caller may claim, and what its earlier claims have found."""

    def __init__(
        self,
        names: Collection[str] | None = None,
        queues: Sequence[str] = (),
        due_by: datetime | None = None,
    ) -> None:
        self.names = registry.handlers if names is None else names
        self.queues, self.due_by = queues, due_by
        self.front, self.limiter_state = Front(self.names, queues), LimiterState()


def claim(
    worker: str,
    slots: int,
    among: Claimable | None = None,
    *,
    prefetch: int = 0,
    slow: Container[str] = (),
) -> list[Claim]:
    """Claim `slots` jobs to start now, and up to `prefetch` more to wait for a slot.

    Prefetching stops at the first job that does not allow it, or whose name is in `slow`.
    """
    among, wanted = among or Claimable(), slots + prefetch
    front, limiter = among.front, Limiter(worker, among.front, among.limiter_state)
    hooks.before_claim()
    with write_transaction(db := jobs_db()):
        columns = rows.columns_with_small_payload(db)
        if (found := front.read_plainly(columns, wanted, among.due_by, lock=True)) is None:
            # Ask for one more than is taken, so that no prefetched job overtakes a limited one.
            front.update(wanted, limiter.depth(wanted + 1), among.due_by)
            found = front.lock_unlimited(columns, wanted)
            if len(found) < wanted and front.may_have_more:
                among.limiter_state.retry_soon()
            before = place_in_order(found[-1]) if len(found) == wanted else END
            found += limiter.find_startable(wanted + 1, before)
            found = sorted(found, key=place_in_order)[:wanted]
        claims = _take(worker, found, slots, slow, limiter)
        limiter.block_the_rest()
    for shortlist in front.unlimited, front.limited:
        shortlist.discard({each.job_id for each in claims})
    hooks.after_claim(claims)
    return claims


def claim_by_id(worker: str, ids: Collection[int]) -> list[Claim]:
    """Claim those of these jobs that are pending, regardless of pauses and limits."""
    jobs, among = Job.objects.all(), Claimable()
    with write_transaction(jobs.db):
        columns = (*rows.columns_with_small_payload(jobs.db), "status")
        found = [r for r in bulk.lock_by_id(jobs, ids, columns) if r["status"] == Status.PENDING]
        limiter = Limiter(worker, among.front, among.limiter_state)
        return _take(worker, sorted(found, key=place_in_order), len(found), (), limiter)


def _take(
    worker: str, found: Sequence[Row], slots: int, slow: Container[str], limiter: Limiter
) -> list[Claim]:
    jobs, token, claims = Job.objects.all(), secrets.token_hex(16), []
    for place, each in enumerate(
        rows.as_next_claims(rows.with_payloads(jobs, found), worker, token)
    ):
        if place >= slots and (not each.may_prefetch or each.name in slow):
            break
        claims.append(each)
    buckets, now = limiter.record_starts(claims), limiter.now
    changes = {
        each.job_id: {
            "status": Status.PROCESSING,
            "worker": worker,
            "token": token,
            "attempts": each.attempt,
            "started_at": now if place < slots and not each.has_expired(now) else None,
            "bucket": buckets.get(each.job_id),
            "progress": None,
            "live_output": None,
        }
        for place, each in enumerate(claims)
    }
    bulk.update(jobs, changes)
    return claims


def claim_in_one_statement(worker: str, slots: int, among: Claimable) -> list[Claim]:
    """A quicker `claim` for a few jobs on PostgreSQL. It takes none that a pause or limit holds."""
    hooks.before_claim()
    found = pending.claim_in_one_statement(
        Job.objects.all(),
        pending.scopes_of(among.queues),
        min(slots, LARGE_AT_A_TIME),
        names=[name for name in among.names if not registry.limit_of(name)],
        owner=(worker, secrets.token_hex(16), clock.now()),
        columns=rows.CLAIM_COLUMNS,
        due_by=among.due_by,
    )
    claims = list(map(rows.as_claim, found))
    hooks.after_claim(claims)
    return claims


def count_next(among: Claimable, most: int) -> int:
    """About how many unlimited jobs a claim for `most` would find. Call it just after a claim."""
    found = among.front.read_plainly(pending.SELECTION_COLUMNS, most, among.due_by, lock=False)
    return len(among.front.unlimited.jobs[:most] if found is None else found)
