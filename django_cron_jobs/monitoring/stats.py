"""Figures for the dashboard, the API and the command line.

Each is read in an index's order and stops at a cap, so none costs more as the tables grow.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from django.db.models import QuerySet

from ..db import queries
from ..db.dialects import dialect_of
from ..models import Job, JobSchedule, Worker
from ..models.schedule import IS_ACTIVE
from ..states import Status

MOST_COUNTED = 10_000
MOST_NAMED = 10

_RUN_COLUMNS = (
    "id, name, schedule_id, status, scheduled_for, created_at, started_at, finished_at, "
    "resolved_at, cancel_requested, attempts, attempts_before_replay, last_error, "
    "run_at, never_expires, awaited_guard, worker, first_started_at, longest_stretch"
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
    """Count up to `cap`. Give `rows` an index's order, or PostgreSQL may scan the whole table."""
    return Count.up_to(cap, rows.values("pk")[: cap + 1].count())


def live_workers() -> list[Worker]:
    return list(Worker.objects.alive().defer("declarations").order_by("id"))


def running_among(workers: Sequence[Worker]) -> list[Worker]:
    """Those that are not shutting down."""
    return [worker for worker in workers if worker.state == Worker.State.RUNNING]


def recent_runs(schedules: Sequence[JobSchedule], limit: int) -> dict[int | None, list[Job]]:
    """The newest runs of each schedule, by its id, oldest first."""
    runs: dict[int | None, list[Job]] = {schedule.pk: [] for schedule in schedules}
    if ids := [schedule.pk for schedule in schedules]:
        for job in Job.objects.raw(queries.newest_jobs_sql(ids, _RUN_COLUMNS, limit)):
            runs[job.schedule_id].append(job)
    return runs


def schedules() -> QuerySet[JobSchedule]:
    """For lists and checks: with their counters, and without their large columns."""
    return JobSchedule.objects.select_related("stats").defer("payload", "declared")


def schedule_count() -> Count:
    return count(JobSchedule.objects.filter(retired_at=None).order_by("pk"))


def next_schedule() -> JobSchedule | None:
    armed = JobSchedule.objects.filter(IS_ACTIVE, next_run_at__isnull=False)
    return armed.only("name", "next_run_at").order_by("next_run_at").first()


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
