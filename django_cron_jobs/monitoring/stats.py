"""Figures for the dashboard, the API and the command line.

Each is read in an index's order and stops at a cap, so none costs more as the tables grow.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from django.db.models import QuerySet

from ..core.states import Status
from ..db.dialects import dialect_of
from ..models import Job, JobSchedule, Worker

MOST_COUNTED = 10_000
MOST_NAMED = 10

# A range, and not =, keeps schedule_id in the sort order. Otherwise planners may walk the
# whole table backwards by id, hoping to meet this schedule's runs early. With BETWEEN,
# MariaDB sorts all of its runs.
_NEWEST_RUNS = """
    SELECT * FROM (
        SELECT {columns} FROM django_cron_jobs_job
        WHERE schedule_id >= {pk:d} AND schedule_id <= {pk:d}
        ORDER BY schedule_id DESC, id DESC LIMIT {limit:d}
    ) AS runs_{pk:d}
"""
_RUN_COLUMNS = (
    "id, name, schedule_id, status, scheduled_for, created_at, started_at, finished_at, "
    "resolved_at, cancel_requested, attempts, attempts_before_replay, last_error"
)


@dataclass(frozen=True)
class Count:
    value: int
    capped: bool = False  # Counting stopped here, and there are more.

    @classmethod
    def up_to(cls, cap: int, found: int) -> Count:
        return cls(min(found, cap), found > cap)

    def __bool__(self) -> bool:
        return self.value > 0 or self.capped

    def __str__(self) -> str:
        return f"{self.value:,}{'+' if self.capped else ''}"


@dataclass(frozen=True)
class DeadLetters:
    total: Count
    unresolved: Count
    oldest_id: int | None  # The unresolved one that failed first, and when it did.
    oldest_at: datetime | None


def count(rows: QuerySet[Any], cap: int = MOST_COUNTED) -> Count:
    """Order `rows` as an index does, or PostgreSQL may scan the table in hope of early matches."""
    return Count.up_to(cap, rows.values("pk")[: cap + 1].count())


def live_workers() -> list[Worker]:
    return list(Worker.objects.alive().defer("declarations").order_by("id"))


def first_few(schedules: QuerySet[JobSchedule]) -> list[JobSchedule]:
    return list(schedules.defer("payload", "declared")[:MOST_NAMED])


def recent_runs(schedules: Sequence[JobSchedule], limit: int) -> dict[int | None, list[Job]]:
    """The newest runs of each schedule, by its id, oldest first."""
    runs: dict[int | None, list[Job]] = {schedule.pk: [] for schedule in schedules}
    if runs:
        parts = (_NEWEST_RUNS.format(columns=_RUN_COLUMNS, pk=pk, limit=limit) for pk in runs)
        for job in Job.objects.raw(" UNION ALL ".join(parts) + " ORDER BY id"):
            runs[job.schedule_id].append(job)
    return runs


def scheduled_job_names() -> list[str]:
    return dialect_of(JobSchedule.objects.all().db).distinct(JobSchedule._meta.db_table, "job_name")


def schedule_count() -> Count:
    return count(JobSchedule.objects.filter(retired_at=None).order_by("pk"))


def next_schedule() -> JobSchedule | None:
    armed = JobSchedule.objects.active().filter(next_run_at__isnull=False)
    return armed.defer("payload", "declared").order_by("next_run_at").first()


def unresolved_dead_letters() -> QuerySet[Job]:
    """Oldest first."""
    unresolved: QuerySet[Job] = Job.objects.unresolved()
    if dialect_of(unresolved.db).orders_by_fixed_columns:
        return unresolved.order_by("resolved_at", "finished_at")
    return unresolved.order_by("finished_at")


def dead_letters() -> DeadLetters:
    unresolved = unresolved_dead_letters()
    oldest_id, oldest_at = unresolved.values_list("id", "finished_at").first() or (None, None)
    total = count(Job.objects.filter(status=Status.FAILED).order_by("run_at"))
    return DeadLetters(total, count(unresolved), oldest_id, oldest_at)
