"""The SQL with which a claim enforces limits. engine/jobs/limit.py explains the tables."""

from collections.abc import Collection
from datetime import UTC, datetime
from typing import Any

from . import bulk, pending
from .dialects import Dialect
from .pending import Partition, Query

OPEN = datetime(1970, 1, 1, tzinfo=UTC)  # The `opens_at` of a group that no rate holds back.
GROUP_INDEX = "cron_jobs_blocked_order"

_RUNNING = "FROM django_cron_jobs_job WHERE status = 'processing'"


def running_jobs(dialect: Dialect, names: Collection[str]) -> list[Any]:
    """The id, name and stored bucket of each running job that has a bucket or one of `names`."""
    listed = ", ".join(["%s"] * len(names)) or "NULL"
    sql = f"SELECT id, name, bucket {_RUNNING} AND (bucket IS NOT NULL OR name IN ({listed}))"
    return dialect.execute(sql, list(names))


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
    unchanged = f"SELECT id FROM django_cron_jobs_limitlock WHERE version = {version:d}"
    if not dialect.execute(unchanged + dialect.skip_locked):
        return False
    dialect.execute("UPDATE django_cron_jobs_limitlock SET version = version + 1")
    return True


def summary_query(
    dialect: Dialect, partition: Partition, running: int | None, due_by: datetime | None
) -> Query:
    """One row: an unblocked job, when a blocked group next opens, and the lock's version."""
    unblocked, values = pending.front_query(dialect, partition, ["id"], 1, due_by=due_by)
    opens_at = _groups_with_room(dialect, "opens_at", 1, running, due_by)
    return (
        f"SELECT ({unblocked}) AS unblocked_job, ({opens_at}) AS opens_at, "
        "(SELECT version FROM django_cron_jobs_limitlock) AS version",
        [*values, *partition],
    )


def open_groups_query(
    dialect: Dialect, partition: Partition, limit: int, running: int | None, due_by: datetime | None
) -> Query:
    """The first blocked groups whose jobs may be able to start, in claim order."""
    columns = "queue, name, bucket, priority, run_at, job_id AS id"
    is_open = f" AND opens_at <= {dialect.literal(OPEN)}"
    return _groups_with_room(dialect, columns, limit, running, due_by, is_open), [*partition]


def mark_open(dialect: Dialect, partition: Partition, now: datetime) -> None:
    """Give OPEN to the groups whose time has come, so that the index has them in claim order."""
    is_open = dialect.literal(OPEN)
    dialect.execute(
        f"UPDATE django_cron_jobs_blockedgroup SET opens_at = {is_open} WHERE queue = %s "
        f"AND name = %s AND opens_at > {is_open} AND opens_at <= {dialect.literal(now)}",
        partition,
    )


def _groups_with_room(
    dialect: Dialect,
    columns: str,
    limit: int,
    running: int | None,
    due_by: datetime | None,
    condition: str = "",
) -> str:
    if running:
        condition += f" AND (SELECT COUNT(*) {_RUNNING} AND bucket = blocked.bucket) < {running:d}"
    if due_by:
        condition += f" AND run_at <= {dialect.literal(due_by)}"
    return (
        f"SELECT {columns} FROM django_cron_jobs_blockedgroup AS blocked"
        f"{dialect.force_index.format(GROUP_INDEX)} WHERE queue = %s AND name = %s"
        f"{condition} ORDER BY opens_at, priority DESC, run_at, job_id LIMIT {limit:d}"
    )
