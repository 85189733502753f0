"""Claiming jobs for free slots, and checking that the claims are still ours."""

import math
import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime, timedelta
from functools import partial

from django import db

from ..db.bulk import BATCH_SIZE
from ..db.dialects import dialect_of
from ..db.pending import PausedQueues
from ..engine.jobs import rescue
from ..engine.jobs.claim import Claimable, claim, claim_in_one_statement, count_next
from ..engine.jobs.finish import finish
from ..engine.jobs.rows import PAYLOAD_BYTES_PER_CLAIM
from ..engine.jobs.save import save_start_times
from ..handlers.attempts import Claim, Report
from ..models import Job
from ..models.job import jobs_db
from ..states import SUCCESSFUL, Status
from ..util import background, clock, conf
from .completer import Completer
from .lease import Lease
from .pool.dispatcher import Dispatcher

_MOST_CHILDREN_AHEAD = 16
_HEAD_START = 0.001  # Lets the dispatcher hand a job over before this thread takes the GIL again.
QUICK_SECONDS = 0.02
HORIZON = timedelta(seconds=0.2)
_BURST = 32


class Claimer:
    def __init__(self, lease: Lease, pool: Dispatcher, completer: Completer) -> None:
        self.was_notified = False  # The database has told us of a new job.
        self._expects_more = False  # The last claim got all that it asked for.
        self._lease, self._pool, self._completer = lease, pool, completer
        self._name = lease.worker.name
        self._claimable = Claimable(set(lease.worker.handlers), lease.worker.queues)
        self._limiter_state = self._claimable.limiter_state
        self._prefetch = Prefetch(lease.worker.handlers)
        self._audited_at = -math.inf

    @property
    def has_more_limited_jobs(self) -> bool:
        return self._limiter_state.has_more

    @property
    def reads_slowly(self) -> bool:
        return self._claimable.front.read_times.are_slow

    def seconds_to_next_try(self) -> float:
        """When a slot that this tick left free may be filled, as when a rate allows a start."""
        instant = self._limiter_state.retry_at
        return (instant - clock.now()).total_seconds() if instant else math.inf

    def begin_tick(self, reports: Sequence[Report]) -> None:
        self._prefetch.observe(reports)
        self._limiter_state.has_more, self._limiter_state.retry_at = False, None
        if any(report.outcome not in SUCCESSFUL for report in reports):
            self._expects_more = False  # Record those first, since a retry may be next in order.

    def expect(self, names: Sequence[str]) -> None:
        """Jobs with these names have just come due. If all are quick, one claim takes them."""
        self._prefetch.expect(names)

    def refill(self) -> None:
        """Fill free slots before results are written, if we know of jobs without polling."""
        was_notified, self.was_notified = self.was_notified, False
        # This makes a drain about a tenth faster. It is not done on SQLite, where the next job's
        # transaction could fail on meeting our write of the previous result.
        if self._expects_more and dialect_of(jobs_db()).has_server:
            self.fill()
        elif was_notified and self.fill(is_urgent=True):
            time.sleep(_HEAD_START)

    def fill(self, due_by: datetime | None = None, *, is_urgent: bool = False) -> int | None:
        """Claim what there is room for. Returns how many, or None if there was no slot to fill."""
        free, prefetch = self._pool.capacity - self._pool.load, self._prefetch.count()
        if not prefetch:  # A slot that was freed during this tick waits until its report is seen.
            free -= self._pool.uncollected
        slots, room = max(0, free), free + prefetch
        is_blocked = self._completer.is_stuck or background.is_behind()
        if room <= 0 or is_blocked or not self._lease.is_valid:
            return None
        name, among = self._name, self._claimable
        among.due_by, among.front.read_times.round_trip = due_by, self._lease.round_trip
        claim_jobs = partial(claim, name, among=among, slow=self._prefetch.slow)
        if is_urgent and slots and among.front.is_plain:
            # Without this, the time from a commit to its handler is about a quarter longer.
            room, claims = slots, self._submit(partial(claim_in_one_statement, name, slots, among))
        else:
            claims = self._submit(partial(claim_jobs, slots, prefetch=room - slots))
        hit_size_limit = sum(len(each.payload_json) for each in claims) > PAYLOAD_BYTES_PER_CLAIM
        if hit_size_limit and len(claims) < slots:
            self._limiter_state.retry_by(clock.now())
        self._expects_more = hit_size_limit or len(claims) == room
        if slots and len(claims) == room and (burst := self._prefetch.burst_after(claims)):
            self._expects_more = len(self._submit(partial(claim_jobs, 0, prefetch=burst))) == burst
        if self._expects_more and (missing := self._pool.size - self._pool.capacity):
            self._pool.expect(count_next(among, min(missing, _MOST_CHILDREN_AHEAD)))
        return len(claims) if slots else None

    def _submit(self, claim_jobs: Callable[[], list[Claim]]) -> list[Claim]:
        try:
            claims = claim_jobs()
        except db.Error:
            self._audited_at = -math.inf  # The claim may have committed anyway, so check at once.
            raise
        self._completer.held.update(each.key for each in claims)
        self._pool.submit(claims, self._lease.valid_until)
        return claims

    def recall_paused(self) -> None:
        """Give back the prefetched jobs of queues that have been paused since."""
        if self._pool.load > len(self._pool.running):
            paused = PausedQueues.read(dialect_of(jobs_db()))
            self._pool.recall(lambda each: paused.covers(each.options.queue))

    def audit(self) -> None:
        """Compare the jobs that we hold with those that the database says we hold."""
        settings, held = conf.settings(), self._completer.held
        interval = settings.poll_interval if held else settings.heartbeat_interval
        must_confirm = self._lease.has_lapsed and self._lease.is_valid
        if time.monotonic() - self._audited_at < interval and not must_confirm:
            return
        ours = Job.objects.filter(status=Status.PROCESSING, worker=self._name)
        columns = ours.values_list("id", "token", "cancel_requested", "started_at", named=True)
        rows = {(row.id, row.token): row for row in columns}

        if rescued := held - rows.keys():
            self._pool.cancel(rescued, "its claim has passed to another worker")
        if cancelled := {key for key, row in rows.items() if row.cancel_requested}:
            self._pool.cancel(cancelled, "cancelled while it was running")
        if must_confirm:
            self._lease.confirm()
        if rows.keys() - held:
            self.release_unknown_claims()
        running = self._pool.running
        if unmarked := [key for key, row in rows.items() if key in running and not row.started_at]:
            save_start_times({key[0]: running[key] for key in unmarked})
        self._audited_at = time.monotonic()

    def release_unknown_claims(self) -> None:
        """Release jobs that we claimed without knowing, because the reply to a COMMIT was lost."""
        ours = rescue.current_claims(
            Job.objects.filter(status=Status.PROCESSING, worker=self._name)
        )
        unknown = [each for each, _ in ours if each.key not in self._completer.held]
        finish([Report(each, clock.now()) for each in unknown])


