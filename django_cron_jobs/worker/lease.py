"""A worker's heartbeat, which renews its lease and reports whether it is stalled."""

import math
import time
from collections.abc import Callable
from contextlib import nullcontext
from datetime import datetime, timedelta

from django import db
from django.db import router

from ..db.dialects import dialect_of
from ..db.transactions import write_transaction
from ..engine import workers
from ..models import Worker
from ..models.worker import Stall
from ..util import clock, conf, logs

logger = logs.get_logger("worker")


class Lease:
    last_heartbeat: datetime  # The last that the database took, not the last that was tried.

    def __init__(self, worker: Worker, on_safe_until: Callable[[float], None]) -> None:
        """`on_safe_until` is told until when no other worker can have rescued our jobs."""
        self.worker, self._on_safe_until = worker, on_safe_until
        self._has_failed = False
        self.round_trip = math.inf  # The least that a statement has taken.
        # These are on the monotonic clock.
        self.valid_until = self._renewed_at = self._renew_at = -math.inf
        self._steady_since = self._safe_until = math.inf

    @property
    def was_granted(self) -> bool:
        return self.valid_until > -math.inf

    @property
    def is_valid(self) -> bool:
        return time.monotonic() < self.valid_until

    @property
    def has_lapsed(self) -> bool:
        """Whether our jobs may have been rescued. Only `confirm` settles that."""
        return time.monotonic() >= self._safe_until

    def confirm(self) -> None:
        """Call it once the jobs that were rescued have been cancelled."""
        self._be_safe_from(self._renewed_at)

    def _be_safe_from(self, instant: float) -> None:
        # A file cannot be cut off, and a job may hold the one lock that the heartbeat waits for.
        if dialect_of(router.db_for_write(Worker)).has_server:
            settings = conf.settings()
            self._safe_until = instant + settings.worker_timeout - settings.heartbeat_interval / 2
            self._on_safe_until(self._safe_until)

    @property
    def seconds_to_renewal(self) -> float:
        return self._renew_at - time.monotonic()

    @property
    def steady_for(self) -> float:
        """For how long the database has been taking this worker's heartbeats without a gap.

        Another worker's silence outside that time may have been an outage, and proves nothing.
        """
        return max(0, self._renewed_at - self._steady_since)

    def renew_if_due(self) -> None:
        began = time.monotonic()
        if began < self._renew_at:
            return
        settings, alias = conf.settings(), router.db_for_write(Worker)
        clock.synchronize(dialect_of(alias).read_clock)
        self.round_trip = min(self.round_trip, time.monotonic() - began)
        now = clock.now()
        try:
            # On PostgreSQL, only a transaction tells a wait for a lock from a silent server.
            with write_transaction(alias) if self._has_failed else nullcontext():
                workers.renew_lease(self.worker, now)
        except db.Error as error:
            self._has_failed = True
            # That lock keeps rescuers out too, and a job that holds it must go on to release it.
            if dialect_of(alias).is_lock_timeout(error):
                self._be_safe_from(began)
            raise
        self._has_failed = False
        if not self.has_lapsed:
            self._be_safe_from(began)
        if self._has_missed_beats():
            self._steady_since = time.monotonic()
        self.last_heartbeat, self._renewed_at = now, began
        self.valid_until = began + settings.worker_timeout
        self._renew_at = began + settings.heartbeat_interval

    def _has_missed_beats(self) -> bool:
        # By the database's clock, so that a leap of that clock counts as an outage too.
        longest_gap = timedelta(seconds=conf.settings().worker_timeout / 2)
        return not self.was_granted or clock.now() - self.last_heartbeat > longest_gap

    def start_draining(self) -> None:
        self.worker.state = Worker.State.DRAINING
        self.renew_soon()

    def renew_soon(self) -> None:
        self._renew_at = -math.inf

    def give_up(self) -> None:
        workers.sign_off(self.worker)


class Stalls:
    """Tells when a worker that is alive has been unable to work for long enough to say so."""

    def __init__(self) -> None:
        self._since: dict[Stall, float] = {}
        self._reported: Stall | None = None

    def update(self, causes: dict[Stall, bool]) -> Stall | None:
        """Note which causes apply now, and return the first that has lasted too long."""
        now, patience = time.monotonic(), conf.settings().worker_timeout / 3
        self._since = {each: self._since.get(each, now) for each, holds in causes.items() if holds}
        stall = next((each for each, since in self._since.items() if now - since > patience), None)
        if stall and stall != self._reported:
            logger.warning("This worker is stalled: %s", stall.label)
        elif self._reported and not stall:
            logger.info("This worker is no longer stalled")
        self._reported = stall
        return stall
