"""Finding the other keys' jobs behind one key's large backlog, while that is being blocked.

Blocking a job is a write, and takes ten times as long as reading it. So once claims have met a
whole batch of jobs with no room, this reads on through the pending jobs, and picks out the first
few of each bucket. Those are blocked at once, and so claims find them through their groups.
"""

from collections import Counter
from datetime import datetime, timedelta

from ...db import pending
from ...db.bulk import BATCH_SIZE, LARGE_AT_A_TIME, Row
from ...db.dialects import dialect_of
from ...db.pending import SELECTION_COLUMNS, Selection
from ...handlers import registry
from ...handlers.payloads import read_json
from ...models import Job
from ...util import clock
from .front import COMMIT_LAG

PAGE_SIZE = 5000
_FIRST_OF_EACH = 100
_REST = timedelta(seconds=0.5)


class LookAhead:
    def __init__(self) -> None:
        self.without_room = 0  # How many unblocked jobs in a row have had no room.
        self.is_at_end, self._read_at = False, clock.EARLIEST
        self._after: tuple[datetime, int | None] = clock.EARLIEST, None
        self._seen: Counter[object] = Counter()

    @property
    def is_on(self) -> bool:
        return self.without_room >= BATCH_SIZE

    @property
    def is_resting(self) -> bool:
        """Whether it has only just seen that the backlog hides nothing more."""
        return self.is_at_end and clock.now() < self._read_at + _REST

    def next_to_block(self, selection: Selection) -> list[int]:
        """Read one more page. Returns the ids of its jobs that are among their bucket's first."""
        jobs, found, large = Job.objects.all(), list[int](), 0
        payload = f"{dialect_of(jobs.db).if_payload_is_small('payload')} AS payload_json"
        page = pending.by_due_time(jobs, (*SELECTION_COLUMNS, payload), self._after, PAGE_SIZE)
        settled_by = clock.now() - COMMIT_LAG  # Stay behind, so as to pass no uncommitted job.
        self.is_at_end, self._read_at = len(page) < PAGE_SIZE, clock.now()
        for job in page:
            if job["run_at"] > settled_by or len(found) == BATCH_SIZE or large == LARGE_AT_A_TIME:
                self.is_at_end = job["run_at"] > settled_by
                break
            self._after = job["run_at"], job["id"]
            if selection.takes(job) and (job["payload_json"] is None or self._is_among_first(job)):
                found.append(job["id"])
                large += job["payload_json"] is None
        return found

    def _is_among_first(self, job: Row) -> bool:
        limit = registry.limit_of(job["name"])
        assert limit, "Only limited jobs are selected."
        key = limit.per and registry.key_of(limit, job["name"], read_json(job["payload_json"]))
        self._seen[kind := (limit.name, key, job["priority"])] += 1
        return self._seen[kind] <= _FIRST_OF_EACH
