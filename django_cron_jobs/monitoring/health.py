"""Whether jobs are getting done, and if not, why."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cache, partial
from typing import Any

from django import db
from django.db.models import QuerySet

from ..core import conf, registry
from ..db.dialects import dialect_of
from ..models import Job, JobSchedule, Worker
from ..models.pause import PausedQueues
from ..models.transitions.claimable import pending_lanes
from . import backlogs, lateness, schedule_states, stats


class Health(StrEnum):
    OK = "ok"
    DEGRADED = "degraded"
    DOWN = "down"


class Kind(StrEnum):
    DATABASE_UNREACHABLE = "database_unreachable"
    NO_WORKER = "no_worker"
    OVERDUE_SCHEDULES = "overdue_schedules"
    DEAD_LETTERS = "dead_letters"
    BROKEN_SCHEDULES = "broken_schedules"
    UNSERVED_QUEUES = "unserved_queues"
    STALLED_WORKERS = "stalled_workers"
    LATE_SCHEDULES = "late_schedules"
    UNKNOWN_JOBS = "unknown_jobs"
    LAGGING_QUEUES = "lagging_queues"
    DRAINING = "draining"


_SENTENCES = {
    Kind.DATABASE_UNREACHABLE: "The database cannot be used: {names}",
    Kind.NO_WORKER: "No worker is alive. Start one with: python manage.py runjobs",
    Kind.OVERDUE_SCHEDULES: "{count} schedule(s) overdue although a worker is alive: {names}. "
    "Look in the workers' logs, and for a transaction that has been left open.",
    Kind.DEAD_LETTERS: "{count} unresolved dead letter(s), above the threshold of {threshold}. "
    "Replay or resolve them, starting from: python manage.py jobs dlq",
    Kind.BROKEN_SCHEDULES: "{count} schedule(s) disabled by an error: {names}. "
    "Correct them in the admin.",
    Kind.UNSERVED_QUEUES: "{count} queue(s) with due jobs and no worker: {names}. "
    "Start one with that --queue, or with none.",
    Kind.STALLED_WORKERS: "{count} worker(s) alive but unable to work. See the log of: {names}",
    Kind.LATE_SCHEDULES: "{count} schedule(s) late: {names}. "
    "To see why, run: python manage.py jobs show NAME",
    Kind.UNKNOWN_JOBS: "{count} job name(s) that no live worker has a handler for: {names}. "
    "Restart the workers if it is new, or correct the name if it has changed.",
    Kind.LAGGING_QUEUES: "{count} queue(s) with a job that has waited over MAX_QUEUE_LAG: {names}. "
    "Add workers, or raise their --concurrency.",
    Kind.DRAINING: "Every worker is stopping. "
    "Unless a deploy is under way, start one with: python manage.py runjobs",
}
_STOPS_JOBS = {Kind.DATABASE_UNREACHABLE, Kind.NO_WORKER, Kind.OVERDUE_SCHEDULES}


@dataclass(frozen=True)
class Problem:
    """One reason for not being healthy, as values that a page can translate and link."""

    kind: Kind
    count: stats.Count | None = None
    schedules: Sequence[JobSchedule] = ()  # The first few.
    late: Sequence[lateness.Late] = ()
    queues: Sequence[backlogs.Queue] = ()
    workers: Sequence[Worker] = ()
    job_names: Sequence[str] = ()
    is_everywhere: bool = False  # It holds for every worker.
    error: str = ""
    rows: QuerySet[Any] | None = field(default=None, repr=False)  # Read by `in_full`.

    def in_full(self) -> Problem:
        if self.rows is None:
            return self
        first = stats.first_few(self.rows) if self.rows.model is JobSchedule else ()
        return replace(self, count=stats.count(self.rows), schedules=first)

    @property
    def status(self) -> Health:
        return Health.DOWN if self.kind in _STOPS_JOBS or self.is_everywhere else Health.DEGRADED

    @property
    def names(self) -> list[str]:
        named: list[Any] = [*self.schedules, *self.late, *self.queues, *self.workers]
        return [*(each.name for each in named), *self.job_names]

    def __str__(self) -> str:
        more = ["..."] if self.count and self.count.value > len(self.names) else []
        stalls = [f"{each.name} ({each.get_stall_display()})" for each in self.workers]
        return _SENTENCES[self.kind].format(
            count=self.count,
            names=self.error or ", ".join((stalls or self.names) + more),
            threshold=conf.settings().dlq_alert_threshold,
        )


@dataclass(frozen=True)
class Checkup:
    """If the database is unreachable, that is the one problem, and the figures are empty."""

    problems: Sequence[Problem]  # The worst first.
    workers: Sequence[Worker] = ()
    queues: Sequence[backlogs.Queue] = ()
    dead_letters: stats.DeadLetters | None = None
    schedule_count: stats.Count | None = None
    next_schedule: JobSchedule | None = None
    handler_count: int = field(default_factory=lambda: len(registry.handlers))

    @property
    def status(self) -> Health:
        return self.problems[0].status if self.problems else Health.OK


def status() -> Health:
    """What `check().status` would be, for less: nothing is counted, and one problem is enough."""
    try:
        workers = stats.live_workers()
        worst = next(_problems(workers, cache(partial(backlogs.queues, workers))), None)
    except db.Error:
        return Health.DOWN
    return worst.status if worst else Health.OK


def check() -> Checkup:
    try:
        workers = stats.live_workers()
        queues = backlogs.queues(workers)
        return Checkup(
            [problem.in_full() for problem in _problems(workers, lambda: queues)],
            workers,
            queues,
            stats.dead_letters(),
            stats.schedule_count(),
            stats.next_schedule(),
        )
    except db.Error as error:
        return unreachable(error)


def unreachable(error: db.Error) -> Checkup:
    return Checkup([Problem(Kind.DATABASE_UNREACHABLE, error=" ".join(str(error).split()))])


def _problems(
    workers: Sequence[Worker], queues: Callable[[], Sequence[backlogs.Queue]]
) -> Iterator[Problem]:
    """The one list of what can be wrong, the worst first. Each is looked for only when asked."""
    # With no working worker, overdue schedules and waiting queues are only that problem again.
    stalled = [worker for worker in workers if worker.stall]
    stall = Problem(
        Kind.STALLED_WORKERS,
        stats.Count(len(stalled)),
        workers=stalled,
        is_everywhere=len(stalled) == len(workers),
    )
    if not workers:
        yield Problem(Kind.NO_WORKER)
    elif stall.is_everywhere:
        yield stall
    elif (overdue := schedule_states.overdue()).values("pk")[:1]:
        yield Problem(Kind.OVERDUE_SCHEDULES, rows=overdue)
    if late := lateness.late():
        yield Problem(Kind.LATE_SCHEDULES, stats.Count(len(late)), late=late[: stats.MOST_NAMED])
    if stalled and not stall.is_everywhere:
        yield stall
    if has_too_many_dead_letters():
        yield Problem(Kind.DEAD_LETTERS, rows=stats.unresolved_dead_letters())
    if (broken := schedule_states.broken()).values("pk")[:1]:
        yield Problem(Kind.BROKEN_SCHEDULES, rows=broken)
    if workers:
        yield from _gaps_in_the_fleet(workers, queues)


def _gaps_in_the_fleet(
    workers: Sequence[Worker], queues: Callable[[], Sequence[backlogs.Queue]]
) -> Iterator[Problem]:
    running = [worker for worker in workers if worker.state == Worker.State.RUNNING]
    if not running:
        yield Problem(Kind.DRAINING)
    may_be_unserved = all(worker.queues for worker in running)
    if may_be_unserved and (unserved := [queue for queue in queues() if not queue.served]):
        yield Problem(Kind.UNSERVED_QUEUES, stats.Count(len(unserved)), queues=unserved)
    if names := sorted(_unknown_job_names(workers)):
        first = names[: stats.MOST_NAMED]
        yield Problem(Kind.UNKNOWN_JOBS, stats.Count(len(names)), job_names=first)
    tolerated = conf.settings().max_queue_lag
    may_lag = tolerated and backlogs.longest_wait() > tolerated
    if may_lag and (lagging := [queue for queue in queues() if queue.lag > tolerated]):
        yield Problem(Kind.LAGGING_QUEUES, stats.Count(len(lagging)), queues=lagging)


def _unknown_job_names(workers: Sequence[Worker]) -> set[str]:
    in_use = stats.scheduled_job_names()
    strange = [name for name in in_use if not any(each.has_handler(name) for each in workers)]
    scheduled = JobSchedule.objects.active().filter(job_name__in=strange, finished=False)
    names = set(scheduled.values_list("job_name", flat=True))
    paused = cache(partial(PausedQueues.read, dialect_of(scheduled.db)))
    for queue, name in pending_lanes(Job.objects.all()):
        # A known name in a queue that nobody serves is that other problem.
        serving = [worker for worker in workers if worker.serves(queue)] or workers
        if not any(worker.has_handler(name) for worker in serving) and not paused().covers(queue):
            names.add(name)
    return names


def has_too_many_dead_letters() -> bool:
    tolerated = conf.settings().dlq_alert_threshold
    return bool(stats.unresolved_dead_letters().values("pk")[tolerated : tolerated + 1])
