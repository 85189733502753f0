"""Writing down what running jobs have printed so far, and how far they have come."""

import math
import time
from contextlib import suppress

from django import db

from ..core.runs import News
from ..models import Job
from .pool.dispatcher import Dispatcher

_INTERVAL = 1


class Publisher:
    """One write a second at most, for all of a worker's jobs, and none for a quick job."""

    def __init__(self, pool: Dispatcher) -> None:
        self._pool = pool
        self._due_at = 0.0
        self._unwritten: dict[tuple[int, str], News] = {}

    @property
    def seconds_to_next(self) -> float:
        return self._due_at - time.monotonic() if self._pool.load else math.inf

    def publish(self) -> None:
        if time.monotonic() >= self._due_at:
            self._due_at = time.monotonic() + _INTERVAL
            running, news = self._pool.running, self._unwritten | self._pool.take_news()
            self._unwritten = {key: each for key, each in news.items() if key in running}
            # It is only a preview. If the database cannot be used, the next step says so.
            with suppress(db.Error):
                for key in Job.objects.publish(dict(self._unwritten)):
                    del self._unwritten[key]
