"""A span of the agenda in columns, for drawing. Its cost is bounded, whatever the schedules."""

from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator
from datetime import datetime, timedelta
from itertools import accumulate
from operator import itemgetter
from typing import Any, NamedTuple

from django.db.models import QuerySet
from django.db.models.functions import Coalesce

from ..cron.timetable import TICK
from ..cron.timing import Timing
from ..exceptions import InvalidScheduleError
from ..models import JobSchedule
from ..util import values
from . import agenda

_COLUMN_WIDTHS = (60, 300, 600, 1800, 3600, 3 * 3600)
_MOST_COLUMNS = 336
LONGEST_SPAN = timedelta(seconds=_MOST_COLUMNS * _COLUMN_WIDTHS[-1])
# Work is counted in searches for a next time, each of which takes about ten microseconds.
MOST_WORK = 20_000
_WORK_TO_PARSE, _WORK_TO_COUNT = 12, 0.05


class Time(NamedTuple):
    """A firing, without its jitter. It stands for any others in the following column's width."""

    second: float  # From the start of the span.
    gap: float | None  # The seconds until the very next.
    is_crowded: bool


class Row(NamedTuple):
    pk: int
    timing: Timing
    usual_duration: float | None
    times: list[Time]
    offset: float

    @property
    def is_crowded(self) -> bool:
        return any(each.is_crowded for each in self.times)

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
        self._changes = [0] * (self._column(self.seconds) + 2)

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
                    self._add(list(self._times(Timing("", *columns), not_before)), group)
            except InvalidScheduleError:
                self.unreadable += len(group)
        self.rows.sort(key=lambda row: row.times[0].second + row.offset)

    @property
    def load(self) -> list[int]:
        """How many schedules have a run under way in each column."""
        return list(accumulate(self._changes[:-1]))

    def _column(self, second: float) -> int:
        return int((min(max(second, 0), self.seconds) + self.lead) // self.width)

    def _times(self, timing: Timing, not_before: datetime | None) -> Iterator[Time]:
        self._work += _WORK_TO_PARSE
        timetable, width = timing.timetable, timedelta(seconds=self.width)
        jitter = timedelta(seconds=timing.jitter or 0 if values.is_seconds(timing.jitter) else 0)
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

    def _add(self, times: list[Time], group: list[Any]) -> None:
        """Schedules that differ only in their name and duration share their times."""
        shapes, grain = Counter[tuple[float, float]](), self.width / 5
        for *columns, _, pk, usual in group if times else ():
            timing = Timing._make(columns)
            offset = timing.offset.total_seconds() if timing.jitter else 0
            if own := self._within_span(times, offset) if timing.jitter else times:
                self.rows.append(Row(pk, timing, usual, own, offset))
                shapes[offset // grain * grain, (usual or 0) // grain * grain] += 1
        for (offset, duration), count in shapes.items():
            self._work += len(times) * _WORK_TO_COUNT
            self._count(self._within_span(times, offset), offset, duration, count)

    def _within_span(self, times: list[Time], offset: float) -> list[Time]:
        first = bisect_left(times, -offset, key=itemgetter(0))
        first -= bool(first and times[first - 1].is_crowded)
        return times[first : bisect_right(times, self.seconds - offset, key=itemgetter(0))]

    def _count(self, times: list[Time], offset: float, duration: float, count: int) -> None:
        free = 0  # The first column in which these schedules have not been counted.
        for second, _, is_crowded in times:
            length = max(duration, self.width * is_crowded)
            first = max(free, self._column(second + offset))
            free = max(free, self._column(second + offset + length) + 1)
            self._changes[first] += count
            self._changes[free] -= count
