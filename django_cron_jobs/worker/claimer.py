"""Claiming jobs for free slots, and checking that the claims still stand."""

import math
import time
from collections.abc import Callable, Sequence
from datetime import datetime
from functools import partial

from django import db

from ..core import background, clock, conf
from ..core.runs import Claim, Report
from ..core.states import Outcome
from ..db.dialects import dialect_of
from ..maintenance import rescue
from ..models import Job
from ..models.pause import PausedQueues
from ..models.transitions.claim_rows import BUDGET
from ..models.transitions.claimable import Claimable
from ..models.transitions.limiting import Outlook
from .completer import Completer
from .lease import Lease
from .pool.dispatcher import Dispatcher
from .prefetch import Prefetch

_MOST_EXPECTED = 16
_HEAD_START = 0.001  # For a job to reach its child, before this thread wants the GIL again.


class Claimer:
    def __init__(self, lease: Lease, pool: Dispatcher, completer: Completer) -> None:
        self.was_notified = False  # The database has told us of a new job.
        self._outlook = Outlook()
        self._knows_of_more = False  # The last claim got all that it asked for.
        self._lease, self._pool, self._completer = lease, pool, completer
        self._name = lease.worker.name
        self._claimable = Claimable(set(lease.worker.handlers), lease.worker.queues)
        self._prefetch = Prefetch(lease.worker.handlers)
        self._audited_at = -math.inf

    @property
    def is_unsettled(self) -> bool:
        return self._outlook.is_unsettled

    def seconds_to_next_look(self) -> float:
        """If this tick's claims have left a slot free for a reason that ends by itself."""
        instant = self._outlook.look_again_at
        return (instant - clock.now()).total_seconds() if instant else math.inf

    def observe(self, reports: Sequence[Report]) -> None:
        self._prefetch.observe(reports)
        self._outlook.is_unsettled, self._outlook.look_again_at = False, None
        if any(report.outcome != Outcome.COMPLETED for report in reports):
            self._knows_of_more = False  # Once it is recorded, that job may be first in line again.

    def refill(self) -> None:
        """Fill free slots before results are written, if we know of jobs without polling."""
        was_notified, self.was_notified = self.was_notified, False
        # Without this, a drain takes about a tenth longer. Not on SQLite, where
        # a handler's transaction could fail on meeting our write of its slot's last result.
        if self._knows_of_more and dialect_of(Job.objects.all().db).has_server:
            self.fill()
        elif was_notified and self.fill(at_once=True):
            time.sleep(_HEAD_START)

    def fill(self, due_by: datetime | None = None, *, at_once: bool = False) -> int | None:
        """Claim what there is room for. Returns how many, or None if there was no slot to fill."""
        free, ahead = self._pool.capacity - self._pool.load, self._prefetch.ahead()
        if not ahead:  # A slot that was freed during this tick waits until its report is seen.
            free -= self._pool.uncollected
        slots, room = max(0, free), free + ahead
        if (
            room <= 0
            or not self._lease.is_valid
            or self._completer.is_stuck
            or background.is_behind()
        ):
            return None
        name, among = self._name, self._claimable
        among.due_by = due_by
        slow, outlook = self._prefetch.slow, self._outlook
        claim = partial(Job.objects.claim, name, among=among, slow=slow, outlook=outlook)
        if at_once and slots and not among.is_obstructed:
            # Without this, commit to handler takes about a quarter longer.
            room, claims = slots, self._run(partial(Job.objects.claim_at_once, name, slots, among))
        else:
            claims = self._run(partial(claim, slots, ahead=room - slots))
        is_heavy = sum(len(claim.payload_json) for claim in claims) > BUDGET
        if is_heavy and len(claims) < slots:
            outlook.look_again(clock.now())
        self._knows_of_more = is_heavy or len(claims) == room
        if slots and len(claims) == room and (burst := self._prefetch.burst_after(claims)):
            self._knows_of_more = len(self._run(partial(claim, 0, ahead=burst))) == burst
        if self._knows_of_more and (missing := self._pool.size - self._pool.capacity):
            self._pool.expect(len(Job.objects.front(among, min(missing, _MOST_EXPECTED))))
        return len(claims) if slots else None

    def _run(self, claim_jobs: Callable[[], list[Claim]]) -> list[Claim]:
        try:
            claims = claim_jobs()
        except db.Error:
            self._audited_at = -math.inf  # It may have been committed all the same.
            raise
        self._completer.held.update(claim.key for claim in claims)
        self._pool.submit(claims, self._lease.valid_until)
        return claims

    def recall_paused(self) -> None:
        """Give back what was claimed ahead from queues that have been paused since."""
        if self._pool.load > len(self._pool.running):
            paused = PausedQueues.read(dialect_of(Job.objects.all().db))
            self._pool.recall(lambda claim: paused.covers(claim.options.queue))

    def audit(self) -> None:
        """Compare the jobs that we hold with those that the database says we hold."""
        settings, held = conf.settings(), self._completer.held
        interval = settings.poll_interval if held else settings.heartbeat_interval
        if time.monotonic() - self._audited_at < interval:
            return
        ours = Job.objects.held_by(self._name)
        columns = ours.values_list("id", "token", "cancel_requested", "started_at", named=True)
        rows = {(row.id, row.token): row for row in columns}

        if rescued := held - rows.keys():
            self._pool.cancel(rescued, "its claim has passed to another worker")
        if cancelled := {key for key, row in rows.items() if row.cancel_requested}:
            self._pool.cancel(cancelled, "cancelled while it was running")
        if rows.keys() - held:
            self.hand_back_strays()
        running = self._pool.running
        if unmarked := [key for key, row in rows.items() if key in running and not row.started_at]:
            Job.objects.mark_started({key[0]: running[key] for key in unmarked})
        self._audited_at = time.monotonic()

    def hand_back_strays(self) -> None:
        """Give up the claims that we won without hearing so, since a commit's answer was lost."""
        ours = rescue.standing_claims(Job.objects.held_by(self._name))
        strays = [claim for claim, _ in ours if claim.key not in self._completer.held]
        Job.objects.finish([Report(claim, clock.now()) for claim in strays])
