"""Tracking which of a schedule's due times have not had a success yet.

Firing sets the schedule's `unmet_since`, unless it is set already. A success does not clear it,
because a finishing job never locks its schedule. It moves `covered_until` in the schedule's
counters instead. Readers compare the two, and upkeep later moves `unmet_since` on. Nothing here
depends on old jobs, which may have been pruned.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime, timedelta
from typing import Any, NamedTuple, Self

from django.db.models import F, QuerySet, Value
from django.db.models.functions import Coalesce

from ...cron.timing import Timing
from ...cron.zones import TICK
from ...db import bulk
from ...db.bulk import BATCH_SIZE, id_in
from ...db.fields import UTCDateTimeField
from ...db.transactions import write_transaction
from ...exceptions import InvalidScheduleError
from ...models import Job, JobSchedule
from ...util import conf, values

COLUMNS = (
    *Timing._fields,
    "succeed_within",
    "next_run_at",
    "jittered_from",
    "unmet_since",
    "retimed_at",
)
COVERED_UNTIL = "stats__covered_until"


class Lateness(NamedTuple):
    """The values that decide whether one schedule is late."""

    timing: Timing
    succeed_within: float | None = None
    next_run_at: datetime | None = None
    jittered_from: datetime | None = None
    unmet_since: datetime | None = None
    retimed_at: datetime | None = None
    covered_until: datetime | None = None

    @classmethod
    def from_row(cls, row: Sequence[Any]) -> Self:
        """`row` has the values of COLUMNS, followed by COVERED_UNTIL."""
        split = len(Timing._fields)
        return cls(Timing._make(row[:split]), *row[split:])

    @classmethod
    def of(cls, schedule: JobSchedule) -> Self:
        covered_until = getattr(getattr(schedule, "stats", None), "covered_until", None)
        return cls.from_row([*(getattr(schedule, name) for name in COLUMNS), covered_until])

    def first_unmet(self) -> datetime | None:
        """The earliest due time that no success has covered. It may still be in the future."""
        covered, retimed_at = self.covered_until, self.retimed_at
        if self.timing.moves:
            with suppress(InvalidScheduleError):
                covered, retimed_at = self._among_unmoved_times()
        if self.unmet_since and not (covered and covered >= self.unmet_since):
            return self.unmet_since
        first = self.unmet_since or self.timing.due_for(self.next_run_at, self.jittered_from)
        clear_until = max(filter(None, [covered, retimed_at]), default=None)
        if not (first and clear_until and clear_until >= first):
            return first
        try:
            return self.timing.timetable.next_after(clear_until)
        except InvalidScheduleError:
            return None

    def _among_unmoved_times(self) -> tuple[datetime | None, datetime | None]:
        """`covered_until` and `retimed_at`, in a form that due times can be compared with."""
        timetable, covered = self.timing.timetable, self.covered_until
        if covered and timetable.next_after(covered - TICK) != covered:  # It was a run by hand.
            covered = max(covered, timetable.reached_by(covered))
        return covered, self.retimed_at and timetable.reached_by(self.retimed_at)

    def first_unmet_fired(self) -> datetime | None:
        """`first_unmet`, if that time has fired. This is the correct value of `unmet_since`."""
        first = self.first_unmet() if self.unmet_since else None
        upcoming = first and self.timing.due_for(self.next_run_at, self.jittered_from)
        return None if first and upcoming and first >= upcoming else first

    @property
    def allowance(self) -> timedelta:
        """How long a due time may go without a success. Zero means for ever."""
        own = self.succeed_within
        return timedelta(seconds=own if values.is_seconds(own) else conf.settings().succeed_within)

    def late_since(self, now: datetime) -> datetime | None:
        first = self.first_unmet() if self.allowance else None
        waited = first and now - self.timing.moved(first) - self.timing.offset
        return first if waited and waited > self.allowance else None


def unless_already_unmet(due: datetime | None) -> Coalesce:
    """A value for `unmet_since` in an UPDATE, which keeps any earlier time."""
    return Coalesce("unmet_since", Value(due, UTCDateTimeField()))


def clear_met_times(now: datetime) -> int:
    """Move `unmet_since` past the times that have had a success, for one batch of schedules.

    This keeps the index on that column, and so the search for late schedules, short.
    """
    schedules = JobSchedule.objects.all()
    met = schedules.filter(unmet_since__isnull=False, stats__covered_until__gte=F("unmet_since"))
    covered = dict(met.order_by("unmet_since").values_list("pk", COVERED_UNTIL)[:BATCH_SIZE])
    if not covered:
        return 0
    with write_transaction(schedules.db):
        locked = schedules.filter(id_in(covered)).select_for_update(skip_locked=True)
        changes = {
            pk: {"unmet_since": Lateness.from_row([*row, covered[pk]]).first_unmet_fired()}
            for pk, *row in locked.values_list("pk", *COLUMNS)
        }
        bulk.update(schedules, changes)
    return len(changes)


def schedule_ids_of(jobs: QuerySet[Job]) -> set[int]:
    return set(jobs.order_by().exclude(schedule=None).values_list("schedule_id", flat=True))


@contextmanager
def cleared_for_schedules_of(jobs: QuerySet[Job]) -> Iterator[None]:
    """After the block, forget these jobs' schedules' unmet times: an operator has seen to them."""
    ids = schedule_ids_of(jobs)
    yield
    unmet = JobSchedule.objects.using(jobs.db).filter(unmet_since__isnull=False)
    for batch in bulk.batches(sorted(ids)):
        unmet.filter(id_in(batch)).update(unmet_since=None)
