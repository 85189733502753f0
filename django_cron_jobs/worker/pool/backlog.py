"""The jobs that a worker has claimed and not yet given to a child."""

import heapq
import math
from collections.abc import Callable, Collection, Iterable
from datetime import datetime
from typing import NamedTuple

from ...core.runs import Claim
from ...models.transitions.claiming import place_in_order


class _Entry(NamedTuple):
    order: tuple[int, datetime, int]
    start_by: float
    claim: Claim


class Backlog:
    """In claim order, so that an urgent job passes those that were claimed before it."""

    def __init__(self) -> None:
        self.deadline = math.inf  # No job here is overdue before this, on the monotonic clock.
        self._heap: list[_Entry] = []

    def __len__(self) -> int:
        return len(self._heap)

    @property
    def first(self) -> Claim:
        return self._heap[0].claim

    def add(self, claims: Iterable[Claim], start_by: float) -> None:
        for claim in claims:
            heapq.heappush(self._heap, _Entry(place_in_order(claim), start_by, claim))
            self.deadline = min(self.deadline, start_by)

    def remove_first(self) -> None:
        heapq.heappop(self._heap)

    def remove(self, keys: Collection[tuple[int, str]]) -> list[Claim]:
        return self._remove(lambda entry: entry.claim.key in keys)

    def remove_overdue(self, now: float) -> list[Claim]:
        return self._remove(lambda entry: entry.start_by <= now) if now >= self.deadline else []

    def remove_all(self) -> list[Claim]:
        return self._remove(lambda entry: True)

    def _remove(self, chosen: Callable[[_Entry], bool]) -> list[Claim]:
        removed = [entry.claim for entry in self._heap if chosen(entry)]
        self._heap = sorted(entry for entry in self._heap if not chosen(entry))
        self.deadline = min((entry.start_by for entry in self._heap), default=math.inf)
        return removed
