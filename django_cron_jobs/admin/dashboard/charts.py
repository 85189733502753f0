"""The geometry of the SVG bar charts, in percentages so that they fit any width."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from statistics import median
from typing import Any

from django.db.models import Sum
from django.utils import timezone
from django.utils.translation import gettext as _

from ...models import HourlyTally, Job
from ...util import clock
from ..schedules.rows import describe_run

HOURS = 24
OUTCOMES = ("failed", "retried", "completed")  # Stacked in this order, from the bottom.
_MIN_HEIGHT = 3  # In percent, so that one failure among thousands is still visible.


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


def durations(runs: Sequence[Job]) -> dict[str, Any] | None:
    timed = [(job, job.duration) for job in runs if job.duration and job.duration > 0]
    if not timed:
        return None
    seconds = [took for _job, took in timed]
    bars = [
        _bar(place, max(len(timed), HOURS), {job.status: took}, max(seconds), describe_run(job))
        for place, (job, took) in enumerate(timed)
    ]
    return {"bars": bars, "median": median(seconds), "longest": max(seconds)}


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
