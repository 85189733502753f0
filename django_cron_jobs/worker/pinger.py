"""Telling an outside monitor that all is well, so that it notices when no worker is left."""

import math
import threading
import time
from urllib.request import Request, urlopen

from ..monitoring import health
from ..monitoring.checks import Health
from ..util import conf, logs
from .lease import Lease
from .pool.dispatcher import Dispatcher

logger = logs.get_logger("worker")

_INTERVAL, _TIMEOUT = 60, 10


class Pinger:
    def __init__(self, lease: Lease, pool: Dispatcher) -> None:
        self._lease, self._pool = lease, pool
        self._due_at = -math.inf if conf.settings().ping_url else math.inf
        self._thread: threading.Thread | None = None

    @property
    def has_yet_to_check(self) -> bool:
        return self._due_at == -math.inf

    def ping(self) -> None:
        now, settings = time.monotonic(), conf.settings()
        if now < self._due_at or not (self._lease.is_valid and self._pool.capacity):
            return
        self._due_at = now + settings.heartbeat_interval
        if health.status() != Health.DOWN:
            self._due_at = now + _INTERVAL
            self._thread = threading.Thread(
                target=_get, args=[settings.ping_url], name="cron-jobs-ping", daemon=True
            )
            self._thread.start()

    def wait(self, seconds: float) -> None:
        if self._thread:
            self._thread.join(max(seconds, 0))


def _get(url: str) -> None:
    try:
        urlopen(Request(url, headers={"User-Agent": "django-cron-jobs"}), timeout=_TIMEOUT).close()
    except Exception as error:  # Its message may quote the URL, which is a secret.
        cause = getattr(error, "code", None) or type(getattr(error, "reason", error)).__name__
        logger.warning("The monitor at PING_URL could not be told: %s", cause)
