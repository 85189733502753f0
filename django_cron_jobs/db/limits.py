"""The SQL with which a claim enforces limits. engine/jobs/limit.py explains the tables."""

from collections.abc import Collection, Iterable
from datetime import UTC, datetime
from typing import Any, NamedTuple

from . import bulk
from .dialects import Dialect
from .pending import Query, Selection, placeholders

OPEN = datetime(1970, 1, 1, tzinfo=UTC)  # The `opens_at` of a group that no rate holds back.
GROUP_INDEX = "cron_jobs_blocked_order"

_LOCK = "django_cron_jobs_limitlock"


class Summary(NamedTuple):
    version: int | None  # The lock's. None if its row has yet to be made.
    running_ids: list[int]
    has_open_groups: bool
    next_opening: datetime | None


def summary(dialect: Dialect, selection: Selection) -> Summary:
    is_open, values = _groups_query(dialect, selection, "opens_at", 1, "<=")
    is_closed, _ = _groups_query(dialect, selection, "opens_at", 1, ">")
    [(version, running, opened, opening)] = dialect.execute(
        f"SELECT (SELECT version FROM {_LOCK}), (SELECT running_ids FROM {_LOCK}), "
        f"({is_open}), ({is_closed})",
        values * 2,
    )
    ids = list(map(int, running.split(","))) if running else []
    return Summary(version, ids, bool(opened), opening and dialect.from_column(opening))


def running_jobs(dialect: Dialect, names: Collection[str]) -> list[Any]:
    """The id, name and stored bucket of each running job that has a bucket or one of `names`."""
    return dialect.execute(
        "SELECT id, name, bucket FROM django_cron_jobs_job WHERE status = 'processing' "
        f"AND (bucket IS NOT NULL OR name IN ({placeholders(names)}))",
        list(names),
    )


def still_running(dialect: Dialect, ids: Collection[int]) -> list[Any]:
    """`running_jobs`, among these alone. The status is tested here, to leave one index to use."""
    sql = "SELECT id, name, bucket, status FROM django_cron_jobs_job WHERE id IN ({})"
    rows = dialect.execute(sql.format(bulk.id_list(ids))) if ids else []
    return [row[:3] for row in rows if row[3] == "processing"]


def count_starts(dialect: Dialect, buckets: Collection[int], since: datetime) -> list[Any]:
    """Rows of a bucket, its number of starts after `since`, and the time of the oldest."""
    rows = dialect.execute(
        "SELECT bucket, COUNT(*), MIN(at) FROM django_cron_jobs_ratelimitevent "
        f"WHERE bucket IN ({bulk.id_list(buckets)}) AND at > {dialect.literal(since)} "
        "GROUP BY bucket"
    )
    return [(bucket, count, dialect.from_column(oldest)) for bucket, count, oldest in rows]


def try_lock(dialect: Dialect, version: int) -> bool:
    """Take the limit lock without waiting, unless its version has changed since it was read."""
    unchanged = f"SELECT id FROM {_LOCK} WHERE version = {version:d}"
    return bool(dialect.execute(unchanged + dialect.skip_locked))


def advance_lock(dialect: Dialect, running_ids: Iterable[int]) -> None:
    """Tell other claims that what they read before our commit is out of date."""
    listed = bulk.id_list(running_ids)
    dialect.execute(f"UPDATE {_LOCK} SET version = version + 1, running_ids = '{listed}'")


def open_groups_query(
    dialect: Dialect, selection: Selection, limit: int, full: Collection[int]
) -> Query:
    """The first blocked groups whose jobs may be able to start, in claim order."""
    columns = "queue, name, bucket, keying, priority, run_at, job_id AS id"
    has_room = f" AND bucket NOT IN ({bulk.id_list(full)})" if full else ""
    return _groups_query(dialect, selection, columns, limit, "<=", has_room)


def mark_open(dialect: Dialect, now: datetime) -> None:
    """Give OPEN to the groups whose time has come, so that the index has them in claim order."""
    is_open = dialect.literal(OPEN)
    dialect.execute(
        f"UPDATE django_cron_jobs_blockedgroup SET opens_at = {is_open} "
        f"WHERE opens_at > {is_open} AND opens_at <= {dialect.literal(now)}"
    )


def _groups_query(
    dialect: Dialect, selection: Selection, columns: str, limit: int, opens: str, more: str = ""
) -> Query:
    condition, values = selection.condition()
    if selection.due_by:
        condition += f" AND run_at <= {dialect.literal(selection.due_by)}"
    table = f"django_cron_jobs_blockedgroup{dialect.force_index.format(GROUP_INDEX)}"
    return (
        f"SELECT {columns} FROM {table} WHERE opens_at {opens} {dialect.literal(OPEN)}"
        f"{condition}{more} ORDER BY opens_at, priority DESC, run_at, job_id LIMIT {limit:d}",
        values,
    )
