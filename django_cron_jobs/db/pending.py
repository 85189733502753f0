"""The SQL with which a claim reads pending jobs.

Every statement follows an index in claim order, so none sorts or scans a backlog. They are written
by hand because the ORM cannot force an index, and takes longer to build them than they take to run.
"""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import chain, islice
from typing import Any, NamedTuple, Self

from django.db.models import QuerySet

from ..util import clock
from . import bulk
from .bulk import Row
from .dialects import Dialect, dialect_of

ORDER = ("-priority", "run_at", "id")
ORDER_COLUMNS = ("id", "priority", "run_at")
SELECTION_COLUMNS = (*ORDER_COLUMNS, "queue", "name", "bucket")
INDEX = "cron_jobs_job_order"
INDEX_BY_DUE_TIME = "cron_jobs_job_due"
INDEX_BY_QUEUE = "cron_jobs_job_claim"
INDEX_BY_PARTITION = "cron_jobs_job_lane"
EVERY_QUEUE = ""  # The queue of a pause that covers them all.

# These aliases keep a payload as JSON text. Parsing can take much memory, so the child does it.
PAYLOAD_COLUMNS = {"payload_json": "payload", "types_json": "payload_types"}

_ORDER_SQL = "priority DESC, run_at, id"
_PENDING = "FROM django_cron_jobs_job{} WHERE status = 'pending'"
_QUERIES_PER_STATEMENT = 200  # SQLite may allow only 500 terms in a UNION, and 999 parameters.
_PARTITIONS_PAGE = 40
_MOST_PARTITIONS = 50


class Partition(NamedTuple):
    """The pending jobs of one name in one queue, except those that a limit has blocked."""

    queue: str
    name: str


class BlockedPartition(NamedTuple):
    """The jobs of one name in one queue that are blocked on one bucket of a limit."""

    queue: str
    name: str
    bucket: int


# Which pending jobs to read: () for all, (queue,) for one queue, or one of the two above.
Scope = tuple[Any, ...]
Query = tuple[str, list[Any]]
Place = tuple[Any, ...]  # A job's place in claim order.
END: Place = (math.inf,)


class PausedQueues(frozenset[str]):
    @classmethod
    def read(cls, dialect: Dialect) -> Self:
        return cls(queue for (queue,) in dialect.execute(_paused_queues_sql(dialect)))

    def covers(self, queue: str) -> bool:
        return queue in self or EVERY_QUEUE in self


@dataclass(frozen=True)
class Selection:
    """The pending jobs that a worker may take. No `queues` means every queue."""

    names: frozenset[str]
    queues: Sequence[str]
    paused: PausedQueues
    due_by: datetime | None = None
    is_limited: bool = False  # Then blocked jobs are left out, as their groups stand for them.

    def __bool__(self) -> bool:
        return bool(self.names) and EVERY_QUEUE not in self.paused

    def covers(self, queue: str, name: str) -> bool:
        is_served = not self.queues or queue in self.queues
        return name in self.names and is_served and not self.paused.covers(queue)

    def takes(self, job: Row) -> bool:
        """`job` needs SELECTION_COLUMNS."""
        is_blocked = self.is_limited and job["bucket"] is not None
        is_due = not self.due_by or job["run_at"] <= self.due_by
        return is_due and not is_blocked and self.covers(job["queue"], job["name"])

    def condition(self) -> Query:
        """`covers`, as SQL to add to a WHERE clause."""
        lists = {"name IN": self.names, "queue IN": self.queues, "queue NOT IN": self.paused}
        tests = (f" AND {test} ({placeholders(each)})" for test, each in lists.items() if each)
        return "".join(tests), list(chain(*lists.values()))


def placeholders(values: Collection[object]) -> str:
    return ", ".join(["%s"] * len(values)) or "NULL"


def scopes_of(queues: Sequence[str]) -> Sequence[Scope]:
    return [(queue,) for queue in queues] or [()]


def place_in_order(job: Row) -> Place:
    """ORDER, as a sort key."""
    return -job["priority"], job["run_at"], job["id"]


