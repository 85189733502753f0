"""Reads a whole cron expression, and matches it against wall time. It knows nothing of zones."""

import re
from bisect import bisect_right
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from difflib import get_close_matches
from functools import lru_cache
from itertools import pairwise

from croniter import CroniterBadDateError, croniter

from ..exceptions import InvalidScheduleError, did_you_mean
from .fields import DAY_NAMES, FIELDS, FieldError
from .text import tidy
from .zones import is_zone_name

MAX_EXPRESSION_LENGTH = 200
_EXAMPLES = {"weekday": "0 3 * * MON-FRI", "weekend": "0 3 * * SAT,SUN"}
_FOR_EXAMPLE = " For example, '0 3 * * *' is 03:00 every day, and '@every 90m' is an interval."

# The rarest date, a given weekday on 29 February, can be 40 years away.
SEARCH_YEARS = 50

NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}


@dataclass(frozen=True)
class Expression:
    text: str
    follows_clock: bool  # The minute or the hour starts with `*`; otherwise its times are fixed.
    years: tuple[int, ...]  # Ascending; empty for every year.
    least_gap: float  # The fewest seconds between two matches, if it matched every day.
    _days: str  # The three fields that choose dates, as croniter reads them.
    _times: tuple[tuple[int, ...], ...]  # Its hours, minutes and seconds, each ascending.

    def next_match(self, wall: datetime) -> datetime | None:
        """The first naive time after `wall` that matches."""
        today, later_today = wall.date(), self._time_after((wall.hour, wall.minute, wall.second))
        day = _first_day(self._days, today if later_today else today + timedelta(days=1))
        # Years are matched here because croniter gives up on one that is far ahead.
        while day and self.years and day.year not in self.years:
            next_year = min((year for year in self.years if year > day.year), default=None)
            day = _first_day(self._days, date(next_year, 1, 1)) if next_year else None
        if day is None:
            return None
        hour, minute, second = (day == today and later_today) or (each[0] for each in self._times)
        return datetime(day.year, day.month, day.day, hour, minute, second)

    def _time_after(self, now: tuple[int, ...]) -> tuple[int, ...] | None:
        """Raise the smallest field that can be raised while the larger ones still match."""
        hours, minutes, _ = self._times
        matching = 0 if now[0] not in hours else 1 if now[1] not in minutes else 2
        for place in range(matching, -1, -1):
            allowed = self._times[place]
            if (index := bisect_right(allowed, now[place])) < len(allowed):
                return *now[:place], allowed[index], *(each[0] for each in self._times[place + 1 :])
        return None


@lru_cache(maxsize=8192)
def _first_day(days: str, day: date) -> date | None:
    """croniter is slow, and most expressions share their days with others."""
    matcher = copy(_day_matcher(days))  # A croniter is stateful, and threads share this one.
    try:
        start = datetime(day.year, day.month, day.day) - timedelta(seconds=1)
        match: datetime = matcher.get_next(datetime, start_time=start)
    except CroniterBadDateError:
        return None
    return match.date()


@lru_cache(maxsize=1024)
def _day_matcher(days: str) -> croniter:
    return croniter(f"0 0 {days}", max_years_between_matches=SEARCH_YEARS)


def read_expression(typed: str) -> Expression:
    text = re.sub(r" ?(,) ?| (-) ", r"\1\2", tidy(typed))
    _refuse_crontab_line(text)
    parts = _seven_fields(text)
    values = []
    for field, part in zip(FIELDS, parts, strict=True):
        try:
            values.append(field.read(part))
        except FieldError as error:
            order = " With more than five fields, the first is seconds." * (text.count(" ") > 4)
            raise _invalid(text, f"has a bad {field.name} field: {error}{order}") from None

    _, minute, hour, day, _, weekday, year = parts
    if day != "*" and weekday != "*":
        _refuse_ambiguous_days(text, day, weekday)
    times = tuple(
        tuple(range(field.size) if "*" in allowed else sorted(map(int, allowed)))
        for field, allowed in zip(FIELDS, values[:3], strict=False)
    )
    return Expression(
        text=text,
        follows_clock=minute.startswith("*") or hour.startswith("*"),
        years=() if year == "*" else tuple(sorted(map(int, values[-1]))),
        least_gap=_least_gap(*times),
        _days=" ".join(map(",".join, values[3:6])),
        _times=times[::-1],
    )


