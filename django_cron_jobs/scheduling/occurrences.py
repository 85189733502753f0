"""Which of a schedule's due times runs, and which were missed."""

from datetime import datetime, timedelta
from typing import NamedTuple

from ..cron import Timetable


class Occurrence(NamedTuple):
    run_for: datetime | None
    missed: tuple[datetime, datetime] | None  # The first and the last time that went unrun.
    next_run_at: datetime | None


def occurrence(
    timetable: Timetable, due: datetime, now: datetime, grace: float | None
) -> Occurrence:
    """Only the latest due time runs, and not even that when it is over `grace` seconds old."""
    latest, upcoming = due, timetable.next_after(due)
    if upcoming is not None and upcoming <= now:
        latest = timetable.last_between(upcoming, now) or upcoming
        upcoming = timetable.next_after(now)

    if grace is not None and (now - latest).total_seconds() > grace:
        return Occurrence(None, (due, latest), upcoming)
    if latest == due:
        return Occurrence(due, None, upcoming)
    last_missed = timetable.last_between(due, latest - timedelta(seconds=1)) or due
    return Occurrence(latest, (due, last_missed), upcoming)
