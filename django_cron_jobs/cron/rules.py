"""The three things that a schedule's `cron` can be: an expression, an interval or one time."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from zoneinfo import ZoneInfo

from ..exceptions import InvalidInputError, InvalidScheduleError
from ..util import durations
from ..util.values import MAX_SECONDS
from . import instants
from .expression import Expression, read_expression
from .text import tidy
from .zones import SECOND, clock_change, readings, wall_time

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)

# By this year no zone has one-off changes left, so an expression that finds no time from here on
# never fires.
STABLE_RULES_YEAR = 2100

# A search passes over about one skipped hour a year, and a year field spans at most 130.
MAX_CLOCK_CHANGES = 150

_INTERVAL = re.compile(r"@? ?every(?! ?week(?:day|end)) ?(.*)", re.IGNORECASE)
_ONE_TIME = re.compile(r"@? ?at\b ?(.*)|([0-9]{4}-.*)", re.IGNORECASE)


def read_rule(typed: str, zone: ZoneInfo, origin: datetime | None) -> Rule:
    text = tidy(typed)
    try:
        if interval := _INTERVAL.fullmatch(text):
            return Every.read(interval[1].lower(), origin or EPOCH)
        if one_time := _ONE_TIME.fullmatch(text):
            return Once.read(one_time[1] or one_time[2] or "", zone)
    except InvalidInputError as error:
        raise InvalidScheduleError("cron", error.reason) from None
    return Cron.read(typed, zone)


@dataclass(frozen=True)
class Every:
    """An interval of elapsed time, counted from `origin`. Clock changes do not affect it."""

    text: str
    period: timedelta
    origin: datetime

    @classmethod
    def read(cls, typed: str, origin: datetime) -> Every:
        def refusal(problem: str) -> InvalidInputError:
            return InvalidInputError("cron", f"{f'every {typed}'.strip()!r} {problem}")

        if re.fullmatch(r"[0-9.]+", typed):
            raise refusal(f"has no unit. Write '@every {typed}s' or '@every {typed}m'.")
        length = re.sub(r"^(?=(second|minute|hour)$)", "1 ", typed)
        if not re.match(r"[-+0-9.]", length) or re.search(r" (at|on) |month|year", length):
            raise refusal(
                "is not an interval such as '@every 90m'. By the calendar, write cron: "
                "'0 3 * * *' is 03:00 each day, '0 3 * * MON' each Monday, '0 3 1 * *' each month."
            )
        if not 1 <= (seconds := durations.parse("cron", length)) <= MAX_SECONDS:
            raise refusal(
                f"is not between one second and {MAX_SECONDS // durations.DAY:,.0f} days."
            )
        period = timedelta(seconds=seconds)
        return cls(f"@every {durations.spell(period.total_seconds())}", period, origin)

    @property
    def least_gap(self) -> float:
        return self.period.total_seconds()

    def next_after(self, after: datetime) -> datetime:
        return self.origin + ((after - self.origin) // self.period + 1) * self.period


@dataclass(frozen=True)
class Once:
    text: str
    instant: datetime
    least_gap = math.inf

    @classmethod
    def read(cls, typed: str, zone: ZoneInfo) -> Once:
        written = instants.read("cron", typed)
        return cls(f"@at {instants.write(written)}", instants.parse("cron", typed, zone))

    def next_after(self, after: datetime) -> datetime | None:
        return self.instant if self.instant > after else None


@dataclass(frozen=True)
class Cron:
    """Maps the wall times that an expression matches to instants, as Debian's cron does.

    A fixed time is due on the first pass of a repeated hour, and at the end of a skipped one. An
    expression that follows the clock is due on both passes, and not at all in a skipped hour.
    Instants are compared in UTC only: within one zone, Python calls the two 01:30s equal.
    """

    text: str
    pattern: Expression
    zone: ZoneInfo

    @classmethod
    def read(cls, typed: str, zone: ZoneInfo) -> Cron:
        pattern = read_expression(typed)
        rule = cls(pattern.text, pattern, zone)
        start = datetime(min(pattern.years, default=STABLE_RULES_YEAR), 1, 1) - timedelta(days=1)
        if rule.next_after(start.replace(tzinfo=UTC)):
            return rule
        if pattern.next_match(start):
            cause = f"the clocks in {zone.key} skip every time it matches. Choose another hour."
        else:
            cause = "no such date exists. For the last day of a month, write L."
        raise InvalidScheduleError("cron", f"{pattern.text!r} never fires: {cause}")

    def next_after(self, after: datetime) -> datetime | None:
        return _cached_next_after(self, after.replace(microsecond=0))

    @property
    def least_gap(self) -> float:
        return self.pattern.least_gap

    def find_next_after(self, after: datetime) -> datetime | None:
        wall = wall_time(after, self.zone)
        due = self._search(wall, after)
        if self.pattern.follows_clock:
            _, second_pass = readings(wall, self.zone)
            if after < second_pass:  # `after` is in the first pass of a repeated hour.
                change = clock_change(after, second_pass, self.zone)
                if due is None or due >= change:
                    return self._search(wall_time(change, self.zone) - SECOND, after)
        return due

    def _search(self, wall: datetime, after: datetime) -> datetime | None:
        """The first due instant past `after`, looking at matches later than `wall`."""
        for _ in range(MAX_CLOCK_CHANGES):
            match = self.pattern.next_match(wall)
            if match is None:
                return None
            first_pass, second_pass = readings(match, self.zone)
            if first_pass > second_pass:  # The clocks skip this time.
                change = clock_change(second_pass, first_pass, self.zone)
                if not self.pattern.follows_clock:
                    return change
                wall = wall_time(change, self.zone) - SECOND
            elif first_pass > after:
                return first_pass
            elif self.pattern.follows_clock:
                return second_pass
            else:  # A fixed time fired in the first pass, so skip the rest of the repeated hour.
                change = clock_change(first_pass, second_pass, self.zone)
                wall = wall_time(change - SECOND, self.zone)
        return None


# Schedules that share an expression ask about the same UTC instants.
_cached_next_after = lru_cache(maxsize=8192)(Cron.find_next_after)

Rule = Cron | Every | Once
