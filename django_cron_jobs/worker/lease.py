"""A worker's heartbeat, and what it may conclude from having kept it up."""

import math
import time
from datetime import datetime, timedelta

from django.db import router

from ..db.dialects import dialect_of
from ..engine import workers
from ..models import Worker
from ..util import clock, conf


class Lease:
    last_heartbeat: datetime  # The last that the database took, not the last that was tried.

    def __init__(self, worker: Worker) -> None:
        self.worker = worker
        # These are on the monotonic clock.
        self.valid_until = self._renewed_at = self._renew_at = -math.inf
        self._steady_since = math.inf

    @property
    def was_granted(self) -> bool:
        return self.valid_until > -math.inf

    @property
    def is_valid(self) -> bool:
        return time.monotonic() < self.valid_until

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
        settings = conf.settings()
        clock.synchronize(dialect_of(router.db_for_write(Worker)).read_clock)
        now = clock.now()
        workers.renew_lease(self.worker, now)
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
        self.worker.state, self._renew_at = Worker.State.DRAINING, -math.inf

    def give_up(self) -> None:
        workers.sign_off(self.worker)
