import math
from bisect import insort
from collections.abc import Callable, Iterable
from datetime import datetime

from ...handlers.attempts import Claim


class Backlog(list[tuple[Claim, float]]):
    """Claimed jobs that have no child yet, each with the monotonic time by which it must start.

    In claim order, so that an urgent job passes those that were claimed before it.
    """

    deadline = math.inf  # No job here is overdue before this.

    def add(self, claims: Iterable[Claim], start_by: float) -> None:
        for claim in claims:
            insort(self, (claim, start_by), key=_place_in_order)
            self.deadline = min(self.deadline, start_by)

    @property
    def first(self) -> Claim:
        return self[0][0]

    def take(self) -> Claim:
        return self.pop(0)[0]

    def remove_due_by(self, now: float) -> list[Claim]:
        return self.remove_if(lambda _, start_by: start_by <= now) if now >= self.deadline else []

    def remove_if(self, is_chosen: Callable[[Claim, float], bool]) -> list[Claim]:
        removed = [claim for claim, start_by in self if is_chosen(claim, start_by)]
        self[:] = [entry for entry in self if not is_chosen(*entry)]
        self.deadline = min((start_by for _, start_by in self), default=math.inf)
        return removed


def _place_in_order(entry: tuple[Claim, float]) -> tuple[int, datetime, int]:
    claim = entry[0]
    return -claim.options.priority, claim.run_at, claim.job_id
