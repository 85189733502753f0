"""Claiming: a worker takes pending jobs, and they become `processing` under a fresh token.

Usually a claim just takes the front of the queue. But the front may hold jobs that this worker
cannot start, because it lacks their handler, their queue is paused or they have a limit. Then it
reads the front of each partition (one job name in one queue) that it can start. So a backlog of
other jobs is never scanned.
"""

import secrets
from collections.abc import Collection, Container, Sequence
from dataclasses import dataclass, field
from datetime import datetime

from ...db import bulk, pending
from ...db.bulk import LARGE_AT_A_TIME, Row
from ...db.dialects import dialect_of
from ...db.pending import Partition, PausedQueues, Scope
from ...db.transactions import write_transaction
from ...handlers import registry
from ...handlers.attempts import Claim
from ...models import Job
from ...models.job import jobs_db
from ...states import Status
from ...util import clock
from .. import hooks
from . import rows
from .limit import Limiter, LimiterState


@dataclass
class Claimable:
    """Which pending jobs a caller may claim. Each argument that is given narrows them.

    A worker keeps one for its whole life, because it also remembers what earlier claims found.
    """

    names: Collection[str] | None = None
    queues: Sequence[str] = ()
    due_by: datetime | None = None
    ids: Collection[int] = ()  # These are claimed regardless of pauses and limits.
    # The last claim met jobs that it could not take, so the next goes straight to the partitions.
    is_obstructed: bool = field(default=False, init=False)
    limited_partitions: Sequence[Partition] = field(default=(), init=False)
    limiter_state: LimiterState = field(default_factory=LimiterState, init=False)

    @property
    def scopes(self) -> Sequence[Scope]:
        return [(queue,) for queue in self.queues] if self.queues else [()]

    def has_handler(self, name: str) -> bool:
        return self.names is None or name in self.names

    def is_unlimited(self, name: str) -> bool:
        return self.has_handler(name) and not registry.limit_of(name)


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
    jobs, among, wanted = Job.objects.all(), among or Claimable(), slots + prefetch
    token, claims = secrets.token_hex(16), []
    hooks.before_claim()
    with write_transaction(jobs.db):
        found = _front(among, rows.columns_with_small_payload(jobs.db), wanted, lock=True)
        limiter = Limiter(among.limited_partitions, among.due_by, among.limiter_state)
        # Ask for one more than can start, so that no prefetched job overtakes a limited one.
        if limited := limiter.find_startable(slots + 1):
            found = sorted(found + limited, key=pending.place_in_order)[:wanted]
        for place, row in enumerate(rows.with_payloads(jobs, found)):
            each = rows.as_next_claim(row, worker, token)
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
        limiter.block_the_rest()
    hooks.after_claim(claims)
    return claims


def claim_in_one_statement(worker: str, slots: int, among: Claimable) -> list[Claim]:
    """A quicker `claim` for a few jobs on PostgreSQL. It takes none that a pause or limit holds."""
    hooks.before_claim()
    found = pending.claim_in_one_statement(
        Job.objects.all(),
        among.scopes,
        min(slots, LARGE_AT_A_TIME),
        names=list(filter(among.is_unlimited, among.names or ())),
        owner=(worker, secrets.token_hex(16), clock.now()),
        columns=rows.CLAIM_COLUMNS,
        due_by=among.due_by,
    )
    claims = list(map(rows.as_claim, found))
    hooks.after_claim(claims)
    return claims


def count_next(among: Claimable, most: int) -> int:
    """How many unlimited jobs a claim for `most` would find. Nothing is locked."""
    return len(_front(among, ("name", *pending.ORDER_COLUMNS), most, lock=False))


def _front(among: Claimable, columns: Sequence[str], limit: int, *, lock: bool) -> list[Row]:
    """The first claimable jobs that have no limit. It notes the limited partitions in `among`."""
    jobs, dialect = Job.objects.all(), dialect_of(jobs_db())
    filters = {"lock": lock, "due_by": among.due_by, "ids": among.ids}
    if not among.is_obstructed:
        any_pause = f"{pending.any_pause_sql(dialect)} AS has_pauses"
        found = pending.front(jobs, among.scopes, (*columns, any_pause), limit, **filters)
        has_pauses, names = found and found[0]["has_pauses"], {row["name"] for row in found}
        if among.ids or (not has_pauses and all(map(among.is_unlimited, names))):
            return found
    partitions, paused = list(pending.partitions(dialect, among.queues)), PausedQueues.read(dialect)
    ours = [each for each in partitions if among.has_handler(each.name)]
    ours = [each for each in ours if not paused.covers(each.queue)]
    unlimited = [each for each in ours if among.is_unlimited(each.name)]
    among.limited_partitions = [each for each in ours if not among.is_unlimited(each.name)]
    among.is_obstructed = bool(paused) or len(unlimited) < len(partitions)
    return pending.front(jobs, unlimited, columns, limit, **filters)
