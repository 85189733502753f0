"""What there are alerts about: how each kind of trouble is found, and how it is told."""

from collections import Counter
from collections.abc import Callable
from datetime import datetime
from typing import NamedTuple

from ..core.text import clip, one_line
from ..models import JobSchedule, Worker
from . import health, lateness, schedule_states, stats

_MOST_NAMES = 500
_DEAD_LETTERS_SAMPLED = 200


class Story(NamedTuple):
    headline: str  # It becomes a mail's subject, so it quotes nobody's text.
    causes: list[str]
    advice: str

    def __str__(self) -> str:
        causes = "\n".join(f"- {one_line(clip(cause, 500))}" for cause in self.causes)
        return f"{self.headline}.\n\n{causes}\n\n{self.advice}"


class Trouble(NamedTuple):
    kind: str
    find: Callable[[], list[str]]  # The names in that trouble. While none is, one statement.
    tell: Callable[[list[str]], Story]
    subject: str = ""  # Stands for all its names. The first release expects that of dead letters.
    is_gradual: bool = False  # Those in it arrive over some seconds, so even its first mail waits.

    def subjects_for(self, names: list[str]) -> list[str]:
        return [self.subject] if self.subject and names else names


def _find_dead_letters() -> list[str]:
    return dead_letter_names() if health.has_too_many_dead_letters() else []


def dead_letter_names(failed_by: datetime | None = None) -> list[str]:
    newest = stats.unresolved_dead_letters().reverse().values_list("name", flat=True)
    if failed_by:
        newest = newest.filter(finished_at__lte=failed_by)
    return sorted(set(newest[: stats.MOST_COUNTED]))


def _tell_of_dead_letters(names: list[str]) -> Story:
    unresolved = stats.unresolved_dead_letters()
    theirs = unresolved.filter(name__in=names[: stats.MOST_NAMED]).reverse()
    sample = list(
        theirs.values_list("name", "error_type", "id", "last_error")[:_DEAD_LETTERS_SAMPLED]
    )
    examples = {row[:2]: row[2:] for row in reversed(sample)}
    commonest = [
        cause for cause, _ in Counter(row[:2] for row in sample).most_common(stats.MOST_NAMED)
    ]
    return Story(
        f"{stats.count(unresolved)} job(s) failed for good, and are in the dead letter queue",
        ["{} #{}: {}".format(cause[0], *examples[cause]) for cause in commonest]
        + _the_rest(names, told={name for name, _ in commonest}),
        "Replay or resolve them under Cron jobs > Dead letters in the admin, or start from: "
        "python manage.py jobs dlq",
    )


def _find_late_schedules() -> list[str]:
    return [each.name for each in lateness.late()]


def _tell_of_late_schedules(names: list[str]) -> Story:
    wanted = set(names)
    first = lateness.first_few([each for each in lateness.late() if each.name in wanted])
    return Story(
        f"{len(names)} schedule(s) late",
        [f"{each.schedule.name}: {each}" for each in first]
        + _the_rest(names, told={each.schedule.name for each in first}),
        "See Cron jobs in the admin, or: python manage.py jobs show NAME",
    )


def _the_rest(names: list[str], told: set[str]) -> list[str]:
    rest = [name for name in names if name not in told][:_MOST_NAMES]
    return [f"Also: {', '.join(rest[at : at + 10])}" for at in range(0, len(rest), 10)]


def _find_broken_schedules() -> list[str]:
    newest = schedule_states.broken().order_by("next_run_at", "-pk")
    return list(newest.values_list("name", flat=True)[:_MOST_NAMES])


def _tell_of_broken_schedules(names: list[str]) -> Story:
    named = JobSchedule.objects.filter(name__in=names[: stats.MOST_NAMED])
    return Story(
        f"{len(names)} schedule(s) disabled by an error",
        [f"{name}: {error}" for name, error in named.values_list("name", "last_error")],
        "Nothing runs for them until they are corrected. See Cron jobs > Schedules in the admin, "
        "or: python manage.py jobs list",
    )


def _find_lost_workers() -> list[str]:
    lost = Worker.objects.filter(state=Worker.State.LOST).order_by("-pk")
    return list(lost.values_list("name", flat=True)[:_MOST_NAMES])


def _tell_of_lost_workers(names: list[str]) -> Story:
    named = Worker.objects.filter(name__in=names[: stats.MOST_NAMED])
    return Story(
        f"{len(names)} worker(s) found dead",
        [
            f"{name}: no heartbeat since {heartbeat_at:%Y-%m-%d %H:%M:%S} UTC"
            for name, heartbeat_at in named.values_list("name", "heartbeat_at")
        ],
        "Their jobs were rescued. Look in the host's logs for a kill, a lack of memory or a lost "
        "network. To see who is left: python manage.py jobs health",
    )


def _find_stalled_workers() -> list[str]:
    stalled = Worker.objects.alive().exclude(stall=None).order_by("pk")
    return list(stalled.values_list("name", flat=True)[:_MOST_NAMES])


def _tell_of_stalled_workers(names: list[str]) -> Story:
    named = Worker.objects.filter(name__in=names[: stats.MOST_NAMED]).only("name", "stall")
    return Story(
        f"{len(names)} worker(s) alive but unable to work",
        [f"{worker.name}: {worker.get_stall_display()}" for worker in named],
        "Each one's log says more. To see who is working: python manage.py jobs health",
    )


TROUBLES = (
    Trouble("dead_letters", _find_dead_letters, _tell_of_dead_letters, "dead letter queue"),
    Trouble("late_schedules", _find_late_schedules, _tell_of_late_schedules, is_gradual=True),
    Trouble("stalled_workers", _find_stalled_workers, _tell_of_stalled_workers),
    Trouble("broken_schedules", _find_broken_schedules, _tell_of_broken_schedules),
    Trouble("lost_workers", _find_lost_workers, _tell_of_lost_workers),
)
