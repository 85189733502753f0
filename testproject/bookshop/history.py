"""Gives the demo a past, by really running its jobs under a clock that is set back."""

import random
import time
from datetime import datetime, timedelta

from django.utils import timezone

from django_cron_jobs import testing
from django_cron_jobs.util import clock  # Private. A real project has no need to set it.

_MONTH = timedelta(days=32)
_days_ago: float | None = None  # While the past is being run.


def take_minutes(minutes: float, more_each_day: float = 0) -> None:
    """Take about this long in the past, and only a moment today."""
    if _days_ago is None or clock.offset is None:
        time.sleep(random.uniform(1, 3))
    else:
        clock.offset += 60 * (minutes - more_each_day * _days_ago) * random.uniform(0.95, 1.05)


def run_last_month(names: list[str]) -> None:
    now = timezone.now()
    for name in names:
        [schedule] = testing.load_schedules(name, now=now - _MONTH)
        for instant in schedule.times(now - _MONTH, now - timedelta(hours=1)):
            _run_at(instant, now)


def _run_at(instant: datetime, now: datetime) -> None:
    global _days_ago
    _days_ago = (now - instant) / timedelta(days=1)
    with clock.running_from(instant):
        testing.tick()
    _days_ago = None
