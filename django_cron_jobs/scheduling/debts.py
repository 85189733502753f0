"""Which of a schedule's due times still wait for a success."""

from datetime import datetime, timedelta
from typing import NamedTuple

from ..core import conf
from ..core.values import MAX_SECONDS
from ..cron import Timetable
from ..exceptions import InvalidScheduleError


class Account(NamedTuple):
    """All that lateness depends on. None of it is in the history, which may have been pruned."""

    cron: str
    timezone: str
    succeed_within: float | None
    next_run_at: datetime | None
    owed_since: datetime | None
    timed_from: datetime | None
    covered_until: datetime | None = None

    def first_owed(self) -> datetime | None:
        """The earliest due time that no success has covered. It may be still to come."""
        covered, timed_from = self.covered_until, self.timed_from
        if self.owed_since and not (covered and covered >= self.owed_since):
            return self.owed_since
        first = self.owed_since or self.next_run_at
        clear_until = max(filter(None, [covered, timed_from]), default=None)
        if not (first and clear_until and clear_until >= first):
            return first
        try:
            return Timetable.parse(self.cron, self.timezone).next_after(clear_until)
        except InvalidScheduleError:
            return None

    def arrears(self) -> datetime | None:
        """The same, if that time has fired. It is what `owed_since` should be."""
        first = self.first_owed() if self.owed_since else None
        return first if first and (not self.next_run_at or first < self.next_run_at) else None

    @property
    def allowance(self) -> timedelta:
        own = self.succeed_within
        is_sound = isinstance(own, int | float) and 0 <= own <= MAX_SECONDS  # SQL can set any.
        return timedelta(seconds=own or 0 if is_sound else conf.settings().succeed_within)

    def late_since(self, now: datetime) -> datetime | None:
        first = self.first_owed() if self.allowance else None
        return first if first and now - first > self.allowance else None
