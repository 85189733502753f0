"""Finding the first pending jobs that a worker may start.

Usually these are simply the front of the queue, and one statement reads and locks them. But the
front may be obstructed by jobs that are paused, blocked or unknown here. Then the jobs that we want
are first read into a shortlist, and locked by id.

Such a read can be slow: among very many queues, or when an old snapshot keeps the database from
clearing finished jobs out of its indexes. A slow read fills a long shortlist, which then serves
many claims. Those only add the jobs that have just become due, and those are cheap to find.
"""

import math
import time
from collections import deque
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import NamedTuple

from ...db import bulk, pending
from ...db.bulk import BATCH_SIZE, Row
from ...db.dialects import dialect_of
from ...db.pending import END, SELECTION_COLUMNS, PausedQueues, Place, Selection, place_in_order
from ...handlers import registry
from ...models import Job
from ...models.job import jobs_db
from ...util import clock

COMMIT_LAG = timedelta(seconds=1)  # Most jobs are committed within this long of their due time.
_SPARE = 40  # Jobs that are read beyond those wanted, in case some are held or taken.
_ARRIVALS_EVERY = timedelta(seconds=0.1)  # While the shortlist has enough jobs without them.
_SECONDS_PER_READ, _SECONDS_PER_ROW = 0.002, 20e-6  # More than this means a slow read.
_REST_PER_READ, _LONGEST_REST = 20, 5


@dataclass
class Shortlist:
    """Jobs in claim order, of which none is missing up to `until`. Some may have been taken."""

    jobs: list[Row] = field(default_factory=list)
    until: Place = END

    def add(self, arrivals: Iterable[Row]) -> None:
        new = {job["id"]: job for job in arrivals if place_in_order(job) <= self.until}
        if new:
            self.discard(new)
            self.jobs = sorted([*self.jobs, *new.values()], key=place_in_order)

    def discard(self, ids: Collection[int]) -> None:
        self.jobs = [job for job in self.jobs if job["id"] not in ids]

    def first(self, wanted: int) -> "Shortlist":
        is_cut = len(self.jobs) >= wanted
        until = place_in_order(self.jobs[wanted - 1]) if is_cut else self.until
        return Shortlist(self.jobs[:wanted], until)


class Selections(NamedTuple):
    unlimited: Selection
    limited: Selection


class ReadTimes:
    """Judges for how long a shortlist must serve, for reading to take a small share of the time."""

    def __init__(self) -> None:
        self.round_trip = math.inf  # No read counts as slow until a worker sets this.
        self.rest_until = 0.0
        self._excess: deque[float] = deque([0], maxlen=3)  # One slow read may be chance.

    @property
    def are_slow(self) -> bool:
        return min(self._excess) > 0

    def add(self, began: float, rows: int) -> None:
        took = time.monotonic() - began
        usual = 3 * self.round_trip + _SECONDS_PER_READ + rows * _SECONDS_PER_ROW
        self._excess.append(took - usual)
        self.rest_until = began + min(_REST_PER_READ * took, _LONGEST_REST) * self.are_slow


