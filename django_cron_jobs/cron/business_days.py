"""What a calendar does to due times: which of them remain, and where those on a day off move.

Due times stay unmoved everywhere else. A working day takes its times from one day only: itself if
it has any, or else the latest day off that moves there. So moving keeps times in order.
"""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import date, datetime, time
from zoneinfo import ZoneInfo

from ..states import OnDayOff
from .calendars import DAY, Calendar
from .expression import SEARCH_YEARS
from .rules import Cron, Rule
from .zones import SECOND, TICK, first_reading, readings, wall_time


@dataclass(frozen=True)
class BusinessDays:
    calendar: Calendar
    on_day_off: str
    zone: ZoneInfo
    rule: Rule
    any_after: Callable[[datetime], datetime | None]  # The next due time, ignoring the calendar.

    def next_after(self, after: datetime) -> datetime | None:
        """The first due time after this that is neither skipped nor merged into another."""
        due = first = self.any_after(after)
        while due and first and due.year <= first.year + SEARCH_YEARS:
            if not self.calendar.why_off(day := self._day_of(due)):
                return due
            following = self.calendar.working_day(day)
            source = self._source_among_days_off(day, following)
            if source == day and not self._is_merged(due):
                return due
            if source == day:
                due = self.any_after(due)
            elif resume_on := source if source and source > day else following:
                due = self.any_after(max(due, self._start_of(resume_on) - TICK))
            else:
                return None
        return None

    def moved(self, due: datetime) -> datetime:
        day = self._day_of(due)
        target = self._target(day)
        if target in (None, day):
            return due
        return first_reading(datetime.combine(target, self._time_of_day(due)), self.zone)

    def reached_by(self, instant: datetime) -> datetime:
        """The point after which lie exactly the due times that run after `instant`."""
        day, low, high = self._day_of(instant), instant, instant
        if self.on_day_off == OnDayOff.NEXT:
            low = self._start_of((self.calendar.working_day(day - DAY, -DAY) or day - DAY) + DAY)
            low -= TICK
        else:
            high = self._start_of(self.calendar.working_day(day + DAY) or day + DAY)
        # Bisect, since a day can have 86,400 times.
        while (due := self.next_after(low)) and self.moved(due) <= instant:
            probe = self.next_after(middle := max(due, due + (high - due) / 2))
            if probe and self.moved(probe) <= instant:
                low = probe
            else:
                low, high = due, middle
        return max(low, min(instant, due - TICK) if due else instant)

    def _target(self, day: date) -> date | None:
        return self.calendar.working_day(day, DAY if self.on_day_off == OnDayOff.NEXT else -DAY)

    def _source_among_days_off(self, day: date, following: date | None) -> date | None:
        """Of the days off from `day` to the `following` working day, the one whose times run."""
        target = None if self.on_day_off == OnDayOff.SKIP else self._target(day)
        if target is None or self._first_day_from(target) == target:
            return None
        while following and (later := self._first_day_from(day + DAY)) and later < following:
            day = later
        return day

    def _first_day_from(self, day: date) -> date | None:
        due = self.any_after(self._start_of(day) - TICK)
        return due and max(day, self._day_of(due))

    def _is_merged(self, due: datetime) -> bool:
        """Whether a clock change makes a later time of the same day land together with this."""
        is_due_on_both_passes = isinstance(self.rule, Cron) and self.rule.pattern.follows_clock
        if is_due_on_both_passes and due < readings(wall_time(due, self.zone), self.zone)[1]:
            return True
        later = self.any_after(due)
        if later is None or self._day_of(later) != self._day_of(due):
            return False
        return self.moved(later) == self.moved(due)

    def _time_of_day(self, due: datetime) -> time:
        """The time that the expression names, even if the clocks skipped it on that day."""
        wall = wall_time(due, self.zone)
        if isinstance(self.rule, Cron) and self.rule.pattern.next_match(wall - SECOND) != wall:
            named = self.rule.pattern.next_match(wall_time(due - SECOND, self.zone))
            if named and named < wall and named.date() == wall.date():
                return named.time()
        return wall.time()

    def _day_of(self, instant: datetime) -> date:
        return instant.astimezone(self.zone).date()

    def _start_of(self, day: date) -> datetime:
        return first_reading(datetime.combine(day, time()), self.zone)