def _least_gap(*time_fields: Sequence[int]) -> float:
    gaps, span = [], 0
    for numbers, unit in zip(time_fields, (1, 60, 3600), strict=True):
        gaps += [(later - earlier) * unit - span for earlier, later in pairwise(numbers)]
        span += (numbers[-1] - numbers[0]) * unit
    return min([*gaps, 86_400 - span])


def _seven_fields(text: str) -> list[str]:
    if example := _EXAMPLES.get(text.lower().strip("@s").removeprefix("every ")):
        raise _invalid(text, f"names no time of day. For 03:00 on those days, write {example!r}.")
    parts = (_expand_nickname(text) if text.startswith("@") else text).split()
    if not 5 <= len(parts) <= 7:
        raise _invalid(
            text,
            f"needs five fields (minute, hour, day of month, month, day of week), not {len(parts)}."
            + (did_you_mean(text, NICKNAMES) or _FOR_EXAMPLE),
        )
    if len(parts) == 5:
        parts.insert(0, "0")
    second, minute, hour, day, month, weekday, year = [*parts, "*"][:7]
    day, weekday = ("*" if part == "?" else part for part in (day, weekday))
    return [second, minute, hour, day, month, weekday, year]


def _expand_nickname(text: str) -> str:
    nickname = text.lower()
    if nickname in NICKNAMES:
        return NICKNAMES[nickname]
    if nickname == "@reboot":
        raise _invalid(text, "names no time. To run something at start-up, enqueue it then.")
    advice = did_you_mean(text, NICKNAMES) or f" Use one of {', '.join(NICKNAMES)}."
    raise _invalid(text, f"is not a known nickname.{advice}")


def _refuse_crontab_line(text: str) -> None:
    """Raise an error that names any zone, command or comment pasted along with the schedule."""
    words = text.split()
    shortest = 1 if text.startswith("@") else 5
    if re.match(r"(CRON_)?TZ ?=", text, re.IGNORECASE) or (
        len(words) > shortest and is_zone_name(words[-1])
    ):
        raise _invalid(text, "includes a time zone. Give that as the schedule's timezone instead.")
    if text.startswith("#"):
        raise _invalid(text, "is a crontab comment. Give only the schedule, without the '#'.")
    if not re.match(r"[0-9*]|@(?!every)", text):
        return
    for position in range(shortest, len(words)):
        if not _resembles_field(words[position]):
            schedule, rest = " ".join(words[:position]), " ".join(words[position:])
            raise _invalid(
                text,
                f"looks like a whole crontab line. Give only the schedule, {schedule!r}, "
                f"without the command or comment {rest!r}.",
            )


def _resembles_field(word: str) -> bool:
    """Whether a word after the fifth is more likely a weekday or year, even a mistyped one."""
    if re.match(r"[*?0-9]", word):
        return True
    name = re.match("[A-Z]*", word.upper())
    spellings = [*DAY_NAMES, *(day[:3] for day in DAY_NAMES), "L", "H", "R"]
    return bool(name and get_close_matches(name[0], spellings, cutoff=0.7))


def _refuse_ambiguous_days(text: str, day: str, weekday: str) -> None:
    if day.startswith("*") or weekday.startswith("*"):
        raise _invalid(
            text,
            "has a step on '*' in one day field while the other is restricted. Some crons then "
            "need both to match and others either. Set one to '*', or, for either, write the "
            "step on a range, as in 1-31/2.",
        )
    if re.search("[#L]", weekday.upper()) or "W" in day.upper():
        raise _invalid(
            text,
            "uses #, W or a last weekday while the other day field is restricted. "
            "Set the other one to '*', or use two schedules.",
        )


def _invalid(text: str, problem: str) -> InvalidScheduleError:
    return InvalidScheduleError("cron", f"{text!r} {problem}")