class Front:
    """A worker keeps one for its whole life, because it remembers what earlier claims found."""

    def __init__(self, names: Collection[str], queues: Sequence[str]) -> None:
        self.is_obstructed = False
        self.read_times = ReadTimes()
        self.unlimited, self.limited = Shortlist(), Shortlist()
        self._names, self._queues = names, queues
        self._read_at, self._skipped_arrivals = clock.EARLIEST, False
        self._missed = 0  # How many shortlisted jobs the last claim could not lock.
        self.selections = self._select(PausedQueues(), None)

    @property
    def is_plain(self) -> bool:
        """Whether the next claim will try the one statement."""
        return not (self.is_obstructed or self.read_times.are_slow)

    @property
    def may_have_more(self) -> bool:
        """Whether there may be unlimited jobs that the shortlist lacks."""
        return self.unlimited.until < END or self._skipped_arrivals

    def read_plainly(
        self, columns: Sequence[str], wanted: int, due_by: datetime | None, *, lock: bool
    ) -> list[Row] | None:
        """The front of the queue, or None unless we may start all of it, regardless of limits."""
        if not self.is_plain:
            return None
        jobs, began = Job.objects.all(), time.monotonic()
        columns = (*columns, f"{pending.any_pause_sql(dialect_of(jobs.db))} AS has_pauses")
        scopes = pending.scopes_of(self._queues)
        found = pending.front(jobs, scopes, columns, wanted, lock=lock, due_by=due_by)
        self.read_times.add(began, len(found))
        self._read_at, names = clock.EARLIEST, {row["name"] for row in found}
        is_ours = all(name in self._names and not registry.limit_of(name) for name in names)
        return found if is_ours and not (found and found[0]["has_pauses"]) else None

    def update(self, wanted: int, wanted_limited: int, due_by: datetime | None) -> None:
        """Bring both shortlists up to date, with at least this many jobs if there are as many."""
        before, now = self.selections, clock.now()
        self.selections = self._select(PausedQueues.read(dialect_of(jobs_db())), due_by)
        may_rest = before == self.selections and time.monotonic() < self.read_times.rest_until
        # `runjobs --once` exits on finding nothing, so that answer has to be certain.
        if due_by and not (self.unlimited.jobs or self.limited.jobs):
            may_rest = False
        is_stocked = len(self.unlimited.jobs) >= wanted and now - self._read_at < _ARRIVALS_EVERY
        self._skipped_arrivals = may_rest and is_stocked
        if not (
            may_rest
            and (is_stocked or self._add_arrivals(now))
            and self._suffices(wanted, wanted_limited)
        ):
            self._read_afresh(wanted, wanted_limited)
            self._read_at = now

    def lock_unlimited(self, columns: Sequence[str], wanted: int) -> list[Row]:
        """Lock and read the first jobs of that shortlist. Those that others have are dropped."""
        columns, found = (*columns, "status", "bucket"), list[Row]()
        self._missed = 0
        while len(found) < wanted:
            # Ask for more after a miss, so that passing over another's claim takes few statements.
            following = self.unlimited.jobs[len(found) : wanted + self._missed]
            if not (ids := {job["id"] for job in following}):
                break
            locked = bulk.lock_by_id(Job.objects.all(), ids, columns)
            ours = [
                r for r in locked if r["status"] == "pending" and self.selections.unlimited.takes(r)
            ]
            self.unlimited.discard(ids - {row["id"] for row in ours})
            found += ours
            self._missed += len(ids) - len(ours)
        return sorted(found, key=place_in_order)[:wanted]

    def _select(self, paused: PausedQueues, due_by: datetime | None) -> Selections:
        limited = frozenset(filter(registry.limit_of, self._names))
        return Selections(
            Selection(frozenset(self._names) - limited, self._queues, paused, due_by),
            Selection(limited, self._queues, paused, due_by, is_limited=True),
        )

    def _add_arrivals(self, now: datetime) -> bool:
        """Returns False if there are too many."""
        if self._read_at == clock.EARLIEST:
            return False
        since, self._read_at = (self._read_at - COMMIT_LAG, None), now
        arrivals = pending.by_due_time(Job.objects.all(), SELECTION_COLUMNS, since, BATCH_SIZE)
        self.unlimited.add(filter(self.selections.unlimited.takes, arrivals))
        self.limited.add(filter(self.selections.limited.takes, arrivals))
        return len(arrivals) < BATCH_SIZE

    def _suffices(self, wanted: int, wanted_limited: int) -> bool:
        unlimited, limited = self.unlimited.first(wanted), self.limited
        return (len(unlimited.jobs) == wanted or unlimited.until == END) and (
            len(limited.jobs) >= wanted_limited or limited.until >= unlimited.until
        )

    def _read_afresh(self, wanted: int, wanted_limited: int) -> None:
        jobs, began, due_by = Job.objects.all(), time.monotonic(), self.selections.unlimited.due_by
        depth = max(wanted, wanted_limited) + _SPARE + self._missed
        depth += BATCH_SIZE * self.read_times.are_slow

        def shortlist(read: list[Row], selection: Selection) -> Shortlist:
            until = place_in_order(read[-1]) if len(read) == depth else END
            return Shortlist(list(filter(selection.takes, read)), until if selection else END)

        scopes = pending.scopes_of(self._queues)
        front = pending.front(jobs, scopes, SELECTION_COLUMNS, depth, due_by=due_by)
        self.unlimited, self.limited = (shortlist(front, each) for each in self.selections)
        has_pauses = bool(self.selections.unlimited.paused)
        self.is_obstructed = has_pauses or len(self.unlimited.jobs) < len(front)
        if not self._suffices(wanted, wanted_limited):
            further = pending.first_selected(jobs, self.selections, depth)
            self.unlimited, self.limited = map(shortlist, further, self.selections)
        self.read_times.add(began, len(front))
