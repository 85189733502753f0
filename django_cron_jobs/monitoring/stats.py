"""Figures for the dashboard, the API and the command line.

Each is read in an index's order and stops at a cap, so none costs more as the tables grow.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import groupby
from operator import itemgetter
from typing import Any

from django.db.models import QuerySet

from ..core import clock
from ..core.states import Status
from ..db.dialects import dialect_of
from ..models import Job, JobSchedule, Worker
from ..models.transitions import claimable

MOST_COUNTED = 10_000
MOST_COUNTED_PER_QUEUE = 1000
MOST_QUEUES = 50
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
class Queue:
    name: str
    depth: Count  # Jobs that are due and wait for a slot.
    lag: float  # For how many seconds the oldest of them has been due.
    served: bool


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


def queues(workers: Sequence[Worker]) -> list[Queue]:
    """The queues that have due jobs. It takes two queries, and up to two for each deep queue."""
    pending = Job.objects.filter(status=Status.PENDING).values_list("queue", "run_at")
    fronts = _front_of_each_queue(pending.order_by("queue", *claimable.ORDER))
    starving, now = longest_wait(), clock.now()  # Low priorities can wait far behind the front.
    fronts |= {name: [now] for name in starving.keys() - fronts.keys()}  # Beyond MOST_QUEUES.
    return [
        Queue(
            name,
            Count.up_to(MOST_COUNTED_PER_QUEUE, len(due_times)),
            max(0, starving.get(name, 0), (now - min(due_times)).total_seconds()),
            any(worker.state == Worker.State.RUNNING and worker.serves(name) for worker in workers),
        )
        for name, due_times in fronts.items()
    ]


def longest_wait() -> dict[str, float]:
    """The queue of the oldest pending job, if there is one, with the seconds since it was due."""
    oldest = Job.objects.filter(status=Status.PENDING).order_by("run_at")[:1]
    rows = oldest.values_list("queue", "run_at")
    return {queue: (clock.now() - run_at).total_seconds() for queue, run_at in rows}


def _front_of_each_queue(in_line: QuerySet[Job, Any]) -> dict[str, list[datetime]]:
    fronts: dict[str, list[datetime]] = {}
    rest, page_size = in_line, MOST_COUNTED_PER_QUEUE + 1
    while len(fronts) < MOST_QUEUES:
        page = list(rest[:page_size])
        for name, rows in groupby(page, itemgetter(0)):
            fronts[name] = [run_at for _, run_at in rows]
        if len(page) < page_size:
            break
        first, last = page[0][0], page[-1][0]
        # A page that ends partway into a queue's share is followed by one that starts with it.
        rest = in_line.filter(queue__gt=last) if first == last else in_line.filter(queue__gte=last)
    return dict(list(fronts.items())[:MOST_QUEUES])
