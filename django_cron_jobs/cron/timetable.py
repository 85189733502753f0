"""Maps the wall times that an expression matches to instants, as Debian's cron does.

A fixed time is due on the first pass of a repeated hour, and at the end of a skipped one. An
expression that follows the clock is due on both passes, and not at all in a skipped hour.
Instants are compared in UTC only: within one zone, Python calls the two 01:30s equal.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from zoneinfo import ZoneInfo

from django_cron_jobs.core.clock import EARLIEST
from django_cron_jobs.cron.expression import MAX_EXPRESSION_LENGTH, Expression, read_expression
from django_cron_jobs.cron.text import require_text
from django_cron_jobs.cron.zones import (
    MAX_ZONE_LENGTH,
    SECOND,
    clock_change,
    read_zone,
    readings,
    wall_time,
)
from django_cron_jobs.exceptions import InvalidScheduleError

# By this year every zone is on its standing rule, so what never fires from here on is a mistake.
SETTLED_YEAR = 2100

# A search passes over about one skipped hour a year, and a year field spans at most 130.
MAX_CLOCK_CHANGES = 150


@dataclass(frozen=True)
class Timetable:
    """The instants at which an expression is due in a zone. Make one with `parse`."""

    expression: str
    timezone: str
    zone: ZoneInfo = field(compare=False, repr=False)
    _pattern: Expression = field(compare=False, repr=False)

    @staticmethod
    def parse(expression: str, timezone: str) -> Timetable:
        """Raises `InvalidScheduleError` for wrong input, or an expression that can never fire."""
        require_text("cron", expression, MAX_EXPRESSION_LENGTH, example="0 3 * * *")
        require_text("timezone", timezone, MAX_ZONE_LENGTH, example="Europe/Berlin")
        return _parse(expression, timezone)

    def next_after(self, instant: datetime) -> datetime | None:
        """The first due instant strictly after `instant`, in UTC; None when no times remain."""
        try:
            after = _in_utc(instant).replace(microsecond=0)
            wall = wall_time(after, self.zone)
            due = self._search(wall, after)
            if self._pattern.follows_clock:
                _, second_pass = readings(wall, self.zone)
                if after < second_pass:  # The clocks are about to show earlier times again.
                    change = clock_change(after, second_pass, self.zone)
                    if due is None or due >= change:
                        return self._search(wall_time(change, self.zone) - SECOND, after)
        except OverflowError:  # Past the year 9999.
            return None
        return due

    def last_between(self, first: datetime, until: datetime) -> datetime | None:
        """The latest due instant from `first` to `until`, both included.

        It bisects with `next_after`, so the two cannot disagree.
        """
        until = _in_utc(until)

        def due_after(instant: datetime) -> datetime | None:
            due = self.next_after(instant)
            return due if due and due <= until else None

        latest = due_after(_in_utc(first) - timedelta.resolution)
        ceiling = until  # Nothing later than this is due.
        while latest and (following := due_after(latest)):
            # One period below the ceiling finds the end of a regular schedule at once.
            near_end = due_after(max(following, ceiling - (following - latest)))
            latest = near_end or following
            middle = latest + (ceiling - latest) / 2
            if later := due_after(middle):
                latest = later
            else:
                ceiling = middle
        return latest

    def upcoming(self, after: datetime, count: int) -> list[datetime]:
        """The next `count` due instants, or as many as remain."""
        instants: list[datetime] = []
        while len(instants) < count and (due := self.next_after(after)):
            instants.append(after := due)
        return instants

    def _search(self, wall: datetime, after: datetime) -> datetime | None:
        """The first due instant past `after`, looking at matches later than `wall`."""
        for _ in range(MAX_CLOCK_CHANGES):
            match = self._pattern.next_match(wall)
            if match is None:
                return None
            first_pass, second_pass = readings(match, self.zone)
            if first_pass > second_pass:  # The clocks skip this time.
                change = clock_change(second_pass, first_pass, self.zone)
                if not self._pattern.follows_clock:
                    return change
                wall = wall_time(change, self.zone) - SECOND
            elif first_pass > after:
                return first_pass
            elif self._pattern.follows_clock:
                return second_pass
            else:  # A fixed time has had its turn: go on from the end of the repeated hour.
                change = clock_change(first_pass, second_pass, self.zone)
                wall = wall_time(change - SECOND, self.zone)
        return None


def next_run(expression: str, timezone: str, after: datetime) -> datetime:
    """The first UTC instant strictly after `after` at which `expression` is due in `timezone`."""
    timetable = Timetable.parse(expression, timezone)
    due = timetable.next_after(after)
    if due is None:
        raise InvalidScheduleError(
            "cron", f"{timetable.expression!r} has no time left after {after.isoformat()}."
        )
    return due


@lru_cache(maxsize=4096)
def _parse(expression: str, timezone: str) -> Timetable:
    pattern, zone = read_expression(expression), read_zone(timezone)
    timetable = Timetable(pattern.text, zone.key, zone, pattern)

    start = datetime(min(pattern.years, default=SETTLED_YEAR), 1, 1) - timedelta(days=1)
    if timetable.next_after(start.replace(tzinfo=UTC)):
        return timetable
    if pattern.next_match(start):
        cause = f"the clocks in {zone.key} skip every time it matches. Choose another hour."
    else:
        cause = "no such date exists. For the last day of a month, write L."
    raise InvalidScheduleError("cron", f"{pattern.text!r} never fires: {cause}")


def _in_utc(instant: datetime) -> datetime:
    if instant.utcoffset() is None:
        raise ValueError(f"Expected an aware datetime, but {instant} has no time zone.")
    return max(instant, EARLIEST).astimezone(UTC)
