"""Doing a firing's work before its instant, so that only the commit is left for then."""

import time
from collections.abc import Callable
from datetime import datetime, timedelta

from ..engine.schedules import fire
from ..models import JobSchedule
from ..util import clock

LONGEST_LEAD = timedelta(seconds=0.05)
_MARGIN = 1.5  # A firing begins this many times as early as the last one needed to.


class EarlyFiring:
    def __init__(self, *, is_enabled: bool) -> None:
        self._is_enabled, self._lead = is_enabled, LONGEST_LEAD
        self._tried_for: datetime | None = None

    def begins_at(self, instant: datetime | None) -> datetime | None:
        """When to wake for a firing: early the first time, and on the instant for what is left."""
        if instant and self._is_enabled and instant != self._tried_for and instant > clock.now():
            return instant - self._lead
        return instant

    def run(self, instant: datetime | None, may_fire: Callable[[], bool]) -> list[str]:
        """If the instant is near, return just after it, with the name of each job that it made."""
        begins_at, began = self.begins_at(instant), clock.now()
        if not (instant and begins_at and begins_at <= began < instant):
            return []
        self._tried_for = instant

        def wait() -> None:
            now = clock.now()
            self._lead = min(_MARGIN * (now - began), LONGEST_LEAD)
            time.sleep(max(0, (instant - now).total_seconds()))

        rows = fire.fire_ahead(JobSchedule.objects.all(), instant, wait) if may_fire() else []
        return [row["name"] for row in rows]
