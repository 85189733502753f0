"""Whether jobs are getting done, and if not, why."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from django import db
from django.db.models import QuerySet

from ..handlers import registry
from ..models import Job, JobSchedule, Worker
from . import backlogs, checks, stats
from .checks import CHECKS, Check, Health
from .fleet import Fleet, has_found

_AFFECTING_HEALTH = [each for each in CHECKS if each.health != Health.OK]


@dataclass(frozen=True)
class Problem:
    """A check that has found something."""

    check: Check
    status: Health
    count: stats.Count = stats.Count(0)  # noqa: RUF009 (it is frozen)
    first: Sequence[Any] = ()  # The first few of the things that are affected.
    error: str = ""

    @property
    def kind(self) -> str:
        return self.check.kind

    @property
    def headline(self) -> str:
        return self.check.headline_for(self.count)

    @property
    def has_more(self) -> bool:
        return self.count.value > len(self.first)

    @property
    def names(self) -> list[str]:
        """Of schedules, queues, workers or handlers. Dead letters are only counted."""
        return [getattr(each, "name", each) for each in self.first if not isinstance(each, Job)]

    def __str__(self) -> str:
        details = map(self.check.detail, self.first)
        named = [
            f"{name} ({detail})" if detail else name
            for name, detail in zip(self.names, details, strict=False)
        ]
        about = self.error or ", ".join(named + ["..."] * (bool(named) and self.has_more))
        return f"{self.headline}{about and ': '}{about}. {self.check.advice}".rstrip()


@dataclass(frozen=True)
class Checkup:
    """If the database is unreachable, that is the only problem, and the figures are empty."""

    problems: Sequence[Problem]  # The worst first.
    workers: Sequence[Worker] = ()
    queues: Sequence[backlogs.Queue] = ()
    dead_letters: stats.DeadLetters | None = None
    schedule_count: stats.Count | None = None
    next_schedule: JobSchedule | None = None
    handler_count: int = field(default_factory=lambda: len(registry.handlers))

    @property
    def status(self) -> Health:
        return next((each.status for each in self.problems if each.status != Health.OK), Health.OK)


def status() -> Health:
    """The same as `check().status`, but cheaper: it counts nothing, and stops at one problem."""
    fleet = Fleet()
    try:
        failing = (each for each in _AFFECTING_HEALTH if has_found(each.find(fleet)))
        return next((each.status(fleet) for each in failing), Health.OK)
    except db.Error:
        return Health.DOWN


def check() -> Checkup:
    return run_checks(_AFFECTING_HEALTH)


def run_checks(chosen: Iterable[Check]) -> Checkup:
    fleet = Fleet()
    try:
        return Checkup(
            [problem for each in chosen if (problem := _run(each, fleet))],
            fleet.workers,
            fleet.queues,
            stats.dead_letters(),
            stats.schedule_count(),
            stats.next_schedule(),
        )
    except db.Error as error:
        return unreachable(error)


def unreachable(error: db.Error) -> Checkup:
    cause = " ".join(str(error).split())
    return Checkup([Problem(checks.DATABASE_UNREACHABLE, Health.DOWN, error=cause)])


def _run(each: Check, fleet: Fleet) -> Problem | None:
    found = each.find(fleet)
    if isinstance(found, bool):
        return Problem(each, each.status(fleet)) if found else None
    if not (first := list(found[: stats.MOST_NAMED])):
        return None
    count = stats.count(found) if isinstance(found, QuerySet) else stats.Count(len(found))
    return Problem(each, each.status(fleet), count, first)
