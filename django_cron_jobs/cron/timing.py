"""When a schedule fires, after its calendar and its jitter, and which of them it missed."""

import hashlib
from collections.abc import Iterator, Sequence
from datetime import UTC, date, datetime, timedelta
from functools import lru_cache
from itertools import pairwise
from operator import attrgetter
from typing import Any, NamedTuple

from ..exceptions import InvalidInputError, InvalidScheduleError
from ..states import OnDayOff
from ..util import durations, values
from . import instants
from .timetable import Timetable
from .zones import TICK

_GAPS_CHECKED = 100
_CHECKED_FROM = datetime(2026, 1, 1, tzinfo=UTC)


class Timing(NamedTuple):
    """The columns that decide when a schedule fires. They may hold invalid values."""

    name: str
    cron: str
    timezone: str
    starts_at: datetime | None
    ends_at: datetime | None
    jitter: float | None
    calendar: str | None = None
    on_day_off: str = OnDayOff.SKIP.value

    @classmethod
    def of(cls, schedule: object) -> "Timing":
        return cls._make(_columns(schedule))

    @property
    def timetable(self) -> Timetable:
        plain = Timetable.parse(self.cron, self.timezone, self.starts_at, self.ends_at)
        return plain.with_calendar(self.calendar, self.on_day_off)

    @property
    def moves(self) -> bool:
        return bool(self.calendar) and self.on_day_off != OnDayOff.SKIP

    def moved(self, due: datetime) -> datetime:
        """Like the timetable's, but it leaves the time alone if that cannot be evaluated."""
        try:
            return self.timetable.moved(due) if self.moves else due
        except InvalidScheduleError:
            return due

    def times(self, start: datetime, end: datetime) -> Iterator[datetime]:
        """The instants at which it fires, from `start` to `end`, both included."""
        timetable, offset = self.timetable, self.offset
        after, last = (timetable.reached_by(each - offset) for each in (start - TICK, end))
        return (timetable.moved(due) + offset for due in timetable.between(after + TICK, last))

    @property
    def valid_jitter(self) -> float:
        return self.jitter if values.is_seconds(self.jitter) else 0

    @property
    def offset(self) -> timedelta:
        """The schedule's fixed delay within its jitter."""
        return offset_of(self.name, self.valid_jitter) if self.jitter else timedelta(0)

    def due_for(self, run_at: datetime | None, stored: datetime | None) -> datetime | None:
        """The due time that a stored `next_run_at` stands for: unmoved, and before its jitter."""
        if not (run_at and (self.jitter or self.starts_at or self.ends_at or self.calendar)):
            return run_at
        # Prefer the stored due time, since a new name changes the offset. Ignore it if SQL has
        # moved `run_at` away from it.
        jitter = self.valid_jitter
        is_current = stored and (self.moves or 0 <= (run_at - stored).total_seconds() <= jitter)
        try:
            due = stored if stored and is_current else run_at - self.offset
            # SQL may have narrowed the window too, or the calendar's dates may have changed.
            return self.timetable.next_after(due - TICK)
        except InvalidScheduleError:
            return run_at

    def check_jitter(self) -> None:
        """Refuse a jitter that is longer than the gaps between runs."""
        if not self.jitter or self.jitter <= self.timetable.rule.least_gap:
            return
        # Neither today's date nor a clock change may count, or code that is valid today could
        # stop the project from loading next month.
        gap = _shortest_gap_of(Timetable.parse(self.cron, "UTC", self.starts_at, self.ends_at))
        if gap and self.jitter > gap:
            raise InvalidScheduleError(
                "jitter",
                f"{durations.spell(self.jitter)} is more than the {durations.spell(gap)} "
                f"between two times of {self.cron!r}.",
            )


_columns = attrgetter(*Timing._fields)


@lru_cache(maxsize=1024)
def offset_of(name: str, jitter: float) -> timedelta:
    """Stored times rely on this exact formula."""
    share = int.from_bytes(hashlib.sha256(name.encode()).digest()[:8])
    return timedelta(milliseconds=share * int(jitter * 1000) >> 64)


@lru_cache(maxsize=256)
def _shortest_gap_of(timetable: Timetable) -> float | None:
    return shortest_gap(timetable.upcoming(_CHECKED_FROM, _GAPS_CHECKED + 1))


def shortest_gap(times: Sequence[datetime]) -> float | None:
    gaps = (later - earlier for earlier, later in pairwise(times))
    return min(map(timedelta.total_seconds, gaps), default=None)


def as_cron(cron: Any, every: object, at: object) -> Any:
    """The expression for whichever of `upsert`'s three arguments was given."""
    given = [name for name, value in locals().items() if value is not None]
    if len(given) != 1:
        found = f", not {' and '.join(given)}" if given else ""
        raise InvalidInputError("cron", f"give exactly one of cron, every and at{found}.")
    if every is not None:
        length = every if isinstance(every, str) else values.seconds("every", every)
        return f"@every {length}" if isinstance(length, str) else f"@every {length:f}s"
    if isinstance(at, datetime):
        return f"@at {instants.write(at)}"
    if at is not None and not isinstance(at, str | date):
        raise InvalidInputError("at", f"{at!r} is not a datetime.")
    return cron if at is None else f"@at {at}"


class Occurrence(NamedTuple):
    to_run: Sequence[datetime]
    missed: tuple[datetime, datetime] | None  # The first and the last time that went unrun.
    next_due: datetime | None


def occurrence(
    timetable: Timetable, due: datetime | None, now: datetime, grace: float | None, most: int = 1
) -> Occurrence:
    """Run the newest `most` due times, or none if the last is over `grace` seconds old."""
    until = timetable.reached_by(now)
    if due is None or due > until:
        return Occurrence((), None, due)
    times, upcoming = [due], timetable.next_after(due)
    if upcoming is not None and upcoming <= until:
        times = [due, *timetable.newest_between(upcoming, until, most)][-most:]
        upcoming = timetable.next_after(until)

    if grace is not None and (now - timetable.moved(times[-1])).total_seconds() > grace:
        return Occurrence((), (due, times[-1]), upcoming)
    if times[0] == due:
        return Occurrence(times, None, upcoming)
    return Occurrence(times, (due, timetable.last_between(due, times[0] - TICK) or due), upcoming)
