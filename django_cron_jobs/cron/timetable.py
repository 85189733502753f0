"""The instants at which a schedule is due: a rule, in a zone, within a window."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from itertools import islice
from zoneinfo import ZoneInfo

from ..exceptions import InvalidInputError, InvalidScheduleError
from ..util.clock import EARLIEST
from . import instants
from .expression import MAX_EXPRESSION_LENGTH
from .rules import EPOCH, Rule, read_rule
from .text import require_text
from .zones import MAX_ZONE_LENGTH, SECOND, read_zone

TICK = timedelta.resolution


@dataclass(frozen=True)
class Timetable:
    """A parsed schedule. Create one with `parse`."""

    expression: str
    timezone: str
    starts_at: datetime | None
    ends_at: datetime | None
    zone: ZoneInfo = field(compare=False, repr=False)
    rule: Rule = field(compare=False, repr=False)

    @staticmethod
    def parse(
        expression: str, timezone: str, starts_at: object = None, ends_at: object = None
    ) -> Timetable:
        """Raises `InvalidScheduleError` for wrong input, or for what can never fire."""
        require_text("cron", expression, MAX_EXPRESSION_LENGTH, example="0 3 * * *")
        require_text("timezone", timezone, MAX_ZONE_LENGTH, example="Europe/Berlin")
        start, end = _bound("starts_at", starts_at, timezone), _bound("ends_at", ends_at, timezone)
        return _parse(expression, timezone, start, end)

    def window_in_words(self) -> str:
        bounds = {"from": self.starts_at, "until": self.ends_at}.items()
        return " ".join(f"{word} {instants.spell(at, self.zone)}" for word, at in bounds if at)

    def without_window(self) -> Timetable:
        """A copy with no start or end. An interval still counts from the original start."""
        return replace(self, starts_at=None, ends_at=None)

    def next_after(self, instant: datetime) -> datetime | None:
        """The first due instant strictly after `instant`, in UTC; None when no times remain."""
        try:
            after = _in_utc(instant)
            due = self.rule.next_after(
                max(after, self.starts_at - TICK) if self.starts_at else after
            )
        except OverflowError:  # Past the year 9999.
            return None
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
        """The next `count` due instants, or as many as remain."""
        return list(islice(self.between(after + TICK, datetime.max.replace(tzinfo=UTC)), count))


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
