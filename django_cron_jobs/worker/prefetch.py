"""How many jobs to claim before slots are free, judged by how fast jobs really finish here.

Without prefetching a drain takes many times as long, as docs/performance.md shows.
"""

from collections import deque
from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta

from ..db.bulk import BATCH_SIZE
from ..handlers.attempts import Claim, Report
from ..util import clock

QUICK_SECONDS = 0.02
HORIZON = timedelta(seconds=0.2)
_BURST = 32


class Prefetch:
    def __init__(self, handlers: Iterable[str]) -> None:
        self.slow = set(handlers)  # Each counts as slow unless its last run here was quick.
        self._quick_finishes: deque[datetime] = deque(maxlen=BATCH_SIZE)
        self._quick_this_tick = 0

    def observe(self, reports: Sequence[Report]) -> None:
        """Take in the reports of one tick."""
        self._quick_this_tick = 0
        for report in reports:
            if report.duration is None:
                continue
            if report.duration >= QUICK_SECONDS:
                self.slow.add(report.claim.name)
            elif report.claim.may_prefetch:
                self.slow.discard(report.claim.name)
                self._quick_finishes.append(report.finished_at)
                self._quick_this_tick += 1

    def count(self) -> int:
        """How many jobs to prefetch: as many quick ones as have finished within HORIZON."""
        since = clock.now() - HORIZON
        while self._quick_finishes and self._quick_finishes[0] < since:
            self._quick_finishes.popleft()
        # On a slow database a tick outlasts the horizon, so also double what the last one did.
        return min(max(len(self._quick_finishes), 2 * self._quick_this_tick), BATCH_SIZE)

    def burst_after(self, claims: Sequence[Claim]) -> int:
        """How many more to claim at once, when an idle worker has met this many quick jobs."""
        are_quick = all(claim.may_prefetch and claim.name not in self.slow for claim in claims)
        return max(0, _BURST - len(claims)) if are_quick else 0
