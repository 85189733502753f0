"""Whether a worker that is alive has been unable to work for long enough to say so."""

import time

from ..models.worker import Stall
from ..util import conf, logs

logger = logs.get_logger("worker")


class Stalls:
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
