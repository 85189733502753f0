"""Other reads that the ORM cannot express as one statement."""

from collections.abc import Collection, Iterable
from datetime import datetime
from typing import Any, NamedTuple

from .dialects import Dialect
from .pending import any_pause_sql, placeholders

# The next waiting time can have its job once the guard is free. Where runs may overlap there is no
# guard, and it waits only until the previous job has been claimed.
_READY_TO_CATCH_UP = """SELECT id FROM django_cron_jobs_jobschedule AS behind
    WHERE catch_up_guard >= '' AND last_error = ''
    AND (backfill_total IS NOT NULL OR (enabled = TRUE AND retired_at IS NULL))
    AND (SELECT id FROM django_cron_jobs_job WHERE active_guard = behind.catch_up_guard) IS NULL
    AND COALESCE((SELECT status FROM django_cron_jobs_job WHERE id = behind.catch_up_job_id), '')
        <> 'pending'"""

# The bound on each time keeps out PostgreSQL's 'infinity', which Python cannot read.
_ACTIVE = "FROM django_cron_jobs_jobschedule WHERE enabled = TRUE AND retired_at IS NULL"
_SOONEST = (
    "SELECT run_at FROM django_cron_jobs_job AS job "
    "WHERE status = {} AND run_at < '9999-01-01' ORDER BY run_at LIMIT 1"
)
_KEY_IS_FREE = (
    "(SELECT id FROM django_cron_jobs_job WHERE active_guard = job.awaited_guard) IS NULL"
)
_SOONEST_SCHEDULED = _SOONEST.format(f"'scheduled' AND {_KEY_IS_FREE}")
_SOONEST_PENDING = _SOONEST.format("'pending'")
_POLL = f"""SELECT
    (SELECT next_run_at {_ACTIVE} AND next_run_at < '9999-01-01' ORDER BY next_run_at LIMIT 1),
    ({_SOONEST_SCHEDULED}),
    (SELECT MIN(paused_until) FROM django_cron_jobs_jobschedule WHERE paused_until < '9999-01-01'),
    ({{pending}}),
    ({_READY_TO_CATCH_UP} LIMIT 1),
    (SELECT id {_ACTIVE} AND next_run_at IS NULL AND NOT finished LIMIT 1),
    """

# A range in place of = keeps schedule_id in ORDER BY. Otherwise a planner may scan the whole table
# backwards by id. With BETWEEN, MariaDB sorts all of the schedule's jobs.
_NEWEST_JOBS = """
    SELECT * FROM (
        SELECT {columns} FROM django_cron_jobs_job
        WHERE schedule_id >= {pk:d} AND schedule_id <= {pk:d}
        ORDER BY schedule_id DESC, id DESC LIMIT {limit:d}
    ) AS runs_{pk:d}
"""


class Poll(NamedTuple):
    """What there is to do, and when. This is all that an idle worker asks the database."""

    next_firing: datetime | None = None
    next_scheduled_job: datetime | None = None
    next_end_of_pause: datetime | None = None
    has_pending_jobs: bool = False
    can_catch_up: bool = False
    has_unarmed_schedules: bool = False
    has_paused_queues: bool = False


def poll(dialect: Dialect, assume_pending_jobs: bool = False) -> Poll:
    """Beside an old snapshot, looking for a pending job is slow. A caller can then leave it out."""
    sql = _POLL.format(pending="1" if assume_pending_jobs else _SOONEST_PENDING)
    [(*times, pending, ready, unarmed, paused)] = dialect.execute(sql + any_pause_sql(dialect))
    firing, scheduled, pause = (each and dialect.from_column(each) for each in times)
    exists = (each is not None for each in (pending, ready, unarmed))
    return Poll._make([firing, scheduled, pause, *exists, bool(paused)])


def ready_to_catch_up(dialect: Dialect) -> list[int]:
    """The ids of the schedules whose next waiting time can have its job now."""
    return [pk for (pk,) in dialect.execute(_READY_TO_CATCH_UP)]


def holders_of(dialect: Dialect, guards: Collection[str]) -> list[Any]:
    """The guard, id and status of each active job that has one of these guards."""
    among = f"active_guard IN ({placeholders(guards)})"
    sql = f"SELECT active_guard, id, status FROM django_cron_jobs_job WHERE {among}"
    return dialect.execute(sql, list(guards)) if guards else []


def newest_jobs_sql(schedule_ids: Iterable[int], columns: str, limit: int) -> str:
    """The last `limit` jobs of each of these schedules, oldest first."""
    parts = (_NEWEST_JOBS.format(columns=columns, pk=pk, limit=limit) for pk in schedule_ids)
    return " UNION ALL ".join(parts) + " ORDER BY id"
