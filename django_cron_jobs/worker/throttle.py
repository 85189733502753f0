"""Running fewer jobs at once while the database is short of connections."""

import math
import time
from contextlib import suppress
from datetime import timedelta

from django import db

from ..db.dialects import dialect_of
from ..models.job import jobs_db
from ..util import clock, conf, logs
from .lease import Lease
from .pool.dispatcher import Dispatcher
from .pool.slot import Slot

logger = logs.get_logger("worker")

_INTERVAL_WHILE_SHORT = 0.1
_TIME_TO_CONNECT = timedelta(seconds=0.3)  # Most jobs that use the database have done so by then.
_PATIENCE = 2  # Seconds of a shortage before it is reported, and of calm before it is over.


class Throttle:
    """Sets the size of the pool, from what the server has to spare and from its refusals."""

    def __init__(self, lease: Lease, pool: Dispatcher) -> None:
        self._lease, self._worker, self._pool = lease, lease.worker, pool
        self._by_count = self._after_refusal = math.inf  # How many children may be connected.
        self._counted_at = self._refused_at = self._full_at = -math.inf
        self._full_since = math.inf

    @property
    def seconds_to_next(self) -> float:
        return _INTERVAL_WHILE_SHORT if self._is_short and self._pool.load else math.inf

    @property
    def _is_short(self) -> bool:
        return self._pool.size < self._worker.concurrency

    def adjust(self, fleet_size: int) -> None:
        now, slots = time.monotonic(), self._pool.slots
        connected = sum(slot.is_connected for slot in slots)
        refused_at = max(filter(None, (slot.refused_at for slot in slots)), default=-math.inf)
        if refused_at > self._refused_at:
            self._refused_at, self._after_refusal = refused_at, connected
        interval = _INTERVAL_WHILE_SHORT if self._is_short else conf.settings().heartbeat_interval
        if now - self._counted_at >= interval and (self._pool.load or self._counted_at < 0):
            self._counted_at, self._by_count = now, _allowance(connected, fleet_size)
        # After a refusal, try one more each second. The count cannot see a pooler's limit.
        recovered = self._after_refusal + max(0, now - self._refused_at - _PATIENCE)
        allowed = max(1, min(self._by_count, recovered)) + sum(map(self._needs_none, slots))
        if (size := int(min(allowed, self._worker.concurrency))) != self._pool.size:
            self._pool.resize(size)
        self._report(now)

    def _needs_none(self, slot: Slot) -> bool:
        claim, started_at = slot.claim, slot.started_at
        if not (claim and started_at) or slot.is_connected or slot.refused_at:
            return False
        if (connects := self._pool.connects(claim.name)) is not None:
            return not connects
        # Take no chance with a job that may run only once.
        return claim.options.max_attempts > 1 and clock.now() - started_at > _TIME_TO_CONNECT

    def _report(self, now: float) -> None:
        worker, size = self._worker, self._pool.size
        if self._is_short and self._pool.load >= size:
            self._full_at, self._full_since = now, min(now, self._full_since)
        elif now - self._full_at > _PATIENCE:
            self._full_since = math.inf
        is_throttled = self._full_at - self._full_since >= _PATIENCE
        if is_throttled and not worker.throttled_to:
            message = "The database is short of connections, so %s jobs run at once, not %s"
            logger.warning(message, size, worker.concurrency)
            self._lease.renew_soon()
        elif worker.throttled_to and not is_throttled:
            logger.info("The lack of connections no longer holds jobs back")
            self._lease.renew_soon()
        worker.throttled_to = size if is_throttled else None


def _allowance(connected: int, fleet_size: int) -> float:
    """How many of our children may be connected, if the site is to keep some room."""
    allowed = math.inf
    with suppress(db.ProgrammingError, db.NotSupportedError):  # A look-alike server may not tell.
        for most, used in dialect_of(jobs_db()).count_connections():
            free = max(0, most - used)
            for_the_site = min(max(most // 10, 5), (free + connected) // 2)
            allowed = min(allowed, connected + math.ceil((free - for_the_site) / fleet_size))
    return allowed