def front_query(
    dialect: Dialect,
    scope: Scope,
    columns: Sequence[str],
    limit: int,
    *,
    lock: bool = False,
    due_by: datetime | None = None,
    below_priority: int | None = None,
    condition: Query = ("", []),
) -> Query:
    """The query for the first `limit` jobs of one scope, in claim order."""
    # A range is used in place of = because it keeps the column in ORDER BY. That stops the planner
    # from choosing another index.
    match scope:
        case ():
            index, within, order, values = INDEX, "", "", []
        case (queue,):
            index, within = INDEX_BY_QUEUE, " AND queue >= %s AND queue <= %s"
            order, values = "queue, ", [queue, queue]
        case (queue, name, *blocked):
            bucket = f">= {blocked[0]:d} AND bucket <= {blocked[0]:d}" if blocked else "IS NULL"
            index, within = INDEX_BY_PARTITION, f" AND queue = %s AND name = %s AND bucket {bucket}"
            order, values = "bucket, " * dialect.orders_by_fixed_columns, [queue, name]
    hint = dialect.force_index.format(index)
    sql = f"SELECT {', '.join(columns)} {_PENDING.format(hint)}{within}{condition[0]}"
    values += condition[1]
    if due_by:
        sql += f" AND run_at <= {dialect.literal(due_by)}"
    if below_priority is not None:
        sql += f" AND priority < {below_priority:d}"
    return f"{sql} ORDER BY {order}{_ORDER_SQL} LIMIT {limit:d}{dialect.skip_locked * lock}", values


def front(
    jobs: QuerySet[Any], scopes: Sequence[Scope], columns: Sequence[str], limit: int, **options: Any
) -> list[Row]:
    """The first `limit` jobs of these scopes together. It takes the options of `front_query`."""
    dialect = dialect_of(jobs.db)
    queries = [front_query(dialect, scope, columns, limit, **options) for scope in scopes]
    return select_all(jobs, queries, first=limit)


def first_selected(
    jobs: QuerySet[Any], selections: Sequence[Selection], limit: int
) -> Iterator[list[Row]]:
    """The first jobs of each selection, however many others are before them.

    Among few partitions this reads the front of each one that is selected, and so passes over no
    job. Among many, it costs less to have the database pass over the others.
    """
    listed = list(islice(partitions(dialect_of(jobs.db)), _MOST_PARTITIONS + 1))
    for selection in selections:
        options: dict[str, Any] = {"due_by": selection.due_by}
        scopes: Sequence[Scope] = [each for each in listed if selection.covers(*each)]
        if selection and len(listed) > _MOST_PARTITIONS:
            sql, values = replace(selection, queues=()).condition()
            options["condition"] = sql + " AND bucket IS NULL" * selection.is_limited, values
            scopes = scopes_of(selection.queues)
        yield front(jobs, scopes, SELECTION_COLUMNS, limit, **options)


def by_due_time(
    jobs: QuerySet[Any], columns: Sequence[str], after: tuple[datetime, int | None], limit: int
) -> list[Row]:
    """Pending jobs of any priority, from just after this due time and, if one is given, this id."""
    dialect, (time, job_id) = dialect_of(jobs.db), after
    hint = dialect.force_index.format(INDEX_BY_DUE_TIME)
    rows: list[Row] = []
    # Two statements, because no one way to compare a pair of columns uses an index everywhere.
    for test in [f"= {{}} AND id > {job_id}"] * (job_id is not None) + ["> {}"]:
        if room := limit - len(rows):
            within = f"AND run_at {test.format(dialect.literal(time))} AND run_at < '9999-01-01'"
            sql = f"SELECT {', '.join(columns)} {_PENDING.format(hint)} {within}"
            rows += bulk.select(jobs, f"{sql} ORDER BY run_at, id LIMIT {room:d}", ())
    return rows


