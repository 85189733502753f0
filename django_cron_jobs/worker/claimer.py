"""The jobs that this worker holds, from their claim until their report is written."""

import math
import time
from collections.abc import Callable
from datetime import datetime
from functools import partial

from django import db

from ..core import clock, conf
from ..core.runs import Claim, Report
from ..core.states import Outcome
from ..maintenance import rescue
from ..models import Job
from ..models.transitions.claiming import Claimable
from .completer import Completer
from .lease import Lease
from .pool.handle import Pool
from .prefetch import Prefetch

# A job that has found no slot by then goes back, so that another worker can take it.
_LONGEST_WAIT_FOR_A_SLOT = 0.5
# How long the rest of a tick may wait for jobs to reach their children: a few, or a burst.
_HEAD_START = 0.002
_BURST_HEAD_START = 0.02


class Claimer:
    def __init__(self, lease: Lease, pool: Pool) -> None:
        self.knows_of_more = False  # The last claim got all it asked for, so more may be pending.
        self._lease, self._pool, self._worker = lease, pool, lease.worker
        self._held: set[tuple[int, str]] = set()
        self.completer = Completer(self._worker.name)
        self._prefetch = Prefetch(self._worker.handlers)
        self._claimable = Claimable(list(self._worker.handlers), self._worker.queues)
        self._audited_at = -math.inf

    def __len__(self) -> int:
        return len(self._held)

    def take(self, due_by: datetime | None = None, *, at_once: bool = False) -> int | None:
        """Claim what there is room for. Returns how many, or None if there was no slot to fill."""
        free = self._pool.capacity - self._pool.load
        slots, room = max(0, free), free + self._prefetch.ahead()
        if room <= 0 or not self._may_claim:
            return None
        name, among = self._worker.name, self._claimable._replace(due_by=due_by)
        claim = partial(Job.objects.claim, name, among=among, slow=self._prefetch.slow)
        if at_once and slots:
            room, claims = slots, self._run(lambda: Job.objects.claim_at_once(name, slots, among))
        else:
            claims = self._run(lambda: claim(slots, ahead=room - slots))
        self.knows_of_more = len(claims) == room
        burst = self._prefetch.burst_after(claims) if slots and self.knows_of_more else 0
        if burst:
            self.knows_of_more = len(self._run(lambda: claim(0, ahead=burst))) == burst
        if slots and claims:
            self._pool.give_way(_BURST_HEAD_START if burst else _HEAD_START)
        return len(claims) if slots else None

    @property
    def _may_claim(self) -> bool:
        return self._lease.is_valid and not self.completer.is_stuck

    def _run(self, claim_jobs: Callable[[], list[Claim]]) -> list[Claim]:
        try:
            claims = claim_jobs()
        except db.Error:
            self._audited_at = -math.inf  # It may have been committed all the same.
            raise
        self._held.update(claim.key for claim in claims)
        # Past the lease, somebody else may have been given the same jobs.
        start_by = min(time.monotonic() + _LONGEST_WAIT_FOR_A_SLOT, self._lease.valid_until)
        self._pool.submit(claims, start_by)
        return claims

    def collect(self) -> None:
        reports = self._pool.collect()
        self._prefetch.observe(reports)
        self.completer.add(reports)
        if any(report.outcome != Outcome.COMPLETED for report in reports):
            self.knows_of_more = False  # Once it is recorded, that job may be first in line again.

    def record(self) -> None:
        """Write the collected reports. If that fails, they are kept for the next call."""
        self._held -= {report.claim.key for report in self.completer.send()}

    def audit(self) -> None:
        """Compare the jobs that we hold with those that the database says we hold."""
        settings = conf.settings()
        interval = settings.poll_interval if self._held else settings.heartbeat_interval
        if time.monotonic() - self._audited_at < interval:
            return
        ours = Job.objects.held_by(self._worker.name)
        columns = ours.values_list("id", "token", "cancel_requested", "started_at", named=True)
        rows = {(row.id, row.token): row for row in columns}

        if rescued := self._held - rows.keys():
            self._pool.cancel(rescued, "its claim has passed to another worker")
        if cancelled := {key for key, row in rows.items() if row.cancel_requested}:
            self._pool.cancel(cancelled, "cancelled while it was running")
        if rows.keys() - self._held:
            self.hand_back_strays()
        running = self._pool.running
        if unmarked := [key for key, row in rows.items() if key in running and not row.started_at]:
            Job.objects.mark_started({key[0]: running[key] for key in unmarked})
        self._audited_at = time.monotonic()

    def hand_back_strays(self) -> None:
        """Give up the claims that we won without hearing so, since a commit's answer was lost."""
        ours = rescue.standing_claims(Job.objects.held_by(self._worker.name))
        strays = [claim for claim, _ in ours if claim.key not in self._held]
        Job.objects.finish([Report(claim, clock.now()) for claim in strays])
