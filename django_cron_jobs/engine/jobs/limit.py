"""Deciding which limited jobs may start.

Jobs that count against each other share a bucket: one for each limit, or for each of its keys.
One claim at a time holds the LimitLock, and counts each bucket's running jobs and recent starts.
There is no stored counter that could drift.

A job whose bucket is full is blocked. It stays pending, but its `bucket` column is set, which moves
it out of the index range that claims read. One BlockedGroup row then represents all the jobs that
are blocked with it. So claims examine each job of a backlog once, and not on every pass.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any

from ...db import bulk, limits, pending
from ...db.bulk import BATCH_SIZE, Row, id_in
from ...db.dialects import dialect_of
from ...db.pending import ORDER_COLUMNS, BlockedPartition, Partition, place_in_order
from ...handlers import registry
from ...handlers.attempts import Claim
from ...handlers.limits import Limit, bigint_hash
from ...models import BlockedGroup, Job, LimitLock, RateLimitEvent
from ...models.job import jobs_db
from ...util import clock
from ...util.values import MAX_INTEGER
from . import rows

_MOST_PER_CLAIM = 32
# Wait between batches, so that another worker can take the limit lock.
_PAUSE_BETWEEN_BATCHES = timedelta(seconds=0.005)

Place = tuple[Any, ...]  # A job's place in claim order.


@dataclass
class LimiterState:
    """What a claim has learned about limited jobs, for its worker and for that worker's next."""

    has_more: bool = False  # Some may be able to start, but this claim did not get to them.
    retry_at: datetime | None = None  # When another claim is worth trying.
    is_scanning: bool = False  # A backlog is being blocked, so read a whole batch at a time.
    locked_by_others: set[int] = field(default_factory=set)
    running_buckets: dict[int, int] = field(default_factory=dict)

    def retry_by(self, instant: datetime) -> None:
        self.retry_at = min(instant, self.retry_at or instant)

    def retry_soon(self) -> None:
        self.has_more = True
        self.retry_by(clock.now() + _PAUSE_BETWEEN_BATCHES)


class Usage:
    """How much of its limit each bucket is using at one instant."""

    def __init__(self, now: datetime, by_name: Mapping[str, Limit], known: dict[int, int]) -> None:
        """`known` caches running jobs' buckets by id. This updates it."""
        self._dialect, self._now = dialect_of(jobs_db()), now
        # A job's stored bucket is by the code that claimed it. That may have had another name or
        # key for the limit, or no limit, so work the bucket out again for the names that we know.
        running = limits.running_jobs(self._dialect, by_name)
        new = {pk: by_name[name] for pk, name, _ in running if name in by_name and pk not in known}
        per_key = Job.objects.filter(id_in([pk for pk, limit in new.items() if limit.per]))
        keys = {
            pk: registry.key_of(new[pk], name, payload)
            for pk, name, payload in per_key.values_list("id", "name", "payload")
        }
        buckets = {pk: known.get(pk, stored) for pk, _, stored in running}
        buckets |= {pk: limit.bucket(keys.get(pk)) for pk, limit in new.items()}
        known.clear()
        known.update(buckets)
        self.running = Counter(buckets.values())
        self.started: Counter[int] = Counter()
        self._oldest_start: dict[int, datetime] = {}

    def count_starts(self, by_bucket: Mapping[int, Limit]) -> None:
        """Read the recent starts of these buckets. Call it before asking about them."""
        by_window = defaultdict(list)
        for bucket, limit in by_bucket.items():
            if limit.starts:
                by_window[limit.window].append(bucket)
        for window, buckets in by_window.items():
            counted = limits.count_starts(self._dialect, buckets, self._now - window)
            for bucket, count, oldest in counted:
                self.started[bucket], self._oldest_start[bucket] = count, oldest

    def room(self, bucket: int, limit: Limit) -> int:
        """How many more jobs of this bucket may start now."""
        return min(
            (limit.running or MAX_INTEGER) - self.running[bucket],
            (limit.starts or MAX_INTEGER) - self.started[bucket],
        )

    def opens_at(self, bucket: int, limit: Limit) -> datetime | None:
        """When the rate next allows a start, or None if it does now."""
        if limit.starts and self.started[bucket] >= limit.starts:
            return self._oldest_start.get(bucket, self._now) + limit.window
        return None


