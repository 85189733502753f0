"""When all the schedules are going to fire."""

import heapq
from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime, timedelta, tzinfo
from itertools import islice
from typing import Any, NamedTuple

from django.db.models import Case, QuerySet, When

from ..cron import instants
from ..cron.timing import Timing
from ..exceptions import InvalidInputError, InvalidScheduleError
from ..models import JobSchedule
from ..util import clock

_USUAL_SPAN = timedelta(hours=24)


class Firing(NamedTuple):
    at: datetime
    schedule: str


class Agenda(NamedTuple):
    firings: list[Firing]
    following: Firing | None  # The first that the limit has left out.
    unreadable: list[str]  # The schedules that are invalid, or whose calendar this process lacks.


def read_span(start: str | None, end: str | None, zone: tzinfo | None) -> tuple[datetime, datetime]:
    """Read two typed times. An end such as 04:00 or 2h counts from the start."""
    first = clock.now()
    if start and start.strip().lower() not in ("", "now"):
        first = instants.parse_deadline("from", start, zone)
    if not (end and end.strip()):
        return first, first + _USUAL_SPAN
    last = instants.parse_deadline("to", end, zone, first, is_end=True)
    if last < first:
        raise InvalidInputError("to", "the end is before the start.")
    return first, last


def rows(schedules: QuerySet[JobSchedule], *more_columns: Any) -> QuerySet[Any]:
    """For each that will fire: its Timing's fields, the time before which it will not, and more."""
    not_before = Case(
        When(enabled=False, then="paused_until"),
        When(armed_after__gt=clock.now(), then="next_run_at"),  # A time has fired early.
    )
    current = schedules.filter(retired_at=None).exclude(enabled=False, paused_until=None)
    return current.values_list(*Timing._fields, not_before, *more_columns)


def upcoming(start: datetime, end: datetime, limit: int, skip: int = 0) -> Agenda:
    """Up to `limit` firings in this span, by time and then by name."""
    unreadable: list[str] = []

    def firings(timing: Timing, first: datetime, names: list[str]) -> Iterator[Firing]:
        try:
            yield from (Firing(at, name) for at in timing.times(first, end) for name in names)
        except InvalidScheduleError:
            unreadable.extend(names)

    alike = defaultdict(list)  # A name matters only to the jitter.
    for name, *columns, not_before in rows(JobSchedule.objects.all()):
        timing = Timing("", *columns)
        timing = timing._replace(name=name) if timing.jitter else timing
        alike[timing, max(start, not_before or start)].append(name)
    merged = heapq.merge(*(firings(*key, sorted(names)) for key, names in alike.items()))
    found = list(islice(merged, skip, skip + limit + 1))
    return Agenda(found[:limit], found[limit] if len(found) > limit else None, sorted(unreadable))
