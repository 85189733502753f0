"""The jobs that a worker has claimed, and has yet to give to a child."""

import math
from bisect import insort
from collections.abc import Callable, Iterable
from datetime import datetime
from itertools import takewhile
from typing import NamedTuple

from ...handlers.attempts import Claim

# Characters of payload. With more, sending a batch would use up its time, and be repeated.
_LARGEST_FOLLOWER = 8192


class Waiting(NamedTuple):
    claim: Claim
    start_by: float  # On the monotonic clock. After this the job is handed back.


class Backlog(list[Waiting]):
    """Sorted by priority first, so that an urgent job overtakes earlier claims."""

    deadline = math.inf  # No job in the list is overdue before this time.

    def add(self, jobs: Iterable[Waiting]) -> None:
        for job in jobs:
            if self and _claim_order(job) < _claim_order(self[-1]):
                insort(self, job, key=_claim_order)
            else:
                self.append(job)
            self.deadline = min(self.deadline, job.start_by)

    def next_batch(self, most_followers: int) -> list[Waiting]:
        """The first job, and those after it that one child could run without asking again."""
        if self[0].claim.options.fresh_process:
            return self[:1]
        return [self[0], *takewhile(_may_follow, self[1 : 1 + most_followers])]

    def remove_due_by(self, now: float) -> list[Claim]:
        return self.remove_if(lambda job: job.start_by <= now) if now >= self.deadline else []

    def remove_if(self, is_chosen: Callable[[Waiting], bool]) -> list[Claim]:
        removed = [job.claim for job in self if is_chosen(job)]
        self[:] = [job for job in self if not is_chosen(job)]
        self.deadline = min((job.start_by for job in self), default=math.inf)
        return removed


def _claim_order(job: Waiting) -> tuple[int, datetime, int]:
    claim = job.claim
    return -claim.options.priority, claim.run_at, claim.job_id


def _may_follow(job: Waiting) -> bool:
    claim = job.claim
    is_small = len(claim.payload_json) <= _LARGEST_FOLLOWER
    return is_small and claim.may_prefetch and not (claim.options.fresh_process or claim.expires_at)
