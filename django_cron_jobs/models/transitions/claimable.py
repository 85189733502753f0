"""Which jobs a worker may claim, and in what order.

Pending jobs are read straight from an index, so that a claim never sorts or walks a backlog. The
jobs of one name in one queue are a lane. When jobs that cannot start stand at the front, for lack
of a handler here, for a pause or for a limit, a claim reads only the fronts of the other lanes, and
so that backlog costs it nothing.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import chain
from typing import Any, NamedTuple

from django.db.models import QuerySet

from ...core import registry
from ...core.runs import Claim
from ...db import bulk
from ...db.bulk import Row
from ...db.dialects import Dialect, dialect_of
from ..pause import PausedQueues, paused_queues_sql

ORDER = ("-priority", "run_at", "id")
ORDER_COLUMNS = ("id", "priority", "run_at")
ORDER_SQL = "priority DESC, run_at, id"
INDEX, INDEX_BY_QUEUE, INDEX_BY_LANE = (
    f"cron_jobs_job_{end}" for end in ("order", "claim", "lane")
)

# A part of the pending jobs: all of them, a queue, a Lane, or what is Parked in a lane.
Part = tuple[Any, ...]
Query = tuple[str, list[Any]]

_PENDING = "FROM django_cron_jobs_job{} WHERE status = 'pending'"
_QUERIES_PER_STATEMENT = 200  # SQLite may allow only 500 terms in a UNION, and 999 parameters.
_PAGE = 40


def place_in_order(job: Claim | Row) -> tuple[int, datetime, int]:
    """ORDER, as a sort key."""
    if isinstance(job, Claim):
        return -job.options.priority, job.run_at, job.job_id
    return -job["priority"], job["run_at"], job["id"]


class Lane(NamedTuple):
    queue: str
    name: str


class Parked(NamedTuple):
    queue: str
    name: str
    bucket: int


@dataclass
class Claimable:
    """The pending jobs that somebody may claim. Each argument narrows them, if it is given."""

    names: Collection[str] | None = None
    queues: Sequence[str] = ()
    due_by: datetime | None = None
    ids: Collection[int] = ()  # These are the caller's decision, whatever would hold them.
    # What the last look found. Remembering an obstruction saves a statement, and its locks.
    is_obstructed: bool = False
    limited_lanes: Sequence[Lane] = ()

    @property
    def parts(self) -> Sequence[Part]:
        return [(queue,) for queue in self.queues] if self.queues else [()]

    def admits(self, name: str) -> bool:
        return self.names is None or name in self.names

    def is_unlimited(self, name: str) -> bool:
        return self.admits(name) and not registry.limit_of(name)

    def front(
        self, jobs: QuerySet[Any], columns: Sequence[str], limit: int, *, lock: bool
    ) -> list[Row]:
        """The first of those under no limit. `columns` must include the name and the order's."""
        dialect = dialect_of(jobs.db)
        if not self.is_obstructed:
            pauses = f"EXISTS({paused_queues_sql(dialect)}) AS has_pauses"
            rows = self.fronts_of(jobs, self.parts, (*columns, pauses), limit, lock)
            has_pauses, names = rows and rows[0]["has_pauses"], {row["name"] for row in rows}
            if self.ids or (not has_pauses and all(map(self.is_unlimited, names))):
                return rows
        lanes, paused = list(pending_lanes(jobs, self.queues)), PausedQueues.read(dialect)
        ours = [each for each in lanes if self.admits(each.name) and not paused.covers(each.queue)]
        free = [lane for lane in ours if self.is_unlimited(lane.name)]
        self.limited_lanes = [lane for lane in ours if not self.is_unlimited(lane.name)]
        self.is_obstructed = bool(paused) or len(free) < len(lanes)
        return self.fronts_of(jobs, free, columns, limit, lock)

    def fronts_of(
        self,
        jobs: QuerySet[Any],
        parts: Sequence[Part],
        columns: Sequence[str],
        limit: int,
        lock: bool = False,
    ) -> list[Row]:
        """The first jobs of these parts together, in order."""
        dialect = dialect_of(jobs.db)
        queries = [self.query(dialect, part, columns, limit, lock) for part in parts]
        return select_all(jobs, queries, first=limit)

    def query(
        self, dialect: Dialect, part: Part, columns: Sequence[str], limit: int, lock: bool = False
    ) -> Query:
        # A range, unlike =, keeps a column in the order, and so holds the planner to its index.
        match part:
            case ():
                index, within, order, values = INDEX, "", "", []
            case (queue,):
                index, within = INDEX_BY_QUEUE, " AND queue >= %s AND queue <= %s"
                order, values = "queue, ", [queue, queue]
            case (queue, name, *parked):
                bucket = f">= {parked[0]:d} AND bucket <= {parked[0]:d}" if parked else "IS NULL"
                index, within = INDEX_BY_LANE, f" AND queue = %s AND name = %s AND bucket {bucket}"
                order, values = "bucket, " * dialect.orders_by_fixed_columns, [queue, name]
        hint = "" if self.ids else dialect.force_index.format(index)
        sql = f"SELECT {', '.join(columns)} {_PENDING.format(hint)}{within}"
        if self.due_by:
            sql += f" AND run_at <= {dialect.literal(self.due_by)}"
        if self.ids:
            sql += f" AND id IN ({bulk.id_list(self.ids)})"
        ending = f"ORDER BY {order}{ORDER_SQL} LIMIT {limit:d}{dialect.skip_locked * lock}"
        return f"{sql} {ending}", values


def union(queries: Sequence[Query], first: int | None = None) -> Query:
    """One statement for the rows of all these, or for the `first` of them in order."""
    if len(queries) == 1:
        return queries[0]
    parts = (f"SELECT * FROM ({sql}) AS part{number}" for number, (sql, _) in enumerate(queries))
    ending = f" ORDER BY {ORDER_SQL} LIMIT {first:d}" if first else ""
    return " UNION ALL ".join(parts) + ending, list(chain(*(values for _, values in queries)))


def select_all(
    table: QuerySet[Any], queries: Sequence[Query], first: int | None = None
) -> list[Row]:
    """The same for any number of queries."""
    rows = []
    for start in range(0, len(queries), _QUERIES_PER_STATEMENT):
        rows += bulk.select(table, *union(queries[start : start + _QUERIES_PER_STATEMENT], first))
    is_merged = first and len(queries) > _QUERIES_PER_STATEMENT
    return sorted(rows, key=place_in_order)[:first] if is_merged else rows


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
