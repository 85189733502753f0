"""Whether a schedule's runs are getting slower, and how near they come to their limits."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import median
from typing import NamedTuple

from django.db.models import Case, F, FloatField, QuerySet, When
from django.db.models.functions import Coalesce, NullIf
from django.utils.translation import gettext as _

from ..cron.timing import shortest_gap
from ..engine.jobs.history import NEAR_TIMEOUT
from ..exceptions import InvalidScheduleError
from ..handlers import registry
from ..models import Job, JobSchedule
from ..states import Status
from ..util import clock, durations, values
from . import stats

_FEWEST_COMPARED = 3
_GAPS_READ = 10


class Trend(NamedTuple):
    """The median durations of the oldest and the newest third of some completed runs."""

    before: float
    now: float
    runs: int  # In each third.

    @classmethod
    def of(cls, runs: Sequence[Job]) -> "Trend | None":
        seconds = [job.duration for job in runs if job.status == Status.COMPLETED and job.duration]
        if len(seconds) < 2 * _FEWEST_COMPARED:
            return None
        count = max(len(seconds) // 3, _FEWEST_COMPARED)
        return cls(median(seconds[:count]), median(seconds[-count:]), count)


def timeout_of(schedule: JobSchedule) -> float:
    if values.is_seconds(schedule.timeout):
        return schedule.timeout
    return float(registry.resolve_options(schedule.job_name).timeout)


def interval_of(schedule: JobSchedule) -> float | None:
    """The fewest seconds between two of its next runs."""
    try:
        timetable = schedule.timing.timetable
        times = [*map(timetable.moved, timetable.upcoming(clock.now(), _GAPS_READ + 1))]
    except InvalidScheduleError:
        return None
    return shortest_gap(times)


def near_timeout() -> QuerySet[JobSchedule]:
    """Those whose last completed run came near the timeout that they have now."""
    names = defaultdict(list)
    for name in registry.handlers:
        names[float(registry.resolve_options(name).timeout)].append(name)
    by_handler = (When(job_name__in=each, then=timeout) for timeout, each in names.items())
    # Without the handler its timeout is unknown, so trust the worker that ran it.
    usual = Case(*by_handler, default=F("stats__near_timeout"), output_field=FloatField())
    allowed = NullIf(Coalesce("timeout", usual), 0.0)
    current = stats.schedules().filter(retired_at=None).exclude(enabled=False)
    # The first condition is for the index.
    slow = current.filter(
        stats__near_timeout__gt=0, stats__near_timeout__gte=allowed * NEAR_TIMEOUT
    )
    return slow.order_by("-stats__near_timeout")


def share_of_timeout(schedule: JobSchedule) -> str:
    took, allowed = map(durations.rounded, (schedule.stats.near_timeout, timeout_of(schedule)))
    return _("%(took)s of %(allowed)s") % {"took": took, "allowed": allowed}
