"""For each check that raises an alert: which names it tracks, and how it explains them."""

from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

from django.db.models import Q, QuerySet

from ..db.bulk import id_in
from ..models import Job, JobSchedule, Worker
from . import late_schedules, masked, stats

_MOST_NAMES = 500
_DEAD_LETTERS_SAMPLED = 200


def _names_in(found: Any) -> list[str]:
    if isinstance(found, QuerySet):
        return list(found.values_list("name", flat=True)[:_MOST_NAMES])
    return [getattr(each, "name", each) for each in found]


class AlertRule(NamedTuple):
    causes: Callable[[list[str]], list[str]] = lambda names: names[:_MOST_NAMES]  # Lines of text.
    names: Callable[[Any], list[str]] = _names_in  # The alert is raised again for each new name.
    total: Callable[[list[str]], stats.Count] = lambda names: stats.Count(len(names))
    subject: str = ""  # If set, the signal's `subjects` has this in place of the names.
    is_gradual: bool = False  # Names tend to come seconds apart, so even the first mail waits.
    # If set, the check runs only once in a WORKER_TIMEOUT, and a name is announced when it has
    # been found for this many of those.
    patience: int | None = None


def _dead_letter_names(letters: QuerySet[Job]) -> list[str]:
    """A child goes by its first ancestor's name, so that a family's failures are one alert."""
    names: set[str] = set()
    jobs = set(letters.reverse().values_list("name", "parent")[: stats.MOST_COUNTED])
    while jobs:
        parents = Job.objects.filter(id_in({parent for _, parent in jobs if parent}))
        found = {
            pk: (name, parent) for pk, name, parent in parents.values_list("id", "name", "parent")
        }
        names.update(name for name, parent in jobs if parent not in found)
        jobs = set(found.values())
    return sorted(names)


def _commonest_errors(names: list[str]) -> list[str]:
    first = names[: stats.MOST_NAMED]
    newest = (
        stats.unresolved_dead_letters()
        .filter(Q(name__in=first) | Q(parent__isnull=False))
        .reverse()
    )
    sample = list(newest.only("name", "error_type", "last_error")[:_DEAD_LETTERS_SAMPLED])
    examples = {(job.name, job.error_type): job for job in reversed(sample)}
    counts = Counter((job.name, job.error_type) for job in sample)
    commonest = dict(counts.most_common(stats.MOST_NAMED))
    shown = masked.jobs(examples[cause] for cause in commonest)
    lines = [f"{job.name} #{job.pk}: {job.last_error}" for job in shown]
    return lines + _list_the_rest(names, told={name for name, _ in commonest})


def _why_late(names: list[str]) -> list[str]:
    wanted = set(names)
    first = late_schedules.first_few(
        [each for each in late_schedules.late() if each.name in wanted]
    )
    lines = [f"{each.schedule.name}: {each}" for each in first]
    return lines + _list_the_rest(names, told={each.schedule.name for each in first})


def _list_the_rest(names: list[str], told: set[str]) -> list[str]:
    rest = [name for name in names if name not in told][:_MOST_NAMES]
    return [f"Also: {', '.join(rest[at : at + 10])}" for at in range(0, len(rest), 10)]


def _why_broken(names: list[str]) -> list[str]:
    named = JobSchedule.objects.filter(name__in=names[: stats.MOST_NAMED])
    return [f"{name}: {error}" for name, error in named.values_list("name", "last_error")]


def _why_stalled(names: list[str]) -> list[str]:
    named = Worker.objects.filter(name__in=names[: stats.MOST_NAMED]).only("name", "stall")
    return [f"{worker.name}: {worker.get_stall_display()}" for worker in named]


def _last_heartbeats(names: list[str]) -> list[str]:
    named = Worker.objects.filter(name__in=names[: stats.MOST_NAMED])
    return [
        f"{name}: no heartbeat since {heartbeat_at:%Y-%m-%d %H:%M:%S} UTC"
        for name, heartbeat_at in named.values_list("name", "heartbeat_at")
    ]


DEAD_LETTERS = AlertRule(
    _commonest_errors,
    names=_dead_letter_names,
    total=lambda names: stats.count(stats.unresolved_dead_letters()),
    subject="dead letter queue",
)
IF_IT_LASTS = AlertRule(patience=4)  # For what also happens briefly in a deploy.
HAS_LASTED = AlertRule(patience=0)  # For a check that itself finds only what has lasted.
LATE_SCHEDULES = AlertRule(_why_late, is_gradual=True)
BROKEN_SCHEDULES = AlertRule(_why_broken)
STALLED_WORKERS = AlertRule(_why_stalled)
LOST_WORKERS = AlertRule(_last_heartbeats)
