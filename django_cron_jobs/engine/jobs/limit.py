"""Deciding which limited jobs may start.

Jobs that count against each other share a bucket: one for each limit, or for each of its keys.
One claim at a time holds the LimitLock, and counts each bucket's running jobs and recent starts.

A job whose bucket is full is blocked. It stays pending, but its `bucket` column is set, which moves
it out of the index range that claims read. One BlockedGroup row then represents all the jobs that
are blocked with it. So claims examine each job of a backlog once, and not on every pass.
"""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from ...db import bulk, limits, pending
from ...db.bulk import BATCH_SIZE, Row, id_in
from ...db.dialects import dialect_of
from ...db.pending import END, ORDER_COLUMNS, BlockedPartition, Place, Selection, place_in_order
from ...handlers import registry
from ...handlers.attempts import Claim
from ...handlers.limits import Limit, bigint_hash
from ...models import BlockedGroup, Job, LimitLock, RateLimitEvent
from ...util import clock
from . import rows
from .front import Front
from .look_ahead import LookAhead
from .rivals import Rivals
from .usage import Usage

_MOST_PER_CLAIM = 32
# Wait between batches, so that another worker can take the limit lock.
_PAUSE_BETWEEN_BATCHES = timedelta(seconds=0.005)
# The lock's row lists the running jobs, except any that began under code with no limit. Searching
# for those is slow beside an old snapshot, so it is done only this often.
_SEARCH_EVERY = timedelta(seconds=1)


@dataclass
class LimiterState:
    """What a claim has learned about limited jobs, for its worker and for that worker's next."""

    has_more: bool = False  # Some may be able to start, but this claim did not get to them.
    retry_at: datetime | None = None  # When another claim is worth trying.
    has_spare_slots: bool = True
    locked_by_others: set[int] = field(default_factory=set)
    running_buckets: dict[int, int] = field(default_factory=dict)
    look_ahead: LookAhead = field(default_factory=LookAhead)
    rivals: Rivals = field(default_factory=Rivals)
    searched_at: datetime = clock.EARLIEST
    active_at: datetime = clock.EARLIEST  # When it last started or blocked a job.

    def retry_by(self, instant: datetime) -> None:
        self.retry_at = min(instant, self.retry_at or instant)

    def retry_soon(self) -> None:
        self.has_more = True
        self.retry_by(clock.now() + _PAUSE_BETWEEN_BATCHES)


