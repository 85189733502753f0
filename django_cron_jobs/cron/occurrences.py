"""Which of a schedule's due times run, and which were missed."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from .timetable import TICK, Timetable


class Occurrence(NamedTuple):
    to_run: Sequence[datetime]
    missed: tuple[datetime, datetime] | None  # The first and the last time that went unrun.
    next_due: datetime | None


def occurrence(
    timetable: Timetable, due: datetime | None, now: datetime, grace: float | None, most: int = 1
) -> Occurrence:
    """Run the newest `most` due times, or none if the last is over `grace` seconds old."""
    if due is None or due > now:
        return Occurrence((), None, due)
    times, upcoming = [due], timetable.next_after(due)
    if upcoming is not None and upcoming <= now:
        times = [due, *timetable.newest_between(upcoming, now, most)][-most:]
        upcoming = timetable.next_after(now)

    if grace is not None and (now - times[-1]).total_seconds() > grace:
        return Occurrence((), (due, times[-1]), upcoming)
    if times[0] == due:
        return Occurrence(times, None, upcoming)
    return Occurrence(times, (due, timetable.last_between(due, times[0] - TICK) or due), upcoming)