class Prefetch:
    """Judges how many jobs to claim before slots are free, by how fast jobs finish here."""

    def __init__(self, handlers: Iterable[str]) -> None:
        self.slow = set(handlers)  # Each counts as slow unless its last run here was quick.
        self._quick_finishes: deque[datetime] = deque(maxlen=BATCH_SIZE)
        self._quick_this_tick = self._expected = 0

    def observe(self, reports: Sequence[Report]) -> None:
        """Take in the reports of one tick."""
        self._quick_this_tick = self._expected = 0
        for report in reports:
            if report.duration is None:
                continue
            if report.duration >= QUICK_SECONDS:
                self.slow.add(report.claim.name)
            elif report.claim.may_prefetch:
                self.slow.discard(report.claim.name)
                self._quick_finishes.append(report.finished_at)
                self._quick_this_tick += 1

    def expect(self, names: Sequence[str]) -> None:
        self._expected = min(len(names), _BURST) if self.slow.isdisjoint(names) else 0

    def count(self) -> int:
        """How many jobs to prefetch: as many quick ones as have finished within HORIZON."""
        since = clock.now() - HORIZON
        while self._quick_finishes and self._quick_finishes[0] < since:
            self._quick_finishes.popleft()
        # On a slow database a tick outlasts the horizon, so also double what the last one did.
        return min(
            max(len(self._quick_finishes), 2 * self._quick_this_tick, self._expected), BATCH_SIZE
        )

    def burst_after(self, claims: Sequence[Claim]) -> int:
        """How many more to claim at once, when an idle worker has met this many quick jobs."""
        are_quick = all(claim.may_prefetch and claim.name not in self.slow for claim in claims)
        return max(0, _BURST - len(claims)) if are_quick else 0
