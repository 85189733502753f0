"""The instants at which a schedule is due: a rule, in a zone, within a window, by a calendar."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import lru_cache
from itertools import islice
from zoneinfo import ZoneInfo

from ..exceptions import InvalidInputError, InvalidScheduleError
from ..states import OnDayOff
from ..util import values
from ..util.clock import EARLIEST
from . import calendars, instants
from .business_days import BusinessDays
from .expression import MAX_EXPRESSION_LENGTH
from .rules import EPOCH, Every, Rule, read_rule
from .text import require_text
from .zones import MAX_ZONE_LENGTH, SECOND, TICK, read_zone


@dataclass(frozen=True)
class Timetable:
    """A parsed schedule. Create one with `parse`.

    Its times are unmoved: one that a calendar moves keeps its date, and `moved` says when it runs.
    The calendar is looked up on use, which raises CalendarError in a process that lacks it.
    """

    expression: str
    timezone: str
    starts_at: datetime | None
    ends_at: datetime | None
    zone: ZoneInfo = field(compare=False, repr=False)
    rule: Rule = field(compare=False, repr=False)
    calendar: str | None = None
    on_day_off: str = OnDayOff.SKIP.value

    @staticmethod
    def parse(
        expression: str, timezone: str, starts_at: object = None, ends_at: object = None
    ) -> Timetable:
        """Raises `InvalidScheduleError` for wrong input, or for what can never fire."""
        require_text("cron", expression, MAX_EXPRESSION_LENGTH, example="0 3 * * *")
        require_text("timezone", timezone, MAX_ZONE_LENGTH, example="Europe/Berlin")
        start, end = _bound("starts_at", starts_at, timezone), _bound("ends_at", ends_at, timezone)
        return _parse(expression, timezone, start, end)

    def with_calendar(self, calendar: object, on_day_off: object) -> Timetable:
        """Raises `InvalidScheduleError` if the two do not fit together, or do not fit the rule."""
        if calendar is self.calendar is None and on_day_off == OnDayOff.SKIP:
            return self
        try:
            name = calendars.clean(calendar)
            policy = values.choice("on_day_off", on_day_off, choices=OnDayOff.values)
        except InvalidInputError as error:
            raise InvalidScheduleError(error.field, error.reason) from None
        if policy != OnDayOff.SKIP and name is None:
            problem = f"{policy!r} needs a calendar, such as 'weekdays', to say which days are off."
            raise InvalidScheduleError("on_day_off", problem)
        if policy != OnDayOff.SKIP and isinstance(self.rule, Every):
            problem = "an interval can only skip days off. To move a time, write it as cron."
            raise InvalidScheduleError("on_day_off", problem)
        return replace(self, calendar=name, on_day_off=policy)

    @property
    def moves(self) -> bool:
        return self.on_day_off != OnDayOff.SKIP

    def moved(self, due: datetime) -> datetime:
        """When a due time runs, before any jitter."""
        return self._business_days.moved(due) if self.moves else due

    def reached_by(self, instant: datetime) -> datetime:
        """The point after which lie exactly the due times that are `moved` past `instant`."""
        return self._business_days.reached_by(_in_utc(instant)) if self.moves else instant

    def why_off(self, instant: datetime) -> str:
        """The name of the day off on which this falls, if it does."""
        day = instant.astimezone(self.zone).date()
        return calendars.find(self.calendar).why_off(day) if self.calendar else ""

    @property
    def _business_days(self) -> BusinessDays:
        calendar = calendars.find(self.calendar or "")
        return BusinessDays(calendar, self.on_day_off, self.zone, self.rule, self._any_after)

    def window_in_words(self) -> str:
        bounds = {"from": self.starts_at, "until": self.ends_at}.items()
        return " ".join(f"{word} {instants.spell(at, self.zone)}" for word, at in bounds if at)

    def without_window(self) -> Timetable:
        """A copy with no start or end. An interval still counts from the original start."""
        return replace(self, starts_at=None, ends_at=None)

    def next_after(self, instant: datetime) -> datetime | None:
        """The first due instant strictly after `instant`, in UTC; None when no times remain."""
        try:
            search = self._business_days.next_after if self.calendar else self._any_after
            return search(_in_utc(instant))
        except OverflowError:  # Past the year 9999.
            return None

    def _any_after(self, after: datetime) -> datetime | None:
        due = self.rule.next_after(max(after, self.starts_at - TICK) if self.starts_at else after)
        return None if due and self.ends_at and due > self.ends_at else due

    def between(self, first: datetime, until: datetime) -> Iterator[datetime]:
        """The due instants from `first` to `until`, both included."""
        due: datetime | None = first - TICK
        while due and (due := self.next_after(due)) and due <= until:
            yield due

    def newest_between(self, first: datetime, until: datetime, count: int) -> list[datetime]:
        """The last `count` instants of `between`, oldest first, without visiting the others."""
        found: list[datetime] = []
        span = count * SECOND
        while len(found) < count and (latest := self.last_between(first, until)):
            since = latest - min(span, latest - first)
            stretch = list(islice(self.between(since, latest), 2 * count))
            if stretch[-1] < latest:
                span /= 4
            else:
                found, until, span = stretch + found, since - TICK, span * 2
        return found[-count:]

    def last_between(self, first: datetime, until: datetime) -> datetime | None:
        """The latest due instant from `first` to `until`, both included.

        It bisects with `next_after`, so that searching backwards cannot disagree with searching
        forwards.
        """
        until = _in_utc(until)

        def due_after(instant: datetime) -> datetime | None:
            due = self.next_after(instant)
            return due if due and due <= until else None

        latest = due_after(_in_utc(first) - TICK)
        ceiling = until  # Nothing later than this is due.
        while latest and (following := due_after(latest)):
            # Try one period below the ceiling, which finds a regular schedule's last time at once.
            near_end = due_after(max(following, ceiling - (following - latest)))
            latest = near_end or following
            middle = latest + (ceiling - latest) / 2
            if later := due_after(middle):
                latest = later
            else:
                ceiling = middle
        return latest

    def upcoming(self, after: datetime, count: int) -> list[datetime]:
        """The next `count` due instants to run, or as many as remain."""
        first = self.reached_by(after) + TICK
        return list(islice(self.between(first, datetime.max.replace(tzinfo=UTC)), count))


def next_run(
    expression: str, timezone: str, after: datetime, *, starts_at: datetime | None = None
) -> datetime:
    """The first UTC instant strictly after `after` at which `expression` is due in `timezone`."""
    timetable = Timetable.parse(expression, timezone, starts_at)
    due = timetable.next_after(after)
    if due is None:
        raise InvalidScheduleError(
            "cron", f"{timetable.expression!r} has no time left after {after.isoformat()}."
        )
    return due


def _bound(name: str, given: object, timezone: str) -> datetime | None:
    if given is None:
        return None
    zone = read_zone(timezone)
    try:
        return instants.clean(name, given, zone, is_end=name == "ends_at")
    except InvalidInputError as error:
        raise InvalidScheduleError(name, error.reason) from None


@lru_cache(maxsize=4096)
def _parse(
    expression: str, timezone: str, starts_at: datetime | None, ends_at: datetime | None
) -> Timetable:
    zone = read_zone(timezone)
    rule = read_rule(expression, zone, starts_at)
    timetable = Timetable(rule.text, zone.key, starts_at, ends_at, zone, rule)
    if starts_at and ends_at and ends_at < starts_at:
        raise InvalidScheduleError("ends_at", "the end is before the start.")
    if (starts_at or ends_at) and not timetable.next_after(EPOCH):
        bound_name = "ends_at" if ends_at else "starts_at"
        raise InvalidScheduleError(
            bound_name, f"{rule.text!r} has no time {timetable.window_in_words()}."
        )
    return timetable


def _in_utc(instant: datetime) -> datetime:
    if instant.utcoffset() is None:
        raise ValueError(f"Expected an aware datetime, but {instant} has no time zone.")
    return max(instant, EARLIEST).astimezone(UTC)
