"""A span of the agenda in columns, for drawing. Its cost is bounded, whatever the schedules."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator
from datetime import datetime, timedelta
from itertools import accumulate
from typing import Any, NamedTuple

from django.db.models import QuerySet
from django.db.models.functions import Coalesce

from ..cron.timing import Timing, offset_of
from ..cron.zones import TICK
from ..exceptions import InvalidScheduleError
from ..models import JobSchedule
from . import agenda

_COLUMN_WIDTHS = (60, 300, 600, 1800, 3600, 3 * 3600)
_MOST_COLUMNS = 336
LONGEST_SPAN = timedelta(seconds=_MOST_COLUMNS * _COLUMN_WIDTHS[-1])
# Work is counted in searches for a next time, each of which takes about ten microseconds.
MOST_WORK = 20_000
_WORK_TO_PARSE, _WORK_TO_COUNT = 12, 0.1
_LARGE_GROUP = 50


class Time(NamedTuple):
    """A firing, without its jitter. It stands for any others in the following column's width."""

    second: float  # From the start of the span.
    gap: float | None  # The seconds until the very next.
    is_crowded: bool


class Row(NamedTuple):
    first_second: float
    name: str
    pk: int
    usual_duration: float | None
    offset: float
    timing: Timing  # This and `times` are shared with others that differ only in their names.
    times: list[Time]

    def overlaps_next(self, time: Time) -> bool:
        return bool(time.gap and self.usual_duration and self.usual_duration > time.gap)


class Plan:
    def __init__(self, schedules: QuerySet[JobSchedule], start: datetime, end: datetime) -> None:
        self.start, self.seconds = start, max((end - start).total_seconds(), 1)
        self.width = next(w for w in _COLUMN_WIDTHS if self.seconds <= w * _MOST_COLUMNS)
        self.lead = start.timestamp() % self.width  # So that columns begin at round times.
        self.rows: list[Row] = []  # Of the schedules that fire, by their first time.
        self.unreadable = self.left_out = 0
        self._end, self._work = end, 0.0
        self._changes = [0] * (int((self.seconds + self.lead) // self.width) + 2)

        usual = Coalesce("stats__usual_duration", "stats__last_duration")
        alike = defaultdict(list)
        for row in agenda.rows(schedules, "pk", usual).order_by("name"):
            alike[row[1:-2]].append(row)
        # The largest groups first, since they cost least for each schedule.
        for (*columns, not_before), group in sorted(alike.items(), key=lambda each: -len(each[1])):
            try:
                if self._work > MOST_WORK:
                    self.left_out += len(group)
                else:
                    timing = Timing("", *columns)
                    self._add(timing, list(self._times(timing, not_before)), group)
            except InvalidScheduleError:
                self.unreadable += len(group)
        self.rows.sort()

    @property
    def load(self) -> list[int]:
        """How many schedules have a run under way in each column."""
        return list(accumulate(self._changes[:-1]))

    def _times(self, timing: Timing, not_before: datetime | None) -> Iterator[Time]:
        self._work += _WORK_TO_PARSE
        timetable, width = timing.timetable, timedelta(seconds=self.width)
        jitter = timedelta(seconds=timing.valid_jitter)
        first = max(self.start - jitter, not_before or self.start - jitter)
        due = timetable.next_after(timetable.reached_by(first - TICK))
        at = due and timetable.moved(due)
        while due and at and at <= self._end:
            self._work += 8 if timing.moves else 2 if timing.calendar else 1
            due = timetable.next_after(due)
            following = due and timetable.moved(due)
            is_crowded = bool(following and following < at + width)
            gap = (following - at).total_seconds() if following else None
            yield Time((at - self.start).total_seconds(), gap, is_crowded)
            if due and following and is_crowded:
                self._work += 1
                due = timetable.next_after(due + (at + width - following) - TICK)
                following = due and timetable.moved(due)
            at = following

    def _add(self, timing: Timing, times: list[Time], group: list[Any]) -> None:
        # Runs are counted by rounded shapes, and more coarsely in a large group.
        shapes = Counter[tuple[int, int]]()
        grain = self.width / (1 if len(group) > _LARGE_GROUP else 10)
        jitter, seconds = timing.valid_jitter, [each.second for each in times]
        for row in group if times else ():
            name, pk, usual = row[0], row[-2], row[-1]
            offset = offset_of(name, jitter).total_seconds() if jitter else 0
            first = bisect_left(seconds, -offset)
            if first and times[first - 1].is_crowded and seconds[first - 1] + offset >= -self.width:
                first -= 1
            if first < len(times) and (second := seconds[first] + offset) <= self.seconds:
                self.rows.append(Row(second, name, pk, usual, offset, timing, times))
                shapes[round(offset / grain), round((usual or 0) / grain)] += 1
        for (offset, duration), count in shapes.items():
            self._work += len(times) * _WORK_TO_COUNT
            self._count(self.within_span(times, offset * grain), duration * grain, count)

    def within_span(self, times: list[Time], offset: float) -> list[Time]:
        """A schedule's own times, given its share of the jitter."""
        own = [Time(at + offset, gap, crowded) for at, gap, crowded in times] if offset else times
        return [
            each for each in own if -self.width * each.is_crowded <= each.second <= self.seconds
        ]

    def _count(self, times: list[Time], duration: float, count: int) -> None:
        free = 0  # The first column in which these schedules have not been counted yet.
        last = len(self._changes) - 1
        for second, _, is_crowded in times:
            begin = round(second + self.lead, 3)  # Or float error puts 12:00 in the column before.
            first = max(free, int(begin // self.width))
            end = begin + max(duration, self.width * is_crowded)
            free = min(last, max(free, int(end // self.width) + 1))
            self._changes[first] += count
            self._changes[free] -= count
