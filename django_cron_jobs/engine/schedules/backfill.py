"""Backfills: choosing the past due times to run. catch_up.py then runs them."""

from datetime import datetime, timedelta
from itertools import islice

from django.db import router
from django.db.models import Q, QuerySet

from ...cron import instants
from ...db.dialects import dialect_of
from ...db.transactions import write_transaction
from ...exceptions import InvalidInputError
from ...models import Job, JobSchedule
from ...states import ACTIVE, Status
from ...util import clock, conf, values
from .. import upkeep
from . import catch_up
from .catch_up import MOST_WAITING, WaitingTimes
from .definitions import Definition
from .runs import span_in_words


def backfill(
    schedules: QuerySet[JobSchedule], name: str, start: object, end: object, again: bool
) -> int:
    with write_transaction(schedules.db):
        schedule, times = plan(schedules, name, start, end, again)
        if times:
            begin(schedule, times)
    return len(times)


def plan(
    schedules: QuerySet[JobSchedule], name: str, start: object, end: object, again: bool
) -> tuple[JobSchedule, list[datetime]]:
    """Lock the schedule, and return it with the times to run. Call it in a transaction."""
    row = schedules.filter(name=name)
    locked = row.select_for_update()
    times = _times_between(locked.get(), start, end, values.boolean("again", again))
    # Fire an overdue time first. Otherwise it would run in this backfill, and again as it fires.
    firing = [task for task in upkeep.schedule_tasks(row) if task.name != "catch_up"]
    upkeep.run_until_done(firing, clock.now())
    schedule = locked.get()
    waiting, left_out = WaitingTimes.of(schedule), set[datetime | None]()
    if times and not again:
        runs = Job.objects.using(schedules.db).filter(
            # Also the runs of a deleted row of this name, since a declared schedule comes back.
            Q(schedule=schedule) | Q(name=schedule.job_name, schedule_name=schedule.name),
            scheduled_for__range=(times[0], times[-1]),
            status__in=[*ACTIVE, Status.COMPLETED],
        )
        about_to_fire = schedule.next_due if schedule.is_active else None
        left_out = {*runs.values_list("scheduled_for", flat=True), *waiting.regular, about_to_fire}
    times = sorted(set(times) - left_out - set(waiting.backfill))
    if len(times) + len(waiting.backfill) > MOST_WAITING:
        raise InvalidInputError(
            "end",
            f"with the {len(waiting.backfill):,} times of the backfill that is under way, "
            f"these would be over {MOST_WAITING:,}.",
        )
    return schedule, times


def begin(schedule: JobSchedule, times: list[datetime]) -> None:
    """Add the times to those that wait. Call it in the transaction that planned them."""
    catch_up.store(schedule, WaitingTimes.of(schedule).with_backfill(times))
    dialect_of(router.db_for_write(JobSchedule, instance=schedule)).notify()


def _times_between(
    schedule: JobSchedule, start: object, end: object, again: bool
) -> list[datetime]:
    timetable, now = Definition.of(schedule).timetable.without_window(), clock.now()
    first = instants.clean("start", start, timetable.zone)
    last = instants.clean("end", end, timetable.zone, is_end=True)
    # Check the start of an end date, so that today is allowed and means "up to now".
    if (earliest := instants.clean("end", end, timetable.zone)) > now:
        raise InvalidInputError("end", f"{span_in_words(earliest, earliest)} is in the future.")
    if last < first:
        raise InvalidInputError("end", "the end is before the start.")
    times = list(islice(timetable.between(first, min(last, now)), MOST_WAITING + 1))
    if len(times) > MOST_WAITING:
        raise InvalidInputError(
            "end",
            f"there are over {MOST_WAITING:,} due times up to then. Backfill them in parts: "
            f"the first can end at {instants.spell(times[-2], timetable.zone)}.",
        )
    kept_from = now - timedelta(seconds=conf.settings().keep_finished)
    if first < kept_from and not again:
        raise InvalidInputError(
            "start",
            f"what ran before {instants.spell(kept_from.replace(microsecond=0), timetable.zone)} "
            "may no longer be on record (KEEP_FINISHED), so it could run twice. "
            "Start later, or give the option 'again' to run every time regardless.",
        )
    return times