class Limiter:
    """Lasts for one claim's transaction, which calls its three public methods in order."""

    def __init__(
        self, partitions: Sequence[Partition], due_by: datetime | None, state: LimiterState
    ) -> None:
        self.now = clock.now()
        self._partitions, self._due_by, self._state = partitions, due_by, state
        self._jobs, self._groups = Job.objects.all(), BlockedGroup.objects.all()
        self._dialect = dialect_of(self._jobs.db)
        self._usage: Usage | None = None  # Set once we hold the lock.
        self._groups_to_refresh: set[BlockedPartition] = set()
        self._to_block: dict[int, Row] = {}

    def find_startable(self, wanted: int) -> list[Row]:
        """Limited jobs that can all start now, locked and in claim order."""
        if not (self._partitions and self._take_lock()):
            return []
        self.now = clock.now()
        # Count before reading the groups. Counts can only fall meanwhile, so a bucket with room
        # also shows its group as open, and a new job cannot overtake the jobs blocked there.
        self._usage = Usage(self.now, registry.limits(), self._state.running_buckets)
        most = min(wanted, _MOST_PER_CLAIM)
        candidates, complete_until = self._read_candidates(most)
        locked = self._lock_jobs(candidates)
        read = list(rows.with_payloads(self._jobs, locked))
        startable = self._choose(read, self._usage, most, complete_until)
        stopped_early = complete_until or len(read) < len(locked) or len(startable) == most
        if len(startable) < wanted and stopped_early:
            self._state.retry_soon()
        self._state.is_scanning = len(startable) < most and bool(complete_until and self._to_block)
        return startable

    def record_starts(self, claims: Sequence[Claim]) -> dict[int, int]:
        """Count these claims against their rates. Returns each limited job's bucket, by its id."""
        buckets, events = {}, list[Row]()
        for claim in claims:
            if (limit := registry.limit_of(claim.name)) and not claim.has_expired(self.now):
                buckets[claim.job_id] = bucket = _bucket_of(claim)
                if limit.starts:
                    times = {"at": self.now, "counts_until": self.now + limit.window}
                    events.append({"limit": limit.name, "bucket": bucket, **times})
        self._state.running_buckets.update(buckets)
        if events:
            bulk.insert(RateLimitEvent.objects.all(), events)
        if self._usage:
            self._usage.started.update(event["bucket"] for event in events)
        return buckets

    def block_the_rest(self) -> None:
        """Block the jobs that found no room, and point each affected group at its new first job."""
        if not (self._usage and self._groups_to_refresh):
            return
        bulk.update(self._jobs, self._to_block)
        stale, columns = self._groups_to_refresh, (*BlockedPartition._fields, *ORDER_COLUMNS)
        queries = [pending.front_query(self._dialect, each, columns, 1) for each in stale]
        first_jobs = pending.select_all(self._jobs, queries)
        groups = [self._group_for(row, self._usage) for row in first_jobs]
        self._groups.filter(id_in([bigint_hash(*each) for each in stale])).delete()
        self._groups.bulk_create(groups)

    def _take_lock(self) -> bool:
        """Take the lock if some job might start. Never wait, since its holder may be frozen."""
        queries = [
            limits.summary_query(self._dialect, each, _limit_of(each.name).running, self._due_by)
            for each in self._partitions
        ]
        summaries = pending.select_all(self._groups, queries)
        openings = [each["opens_at"] for each in summaries if each["opens_at"]]
        for opening in openings:
            if opening > self.now:
                self._state.retry_by(opening)
        has_unblocked_jobs = any(each["unblocked_job"] for each in summaries)
        if not (has_unblocked_jobs or any(opening <= self.now for opening in openings)):
            return False
        if (version := summaries[0]["version"]) is None:
            LimitLock.objects.bulk_create([LimitLock(1)], ignore_conflicts=True)
        # If the version has moved, then under REPEATABLE READ our snapshot lacks another's claims.
        if not (has_lock := limits.try_lock(self._dialect, version or 0)):
            self._state.retry_soon()
        return has_lock

    def _read_candidates(self, wanted: int) -> tuple[list[Row], Place | None]:
        """The first unblocked jobs, and the first jobs of the open groups.

        If either read hit its LIMIT, this also returns the place up to which no job is missing.
        """
        wanted += min(len(self._state.locked_by_others), _MOST_PER_CLAIM)
        depth, due_by = BATCH_SIZE if self._state.is_scanning else 4 * wanted, self._due_by
        unblocked = pending.front(self._jobs, self._partitions, ORDER_COLUMNS, depth, due_by=due_by)
        groups, queries = self._read_open_groups(wanted), []
        for place, group in enumerate(groups):
            blocked, limit = _blocked_partition(group), _limit_of(group["name"])
            most = min(wanted - place, limit.running or wanted, limit.starts or wanted)
            most += bool(self._state.locked_by_others)
            queries.append(
                pending.front_query(self._dialect, blocked, ORDER_COLUMNS, most, due_by=due_by)
            )
            self._groups_to_refresh.add(blocked)
        reads = (unblocked, depth), (groups, wanted)
        ends = [place_in_order(found[-1]) for found, asked in reads if len(found) >= asked]
        return unblocked + pending.select_all(self._jobs, queries), min(ends, default=None)

    def _read_open_groups(self, wanted: int) -> list[Row]:
        queries = []
        for each in self._partitions:
            limit = _limit_of(each.name)
            if limit.starts:
                limits.mark_open(self._dialect, each, self.now)
            queries.append(
                limits.open_groups_query(self._dialect, each, wanted, limit.running, self._due_by)
            )
        return pending.select_all(self._groups, queries, first=wanted)

    def _lock_jobs(self, candidates: Sequence[Row]) -> list[Row]:
        """Lock the candidates that are still pending.

        Another worker's claim may hold one for a moment. Skipping it would let later jobs overtake
        it, so give up this pass, and skip it only if it is still locked on the next.
        """
        if not (ids := {row["id"] for row in candidates}):
            return []
        columns = (*rows.columns_with_small_payload(self._jobs.db), "status", "bucket")
        locked = pending.lock_by_id(self._jobs, ids, columns)
        busy, busy_before = ids - {row["id"] for row in locked}, self._state.locked_by_others
        self._state.locked_by_others = busy
        if busy - busy_before:
            self._state.retry_soon()
            return []
        return sorted((row for row in locked if row["status"] == "pending"), key=place_in_order)

    def _choose(
        self, candidates: Sequence[Row], usage: Usage, wanted: int, complete_until: Place | None
    ) -> list[Row]:
        claims = list(map(rows.as_next_claim, candidates))
        buckets = list(map(_bucket_of, claims))
        usage.count_starts(
            {each.bucket: _limit_of(each.name) for each in self._groups_to_refresh}
            | {bucket: _limit_of(each.name) for each, bucket in zip(claims, buckets, strict=True)}
        )
        startable: list[Row] = []
        taken: Counter[int] = Counter()
        for row, claim, bucket in zip(candidates, claims, buckets, strict=True):
            if len(startable) == wanted:
                break
            if claim.has_expired(self.now):  # It is claimed only to be skipped, so needs no room.
                startable.append(row)
            elif taken[bucket] >= usage.room(bucket, _limit_of(claim.name)):
                if row["bucket"] != bucket:
                    self._to_block[claim.job_id] = {"bucket": bucket}
                    self._groups_to_refresh.add(BlockedPartition(row["queue"], claim.name, bucket))
            elif not complete_until or place_in_order(row) <= complete_until:
                startable.append(row)
                taken[bucket] += 1
        return startable

    def _group_for(self, first_job: Row, usage: Usage) -> BlockedGroup:
        blocked, limit = _blocked_partition(first_job), _limit_of(first_job["name"])
        if opens_at := usage.opens_at(blocked.bucket, limit):
            self._state.retry_by(opens_at)
        return BlockedGroup(
            id=bigint_hash(*blocked),
            **blocked._asdict(),
            rule=limit.fingerprint,
            opens_at=opens_at or limits.OPEN,
            priority=first_job["priority"],
            run_at=first_job["run_at"],
            job_id=first_job["id"],
        )


def _limit_of(job_name: str) -> Limit:
    limit = registry.limit_of(job_name)
    assert limit, "Only limited jobs come here."
    return limit


def _bucket_of(claim: Claim) -> int:
    limit = _limit_of(claim.name)
    payload = claim.read_payload() if limit.per else None
    return limit.bucket(registry.key_of(limit, claim.name, payload))


def _blocked_partition(row: Row) -> BlockedPartition:
    return BlockedPartition(row["queue"], row["name"], row["bucket"])
