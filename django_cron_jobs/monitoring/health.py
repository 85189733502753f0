"""Whether jobs are getting done, and if not, why."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import partial
from typing import Any

from django import db
from django.db.models import QuerySet

from ..core import conf, registry
from ..models import JobSchedule, Worker
from . import schedule_states, stats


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


_SENTENCES = {
    Kind.DATABASE_UNREACHABLE: "The database cannot be used: {names}",
    Kind.NO_WORKER: "No worker is alive. Start one with: python manage.py runjobs",
    Kind.OVERDUE_SCHEDULES: "{count} schedule(s) overdue although a worker is alive: {names}",
    Kind.DEAD_LETTERS: "{count} unresolved dead letter(s), above the threshold of {threshold}",
    Kind.BROKEN_SCHEDULES: "{count} schedule(s) disabled by an error: {names}",
    Kind.UNSERVED_QUEUES: "{count} queue(s) with due jobs and no worker: {names}",
    Kind.STALLED_WORKERS: "{count} worker(s) alive but unable to work. See the log of: {names}",
}
_STOPS_JOBS = {Kind.DATABASE_UNREACHABLE, Kind.NO_WORKER, Kind.OVERDUE_SCHEDULES}


@dataclass(frozen=True)
class Problem:
    """One reason for not being healthy, as values that a page can translate and link."""

    kind: Kind
    count: stats.Count | None = None
    schedules: Sequence[JobSchedule] = ()  # The first few.
    queues: Sequence[stats.Queue] = ()
    workers: Sequence[Worker] = ()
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
        return [each.name for each in (*self.schedules, *self.queues, *self.workers)]  # type: ignore[attr-defined]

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
    queues: Sequence[stats.Queue] = ()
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
        worst = next(_problems(workers, partial(stats.queues, workers)), None)
    except db.Error:
        return Health.DOWN
    return worst.status if worst else Health.OK


def check() -> Checkup:
    try:
        workers = stats.live_workers()
        queues = stats.queues(workers)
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
    workers: Sequence[Worker], queues: Callable[[], Sequence[stats.Queue]]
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
    if stalled and not stall.is_everywhere:
        yield stall
    if has_too_many_dead_letters():
        yield Problem(Kind.DEAD_LETTERS, rows=stats.unresolved_dead_letters())
    if (broken := schedule_states.broken()).values("pk")[:1]:
        yield Problem(Kind.BROKEN_SCHEDULES, rows=broken)
    running = [worker for worker in workers if worker.state == Worker.State.RUNNING]
    may_be_unserved = workers and all(worker.queues for worker in running)
    if may_be_unserved and (unserved := [queue for queue in queues() if not queue.served]):
        yield Problem(Kind.UNSERVED_QUEUES, stats.Count(len(unserved)), queues=unserved)


def has_too_many_dead_letters() -> bool:
    tolerated = conf.settings().dlq_alert_threshold
    return bool(stats.unresolved_dead_letters().values("pk")[tolerated : tolerated + 1])
