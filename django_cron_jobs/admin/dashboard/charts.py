"""The geometry of the SVG bar charts, in percentages so that they fit any width."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from statistics import median
from typing import Any

from django.db.models import Sum
from django.utils import timezone
from django.utils.translation import gettext as _

from ...models import HourlyTally, Job, JobSchedule
from ...monitoring import trends
from ...states import FINISHED
from ...util import clock
from .. import display
from ..schedules.rows import describe_run

HOURS = 24
OUTCOMES = ("failed", "retried", "completed")  # Stacked in this order, from the bottom.
_MIN_HEIGHT = 3  # In percent, so that one failure among thousands is still visible.
_INSTANT = 1e-6  # Seconds, which give a run that never started a bar of that height.
_FURTHEST_LINE = 4  # Times the longest run. A higher line would flatten the bars.
_STEADY, _NOISE = 1.2, 0.05  # A change is a trend if it exceeds this factor, plus these seconds.


def outcomes() -> dict[str, Any]:
    """How attempts ended in each of the last 24 hours."""
    this_hour = clock.now().replace(minute=0, second=0, microsecond=0)
    hours = [this_hour - timedelta(hours=ago) for ago in reversed(range(HOURS))]
    tallies = HourlyTally.objects.filter(hour__gte=hours[0]).values_list("hour")
    sums = {hour: rest for hour, *rest in tallies.annotate(*(Sum(name) for name in OUTCOMES))}
    counts = [dict(zip(OUTCOMES, sums.get(hour, (0, 0, 0)), strict=True)) for hour in hours]
    peak = max(sum(each.values()) for each in counts)
    wording = _("%(hour)s: %(completed)d completed, %(retried)d retried, %(failed)d failed")
    bars = [
        _bar(place, HOURS, each, peak, wording % {"hour": _hour(hour), **each})
        for place, (hour, each) in enumerate(zip(hours, counts, strict=True))
    ]
    for bar, hour in zip(bars[::4], hours[::4], strict=True):
        bar["label"] = _hour(hour)
    totals = {outcome: sum(each[outcome] for each in counts) for outcome in OUTCOMES}
    zone = timezone.get_current_timezone_name()
    return {"bars": bars, "peak": peak, "totals": totals, "zone": zone}


def durations(schedule: JobSchedule, runs: Sequence[Job]) -> dict[str, Any] | None:
    """A bar for each run that has ended, and lines at the schedule's timeout and interval."""
    ended = [job for job in runs if job.status in FINISHED]
    if not (seconds := [job.duration for job in ended if job.duration and job.duration > 0]):
        return None
    limits = {"timeout": trends.timeout_of(schedule), "interval": trends.interval_of(schedule)}
    near = {name: at for name, at in limits.items() if at and at <= _FURTHEST_LINE * max(seconds)}
    peak, places = max([*seconds, *near.values()]), max(len(ended), HOURS)
    bars = [
        _bar(place, places, _parts(job), peak, describe_run(job)) for place, job in enumerate(ended)
    ]
    bars[0]["label"] = f"{timezone.localtime(ended[0].first_due):%Y-%m-%d %H:%M}"
    return {
        "bars": bars,
        "lines": [(name, f"{100 - 100 * at / peak:.2f}%") for name, at in near.items()],
        "drawn": near,
        **limits,
        "median": median(seconds),
        "longest": max(seconds),
        "trend": _in_words(trends.Trend.of(ended)),
        "has_saves": any(len(each["segments"]) > 1 for each in bars),
    }


def _parts(job: Job) -> dict[str, float]:
    """Only a durable run's longest stretch counts against the timeout, so it is drawn apart."""
    took = max(job.duration or 0, _INSTANT)
    stretch = job.longest_stretch or took
    if stretch > took * (1 - _MIN_HEIGHT / 100):
        return {job.status: took}
    return {job.status: stretch, "rest": took - stretch}


def _in_words(trend: trends.Trend | None) -> str:
    if not trend:
        return ""
    wording = _("Steady: the last %(runs)d runs took about %(now)s.")
    if trend.now > _STEADY * trend.before + _NOISE:
        wording = _("Slower: the last %(runs)d runs took about %(now)s, up from %(before)s.")
    elif trend.before > _STEADY * trend.now + _NOISE:
        wording = _("Faster: the last %(runs)d runs took about %(now)s, down from %(before)s.")
    times = {"before": display.duration(trend.before), "now": display.duration(trend.now)}
    return wording % {"runs": trend.runs, **times}


def _bar(
    place: int, places: int, amounts: dict[str, Any], peak: float, title: str
) -> dict[str, Any]:
    room = 100 - _MIN_HEIGHT * (len(amounts) - 1)
    top, segments = 100.0, []
    for state, amount in amounts.items():
        if amount:
            height = max(room * amount / peak, _MIN_HEIGHT)
            top -= height
            segments.append({"state": state, "y": f"{top:.2f}%", "height": f"{height:.2f}%"})
    x, width = f"{100 * place / places:.2f}%", f"{80 / places:.2f}%"
    return {"x": x, "width": width, "title": title, "segments": segments}


def _hour(instant: datetime) -> str:
    return timezone.localtime(instant).strftime("%H:%M")
