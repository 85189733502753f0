"""Which of a schedule's due times still wait for a success."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from ..core import conf, values
from ..exceptions import InvalidScheduleError
from .timing import Timing


class Account(NamedTuple):
    """All that lateness depends on. None of it is in the history, which may have been pruned."""

    timing: Timing
    succeed_within: float | None
    next_run_at: datetime | None
    owed_since: datetime | None
    timed_from: datetime | None
    covered_until: datetime | None = None

    @classmethod
    def read(cls, row: Sequence[Any]) -> "Account":
        """From the values of COLUMNS, and then `covered_until`."""
        split = len(Timing._fields)
        return cls(Timing._make(row[:split]), *row[split:])

    @property
    def next_due(self) -> datetime | None:
        try:
            return self.timing.due_for(self.next_run_at)
        except InvalidScheduleError:
            return self.next_run_at

    def first_owed(self) -> datetime | None:
        """The earliest due time that no success has covered. It may be still to come."""
        covered, timed_from = self.covered_until, self.timed_from
        if self.owed_since and not (covered and covered >= self.owed_since):
            return self.owed_since
        first = self.owed_since or self.next_due
        clear_until = max(filter(None, [covered, timed_from]), default=None)
        if not (first and clear_until and clear_until >= first):
            return first
        try:
            return self.timing.timetable.next_after(clear_until)
        except InvalidScheduleError:
            return None

    def arrears(self) -> datetime | None:
        """The same, if that time has fired. It is what `owed_since` should be."""
        first = self.first_owed() if self.owed_since else None
        upcoming = first and self.next_due
        return None if first and upcoming and first >= upcoming else first

    @property
    def allowance(self) -> timedelta:
        own = self.succeed_within
        return timedelta(seconds=own if values.is_seconds(own) else conf.settings().succeed_within)

    def late_since(self, now: datetime) -> datetime | None:
        first = self.first_owed() if self.allowance else None
        return first if first and now - first > self.allowance + self.timing.offset else None


COLUMNS = (*Timing._fields, *Account._fields[1:-1])
