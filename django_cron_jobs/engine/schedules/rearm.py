"""Arming schedules again, in case their calendar's dates have changed since they were armed.

A schedule with a calendar records in `armed_after` how far its unmoved times have been served. Its
next time depends only on that and the calendar. So this can be repeated, even by workers whose
dates differ, and it neither loses a time nor arms one that has fired.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache, partial

from django.db.models import QuerySet

from ...cron import Timetable, calendars
from ...cron.timing import Timing
from ...cron.zones import TICK
from ...db import bulk
from ...db.bulk import Row, batches, id_in
from ...db.transactions import write_transaction
from ...exceptions import InvalidScheduleError
from ...models import JobSchedule, Worker
from .arm import armed

_ARMED = ("next_run_at", "jittered_from", "finished")


def steps(
    schedules: QuerySet[JobSchedule], newer_workers: Sequence[Worker] = ()
) -> list[Callable[[], None]]:
    """Steps for the calendars that this process has, unless a newer worker has them too."""

    @cache
    def is_ours(name: str) -> bool:
        return calendars.has(name) and not any(each.has_calendar(name) for each in newer_workers)

    current = schedules.filter(calendar__gt="", retired_at=None)
    ids = [pk for pk, name in current.values_list("pk", "calendar") if is_ours(name)]
    return [partial(_rearm, current, batch) for batch in batches(ids)]


def _rearm(schedules: QuerySet[JobSchedule], ids: Sequence[int]) -> None:
    # Usually nothing has changed, so look before locking.
    if stale := dict(_changes(schedules.filter(id_in(ids)))):
        with write_transaction(schedules.db):
            locked = schedules.filter(id_in(stale)).order_by("pk").select_for_update()
            bulk.update(schedules, dict(_changes(locked)))


def _changes(schedules: QuerySet[JobSchedule]) -> Iterator[tuple[int, Row]]:
    next_after = cache(Timetable.next_after)
    for row in schedules.values("pk", "armed_after", *_ARMED, *Timing._fields):
        timing = Timing._make(row[name] for name in Timing._fields)
        due = row["jittered_from"] or row["next_run_at"]
        after = row["armed_after"] or (due and due - TICK)  # SQL may have given it the calendar.
        if not (after and (after < due if due else row["finished"])):
            continue  # It is not armed, or SQL has moved its next run back on purpose.
        with suppress(InvalidScheduleError):  # Firing will disable it, with the reason.
            wanted = armed(next_after(timing.timetable, after), timing)
            if any(wanted[name] != row[name] for name in _ARMED):
                yield row["pk"], {name: wanted[name] for name in _ARMED} | {"armed_after": after}
