"""Which jobs a worker may claim, and in what order.

Pending jobs are read straight from an index, so that a claim never sorts or walks a backlog. The
jobs of one name in one queue are a lane. When jobs that cannot start here stand at the front, a
claim reads only the fronts of the other lanes, and so that backlog costs it nothing.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

from django.db.models import QuerySet

from ...core.runs import Claim
from ...db import bulk
from ...db.bulk import Row
from ...db.dialects import Dialect, dialect_of

ORDER = ("-priority", "run_at", "id")
INDEX, INDEX_BY_QUEUE, INDEX_BY_LANE = (
    f"cron_jobs_job_{end}" for end in ("order", "claim", "lane")
)

_ORDER_SQL = ", ".join(f"{name[1:]} DESC" if name[0] == "-" else name for name in ORDER)
_PENDING = "FROM django_cron_jobs_job{} WHERE status = 'pending'"
_FRONTS_PER_STATEMENT = 250  # SQLite may allow only 500 terms in a UNION, and 999 parameters.
_PAGE = 40


def place_in_order(job: Claim | Row) -> tuple[int, datetime, int]:
    """ORDER, as a sort key."""
    if isinstance(job, Claim):
        return -job.options.priority, job.run_at, job.job_id
    return -job["priority"], job["run_at"], job["id"]


class Lane(NamedTuple):
    queue: str
    name: str


@dataclass
class Claimable:
    """The pending jobs that somebody may claim. Each argument narrows them, if it is given."""

    names: Collection[str] | None = None
    queues: Sequence[str] = ()
    due_by: datetime | None = None
    ids: Collection[int] = ()
    is_obstructed: bool = False  # At the last look. Remembering it only saves a statement.

    @property
    def prefixes(self) -> Sequence[tuple[str, ...]]:
        return [(queue,) for queue in self.queues] if self.queues else [()]

    def admits(self, lane: Lane) -> bool:
        return self.names is None or lane.name in self.names

    def front(
        self, jobs: QuerySet[Any], columns: Sequence[str], limit: int, *, lock: bool
    ) -> list[Row]:
        """The first of them, in order. `columns` must include the lane's and the order's."""
        if not self.is_obstructed:
            rows = self.fronts_of(jobs, self.prefixes, columns, limit, lock)
            if all(self.admits(Lane(row["queue"], row["name"])) for row in rows):
                return rows
        lanes = list(pending_lanes(jobs, self.queues))
        open_lanes = [lane for lane in lanes if self.admits(lane)]
        self.is_obstructed = len(open_lanes) < len(lanes)
        return self.fronts_of(jobs, open_lanes, columns, limit, lock)

    def fronts_of(
        self,
        jobs: QuerySet[Any],
        prefixes: Sequence[tuple[str, ...]],
        columns: Sequence[str],
        limit: int,
        lock: bool = False,
    ) -> list[Row]:
        rows = []
        for start in range(0, len(prefixes), _FRONTS_PER_STATEMENT):
            some = prefixes[start : start + _FRONTS_PER_STATEMENT]
            rows += bulk.select(jobs, *self.query(dialect_of(jobs.db), some, columns, limit, lock))
        return (
            rows
            if len(prefixes) <= _FRONTS_PER_STATEMENT
            else sorted(rows, key=place_in_order)[:limit]
        )

    def query(
        self,
        dialect: Dialect,
        prefixes: Sequence[tuple[str, ...]],
        columns: Sequence[str],
        limit: int,
        lock: bool,
    ) -> tuple[str, list[str]]:
        """One statement for the first jobs of everything, of some queues, or of some lanes."""
        # A range, unlike =, keeps a column in the order, and so holds the planner to its index.
        index, within, order = [
            (INDEX, "", ""),
            (INDEX_BY_QUEUE, " AND queue >= %s AND queue <= %s", "queue, "),
            (INDEX_BY_LANE, " AND queue = %s AND name >= %s AND name <= %s", "name, "),
        ][len(prefixes[0])]
        hint = "" if self.ids else dialect.force_index.format(index)
        front = f"SELECT {', '.join(columns)} {_PENDING.format(hint)}{within}"
        if self.due_by:
            front += f" AND run_at <= '{dialect.to_column(self.due_by)}'"
        if self.ids:
            front += f" AND id IN ({bulk.id_list(self.ids)})"
        first = f"{_ORDER_SQL} LIMIT {limit:d}"
        front += f" ORDER BY {order}{first}{dialect.skip_locked * lock}"
        parameters = [each for prefix in prefixes for each in (*prefix, *prefix[-1:])]
        if len(prefixes) == 1:
            return front, parameters
        fronts = (f"SELECT * FROM ({front}) AS f{number}" for number in range(len(prefixes)))
        return f"{' UNION ALL '.join(fronts)} ORDER BY {first}", parameters


def pending_lanes(jobs: QuerySet[Any], queues: Sequence[str] = ()) -> Iterator[Lane]:
    """Each lane that has a pending job. A deep one is leapt over, at the cost of a statement."""
    dialect = dialect_of(jobs.db)
    select = f"SELECT queue, name {_PENDING.format(dialect.force_index.format(INDEX_BY_LANE))}"
    in_queue = f"{select} AND queue = %s AND name > %s ORDER BY name LIMIT {_PAGE}"
    beyond = f"{select} AND queue > %s ORDER BY queue, name LIMIT {_PAGE}"
    both = f"SELECT * FROM ({in_queue}) AS a UNION ALL SELECT * FROM ({beyond}) AS b"
    after: Lane | None = Lane("", "")
    while after:
        page = dialect.execute(f"{both} ORDER BY 1, 2 LIMIT {_PAGE}", [*after, after.queue])
        lanes = map(Lane._make, dict.fromkeys(page))
        yield from (lane for lane in lanes if not queues or lane.queue in queues)
        after = Lane(*page[-1]) if len(page) == _PAGE else None
