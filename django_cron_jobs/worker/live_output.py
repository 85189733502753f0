"""Writing down what running jobs have printed so far, and how far they have come."""

import math
import time
from contextlib import suppress

from django import db

from ..engine.jobs.save import save_live_output
from ..handlers.attempts import ClaimKey, LiveOutput
from .pool.dispatcher import Dispatcher

_INTERVAL = 1


class LiveOutputWriter:
    """Writes at most once a second, for all of a worker's jobs together."""

    def __init__(self, pool: Dispatcher) -> None:
        self._pool = pool
        self._due_at = 0.0
        self._unwritten: dict[ClaimKey, LiveOutput] = {}

    @property
    def seconds_to_next(self) -> float:
        return self._due_at - time.monotonic() if self._pool.load else math.inf

    def write(self) -> None:
        if time.monotonic() >= self._due_at:
            self._due_at = time.monotonic() + _INTERVAL
            running, latest = self._pool.running, self._unwritten | self._pool.take_live_output()
            self._unwritten = {key: each for key, each in latest.items() if key in running}
            # Losing this write is harmless, and the next step reports a database that is down.
            with suppress(db.Error):
                for key in save_live_output(dict(self._unwritten)):
                    del self._unwritten[key]