def select_all(
    table: QuerySet[Any], queries: Sequence[Query], first: int | None = None
) -> list[Row]:
    """The rows of all these queries, or only the `first` of them in claim order."""
    rows = []
    for start in range(0, len(queries), _QUERIES_PER_STATEMENT):
        rows += bulk.select(table, *_union(queries[start : start + _QUERIES_PER_STATEMENT], first))
    needs_merging = first and len(queries) > _QUERIES_PER_STATEMENT
    return sorted(rows, key=place_in_order)[:first] if needs_merging else rows


def _union(queries: Sequence[Query], first: int | None) -> Query:
    if len(queries) == 1:
        return queries[0]
    parts = (f"SELECT * FROM ({sql}) AS part{number}" for number, (sql, _) in enumerate(queries))
    ending = f" ORDER BY {_ORDER_SQL} LIMIT {first:d}" if first else ""
    return " UNION ALL ".join(parts) + ending, list(chain(*(values for _, values in queries)))


def partitions(dialect: Dialect, queues: Sequence[str] = ()) -> Iterator[Partition]:
    """Each queue and name that has pending jobs. Skipping a deep backlog costs one statement."""
    select = f"SELECT queue, name {_PENDING.format(dialect.force_index.format(INDEX_BY_PARTITION))}"
    limit = f"LIMIT {_PARTITIONS_PAGE}"
    in_queue = f"{select} AND queue = %s AND name > %s ORDER BY name {limit}"
    in_later_queues = f"{select} AND queue > %s ORDER BY queue, name {limit}"
    both = f"SELECT * FROM ({in_queue}) AS a UNION ALL SELECT * FROM ({in_later_queues}) AS b"
    after: Partition | None = Partition("", "")
    while after:
        page = dialect.execute(f"{both} ORDER BY 1, 2 {limit}", [*after, after.queue])
        found = map(Partition._make, dict.fromkeys(page))
        yield from (each for each in found if not queues or each.queue in queues)
        after = Partition(*page[-1]) if len(page) == _PARTITIONS_PAGE else None


def payload_columns(dialect: Dialect | None = None) -> list[str]:
    """PAYLOAD_COLUMNS for a SELECT. With a dialect, they are NULL where the payload is large."""
    return [
        f"{dialect.if_payload_is_small(column) if dialect else column} AS {alias}"
        for alias, column in PAYLOAD_COLUMNS.items()
    ]


def claim_in_one_statement(
    jobs: QuerySet[Any],
    scopes: Sequence[Scope],
    limit: int,
    names: list[str],
    owner: tuple[str, str, datetime],
    columns: Sequence[str],
    due_by: datetime | None,
) -> list[Row]:
    """Claim those of the first jobs that have one of `names`, unless any queue is paused.

    `owner` is the worker, the token and the start time. This needs PostgreSQL.
    """
    dialect, read = dialect_of(jobs.db), ("name", *ORDER_COLUMNS)
    first, parameters = _union(
        [front_query(dialect, scope, read, limit, lock=True, due_by=due_by) for scope in scopes],
        limit,
    )
    sql = dialect.update_selected(
        "django_cron_jobs_job",
        "status = 'processing', attempts = attempts + 1, progress = NULL, live_output = NULL, "
        "bucket = NULL, worker = %s, token = %s, started_at = %s",
        f"SELECT id FROM ({first}) AS front WHERE name = ANY(%s) AND NOT {any_pause_sql(dialect)}",
        ", ".join([*columns, *payload_columns(), "worker", "token"]),
    )
    return sorted(bulk.select(jobs, sql, [*owner, *parameters, names]), key=place_in_order)


def any_pause_sql(dialect: Dialect) -> str:
    return f"EXISTS({_paused_queues_sql(dialect)})"


def _paused_queues_sql(dialect: Dialect) -> str:
    now = dialect.literal(clock.now())
    return f"SELECT queue FROM django_cron_jobs_queuepause WHERE until IS NULL OR until > {now}"


def share_lock_if_waiting(dialect: Dialect, job_id: int) -> bool:
    """Lock a job against claims, but not against other callers of this."""
    waiting = f"WHERE id = {job_id:d} AND status IN ('scheduled', 'pending')"
    return bool(
        dialect.execute(f"SELECT id FROM django_cron_jobs_job {waiting}{dialect.share_lock}")
    )
