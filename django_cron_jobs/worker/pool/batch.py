"""Giving a child several quick jobs at once, since waking a process costs more than such a job.

The jobs after the first are its followers. The child announces each one before starting it, and
starts it only if the batch's deadline has not passed after that. So whatever the supervisor has not
heard of by the deadline will never start there, and can go to another child. That keeps a job that
turns out slow, or a crash, from holding up the rest or making them run twice.
"""

import math
import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence

from ...handlers.attempts import Claim, Report
from .backlog import Waiting

GiveBack = Callable[[Iterable[Waiting]], None]

BATCH_SECONDS = 0.02
_MOST_FOLLOWERS = 63
_SHARE_TO_FILL = 0.25  # Of BATCH_SECONDS. The rest allows for a busy processor.


class Followers:
    """Those of one child that it has not announced yet."""

    def __init__(self, give_back: GiveBack) -> None:
        self.room = 0  # How many the next batch may have.
        self._waiting, self._deadline, self._give_back = deque[Waiting](), math.inf, give_back

    def __bool__(self) -> bool:
        return bool(self._waiting)

    @staticmethod
    def deadline_for(batch: Sequence[Waiting]) -> float:
        return min(time.monotonic() + BATCH_SECONDS, *(each.start_by for each in batch))

    @property
    def deadline(self) -> float:
        return self._deadline if self._waiting else math.inf

    def hold(self, jobs: Iterable[Waiting], deadline: float) -> None:
        self._waiting, self._deadline = deque(jobs), deadline

    def next(self) -> Claim:
        return self._waiting.popleft().claim

    def take_back(self) -> None:
        self._give_back(self._waiting)
        self._waiting.clear()

    def learn_from(self, report: Report, *, had_secrets: bool) -> None:
        """Jobs that print or have secrets go alone, because the child must wait for us on each."""
        if took := report.duration:
            fitting = int(BATCH_SECONDS * _SHARE_TO_FILL / took)
            self.room = 0 if report.output or had_secrets else min(fitting, _MOST_FOLLOWERS)