class Limiter:
    """Lasts for one claim's transaction, which calls its public methods in order."""

    def __init__(self, worker: str, front: Front, state: LimiterState) -> None:
        self.now = clock.now()
        self._worker, self._front, self._state = worker, front, state
        self._jobs, self._groups = Job.objects.all(), BlockedGroup.objects.all()
        self._dialect = dialect_of(self._jobs.db)
        self._usage: Usage | None = None  # Set once we hold the lock.
        self._to_refresh: dict[BlockedPartition, int] = {}  # Each group with its `keying`.
        self._to_block: dict[int, Row] = {}

    @property
    def _selection(self) -> Selection:
        return self._front.selections.limited

    def depth(self, wanted: int) -> int:
        """How many unblocked jobs to examine. With slots to spare, a backlog goes in batches."""
        state, ahead = self._state, self._state.look_ahead
        if ahead.without_room and state.has_spare_slots and (ahead.is_at_end or not ahead.is_on):
            return BATCH_SIZE
        return 4 * (
            min(wanted, _MOST_PER_CLAIM) + min(len(state.locked_by_others), _MOST_PER_CLAIM)
        )

    def find_startable(self, wanted: int, before: Place) -> list[Row]:
        """Limited jobs that can all start now, locked and in claim order.

        The claim has enough other jobs up to the place `before`.
        """
        state, most = self._state, min(wanted, _MOST_PER_CLAIM)
        page = self._front.limited.first(self.depth(wanted))
        unblocked = [job for job in page.jobs if place_in_order(job) < before]
        state.has_spare_slots = before == END
        if not state.has_spare_slots and state.look_ahead.is_resting:
            unblocked = []  # Blocking more of a backlog would only slow the other jobs down.
        if not (self._selection and (groups := self._take_lock(most, bool(unblocked))) is not None):
            return []
        blocked, groups_until = self._first_blocked(groups, most)
        # While a backlog hides what follows it, each bucket's first jobs are in its group.
        until = min(groups_until, END if state.look_ahead.is_on else page.until)
        locked = self._lock_jobs(unblocked + blocked)
        read = list(rows.with_payloads(self._jobs, locked))
        startable = self._choose(read, most, until)
        is_cut = min(page.until, groups_until) < before or len(read) < len(locked)
        if len(startable) < wanted and (is_cut or len(startable) == most):
            state.retry_soon()
        if page.until == END or any(row["bucket"] is None for row in startable):
            state.look_ahead = LookAhead()
        else:
            state.look_ahead.without_room += len(self._to_block)
        return startable

    def record_starts(self, claims: Sequence[Claim]) -> dict[int, int]:
        """Count these claims against their limits. Returns each limited job's bucket, by its id."""
        buckets, events = {}, list[Row]()
        for claim in claims:
            if (limit := registry.limit_of(claim.name)) and not claim.has_expired(self.now):
                buckets[claim.job_id] = bucket = _bucket_of(claim)
                self._state.active_at = self.now
                if limit.starts:
                    times = {"at": self.now, "counts_until": self.now + limit.window}
                    events.append({"limit": limit.name, "bucket": bucket, **times})
        if events:
            bulk.insert(RateLimitEvent.objects.all(), events)
        if self._usage:
            self._usage.started.update(event["bucket"] for event in events)
            self._usage.buckets.update(buckets)
            limits.advance_lock(self._dialect, self._usage.buckets)
        return buckets

    def block_the_rest(self) -> None:
        """Block the jobs that found no room, and point each affected group at its new first job."""
        if self._usage and self._state.look_ahead.is_on:
            self._block_ahead()
        if self._to_block:
            bulk.update(self._jobs, self._to_block)
            self._front.limited.discard(self._to_block)
            self._state.active_at = self.now
        if self._usage and (stale := self._to_refresh):
            columns = (*BlockedPartition._fields, *ORDER_COLUMNS)
            queries = [pending.front_query(self._dialect, each, columns, 1) for each in stale]
            first_jobs = pending.select_all(self._jobs, queries)
            groups = [self._group_for(row, self._usage) for row in first_jobs]
            self._groups.filter(id_in([bigint_hash(*each) for each in stale])).delete()
            self._groups.bulk_create(groups)

    def _take_lock(self, wanted: int, has_unblocked_jobs: bool) -> list[Row] | None:
        """Take the lock if some job might start, and return the first open groups. Otherwise None.

        It never waits, since the lock's holder may be frozen.
        """
        state, summary = self._state, limits.summary(self._dialect, self._selection)
        self.now = now = clock.now()
        if (opening := summary.next_opening) and opening > now:
            state.retry_by(opening)
        is_opening = opening and opening <= now
        if not (has_unblocked_jobs or is_opening or summary.has_open_groups):
            return None
        state.rivals.update(self._worker, self._selection, now)
        if state.rivals.workers:  # Nothing tells us when one frees a place, so keep looking.
            quiet_for = min(now - state.active_at, timedelta(minutes=1))
            state.retry_by(now + 2 * _PAUSE_BETWEEN_BATCHES + quiet_for / 4)
        # Count before reading the groups. Counts can only fall while the version stays, so a bucket
        # with room also shows its group as open, and a new job cannot overtake the jobs there.
        must_search = abs(now - state.searched_at) >= _SEARCH_EVERY
        among = None if must_search else {*summary.running_ids, *state.running_buckets}
        usage = Usage(now, registry.limits(), state.running_buckets, among)
        state.running_buckets = usage.buckets
        state.searched_at = now if must_search else state.searched_at
        query = limits.open_groups_query(self._dialect, self._selection, wanted, usage.full)
        groups = bulk.select(self._groups, *query) if summary.has_open_groups else []
        if not (has_unblocked_jobs or is_opening or groups):
            return None
        if summary.version is None:
            LimitLock.objects.bulk_create([LimitLock(1)], ignore_conflicts=True)
        if not limits.try_lock(self._dialect, summary.version or 0):
            state.retry_soon()
            return None
        self._usage = usage
        self.now = usage.now = clock.now()
        if is_opening:
            limits.mark_open(self._dialect, self.now)
            state.retry_soon()  # Only the next claim learns when the following group opens.
            return bulk.select(self._groups, *query)
        return groups

    def _first_blocked(self, groups: Sequence[Row], wanted: int) -> tuple[list[Row], Place]:
        """The first jobs of these groups, and the place up to which no open group is missing."""
        queries, due_by = [], self._selection.due_by
        for place, group in enumerate(groups):
            blocked, limit = _blocked_partition(group), _limit_of(group["name"])
            most = min(wanted - place, limit.running or wanted, limit.starts or wanted)
            most += bool(self._state.locked_by_others)
            queries.append(
                pending.front_query(self._dialect, blocked, ORDER_COLUMNS, most, due_by=due_by)
            )
            self._to_refresh[blocked] = group["keying"]
        until = place_in_order(groups[-1]) if len(groups) == wanted else END
        return pending.select_all(self._jobs, queries), until

    def _lock_jobs(self, candidates: Sequence[Row]) -> list[Row]:
        """Lock the candidates that are still pending.

        Another worker's claim may hold one for a moment. Skipping it would let later jobs overtake
        it, so give up this pass, and skip it only if it is still locked on the next.
        """
        ids = {row["id"] for row in candidates}
        locked = self._lock(ids)
        busy, busy_before = ids - {row["id"] for row in locked}, self._state.locked_by_others
        self._state.locked_by_others = busy
        if busy - busy_before:
            self._state.retry_soon()
            return []
        ours = list(filter(self._is_ours, locked))
        self._front.limited.discard(ids - {row["id"] for row in ours if row["bucket"] is None})
        return ours

    def _lock(self, ids: Collection[int]) -> list[Row]:
        columns = (*rows.columns_with_small_payload(self._jobs.db), "status", "bucket")
        return sorted(bulk.lock_by_id(self._jobs, ids, columns), key=place_in_order)

    def _is_ours(self, job: Row) -> bool:
        return job["status"] == "pending" and self._selection.covers(job["queue"], job["name"])

    def _choose(self, candidates: Sequence[Row], wanted: int, until: Place) -> list[Row]:
        claims, usage = list(rows.as_next_claims(candidates)), self._usage
        assert usage, "The lock is held."
        buckets = list(map(_bucket_of, claims))
        by_bucket = {b: _limit_of(each.name) for each, b in zip(claims, buckets, strict=True)}
        usage.count_starts({e.bucket: _limit_of(e.name) for e in self._to_refresh} | by_bucket)
        room = Counter({bucket: usage.room(bucket, limit) for bucket, limit in by_bucket.items()})
        rivals = self._state.rivals.waiting(self._selection, +room, 4 * wanted)
        startable: list[Row] = []
        for row, claim, bucket in zip(candidates, claims, buckets, strict=True):
            if len(startable) == wanted:
                break
            place = place_in_order(row)
            if claim.has_expired(self.now):  # It is claimed only to be skipped, so needs no room.
                startable.append(row)
            elif room[bucket] <= sum(each < place for each in rivals.get(bucket, ())):
                self._block(row, bucket)
            elif place <= until:
                startable.append(row)
                room[bucket] -= 1
        return startable

    def _block(self, job: Row, bucket: int) -> None:
        if job["bucket"] != bucket:
            self._to_block[job["id"]] = {"bucket": bucket}
            blocked = BlockedPartition(job["queue"], job["name"], bucket)
            self._to_refresh[blocked] = _limit_of(job["name"]).keying

    def _block_ahead(self) -> None:
        locked = self._lock(self._state.look_ahead.next_to_block(self._selection))
        for job in rows.with_payloads(self._jobs, list(filter(self._is_ours, locked))):
            self._block(job, _bucket_of(*rows.as_next_claims([job])))

    def _group_for(self, first_job: Row, usage: Usage) -> BlockedGroup:
        blocked, limit = _blocked_partition(first_job), _limit_of(first_job["name"])
        if opens_at := usage.opens_at(blocked.bucket, limit):
            self._state.retry_by(opens_at)
        return BlockedGroup(
            id=bigint_hash(*blocked),
            **blocked._asdict(),
            keying=self._to_refresh[blocked],
            pacing=limit.pacing,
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
