"""Whether jobs are getting done, and if not, why."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import StrEnum

from django import db

from .core import conf, registry
from .models import JobSchedule, Worker
from .monitoring import stats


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


_SENTENCES = {
    Kind.DATABASE_UNREACHABLE: "The database cannot be used: {names}",
    Kind.NO_WORKER: "No worker is alive. Start one with: python manage.py runjobs",
    Kind.OVERDUE_SCHEDULES: "{count} schedule(s) overdue although a worker is alive: {names}",
    Kind.DEAD_LETTERS: "{count} unresolved dead letter(s), above the threshold of {threshold}",
    Kind.BROKEN_SCHEDULES: "{count} schedule(s) disabled by an error: {names}",
    Kind.UNSERVED_QUEUES: "{count} queue(s) with due jobs and no worker: {names}",
}
_STOPS_JOBS = {Kind.DATABASE_UNREACHABLE, Kind.NO_WORKER, Kind.OVERDUE_SCHEDULES}


@dataclass(frozen=True)
class Problem:
    """One reason for not being healthy, as values that a page can translate and link."""

    kind: Kind
    count: stats.Count | None = None
    schedules: Sequence[JobSchedule] = ()  # The first few.
    queues: Sequence[stats.Queue] = ()
    error: str = ""

    @property
    def status(self) -> Health:
        return Health.DOWN if self.kind in _STOPS_JOBS else Health.DEGRADED

    @property
    def names(self) -> list[str]:
        return [each.name for each in self.schedules] + [each.name for each in self.queues]

    def __str__(self) -> str:
        more = ["..."] if self.count and self.count.value > len(self.names) else []
        return _SENTENCES[self.kind].format(
            count=self.count,
            names=self.error or ", ".join(self.names + more),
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
        if not workers or stats.overdue_schedules().values("pk")[:1]:
            return Health.DOWN
        serves_all = any(w.state == Worker.State.RUNNING and not w.queues for w in workers)
        degraded = (
            stats.too_many_dead_letters()
            or stats.broken_schedules().values("pk")[:1]
            or not (serves_all or all(queue.served for queue in stats.queues(workers)))
        )
    except db.Error:
        return Health.DOWN
    return Health.DEGRADED if degraded else Health.OK


def check() -> Checkup:
    try:
        workers = stats.live_workers()
        queues, dead_letters = stats.queues(workers), stats.dead_letters()
        return Checkup(
            list(_problems(workers, queues, dead_letters)),
            workers,
            queues,
            dead_letters,
            stats.schedule_count(),
            stats.next_schedule(),
        )
    except db.Error as error:
        return unreachable(error)


def unreachable(error: db.Error) -> Checkup:
    return Checkup([Problem(Kind.DATABASE_UNREACHABLE, error=" ".join(str(error).split()))])


def _problems(
    workers: Sequence[Worker], queues: Sequence[stats.Queue], dead_letters: stats.DeadLetters
) -> Iterator[Problem]:
    # With no worker, overdue schedules and waiting queues are only that problem again.
    overdue = stats.summarize(stats.overdue_schedules())
    if not workers:
        yield Problem(Kind.NO_WORKER)
    elif overdue:
        yield Problem(Kind.OVERDUE_SCHEDULES, overdue.count, overdue.first)
    if stats.too_many_dead_letters():
        yield Problem(Kind.DEAD_LETTERS, dead_letters.unresolved)
    if broken := stats.summarize(stats.broken_schedules()):
        yield Problem(Kind.BROKEN_SCHEDULES, broken.count, broken.first)
    if workers and (unserved := [queue for queue in queues if not queue.served]):
        yield Problem(Kind.UNSERVED_QUEUES, stats.Count(len(unserved)), queues=unserved)
