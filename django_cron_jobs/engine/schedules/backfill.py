"""Backfills: choosing the past due times to run. catch_up.py then runs them."""

from datetime import datetime, timedelta
from functools import partial
from itertools import compress, islice
from typing import NamedTuple

from django.db import router, transaction
from django.db.models import Exists, OuterRef, Q, QuerySet

from ...cron import instants
from ...db.dialects import dialect_of
from ...db.transactions import write_transaction
from ...exceptions import InvalidInputError
from ...handlers import placeholders
from ...models import Job, JobSchedule, JobStep
from ...models.job import IS_SUCCESS
from ...states import ACTIVE
from ...util import clock, conf, logs, values
from .. import events
from . import catch_up, fire
from .catch_up import MOST_WAITING, WaitingTimes
from .definitions import Definition
from .runs import time_in_words

logger = logs.get_logger("schedules")


class Plan(NamedTuple):
    schedule: JobSchedule
    times: list[datetime]
    # Completed runs in the range at times that the schedule no longer has, so none was left out.
    other_runs: int
    overdue: set[datetime]  # Times in the range that are left to the schedule's own next firing.
    resumable: int  # Times that were left out, because a new job would repeat their saved work.

    @property
    def warning(self) -> str:
        doubled = (
            f"This range already has {self.other_runs:,} completed run(s), at times that the "
            "schedule no longer has. Their work may be done twice."
        )
        left_out = (
            f"{self.resumable:,} run(s) stopped after saving some of their work, and are left out. "
            "Replay them to finish that work."
        )
        applies = self.other_runs and self.times, self.resumable
        return " ".join(compress((doubled, left_out), applies))


def backfill(
    schedules: QuerySet[JobSchedule], name: str, start: object, end: object, again: bool
) -> int:
    with write_transaction(schedules.db):
        planned = plan(schedules.select_for_update(), name, start, end, again)
        begin(planned)
    if planned.warning:
        logger.warning("Backfill of %s: %s", name, planned.warning)
    return len(planned.times)


def plan(
    schedules: QuerySet[JobSchedule], name: str, start: object, end: object, again: bool
) -> Plan:
    """Work out the times to run, and write nothing. Before `begin`, pass a locking queryset."""
    schedule = schedules.get(name=name)
    if placeholders.ignores_due_time(schedule.job_name, schedule.payload):
        problem = f"its command is not told which time to run for. {placeholders.REMEDY}"
        raise InvalidInputError("schedule", problem)
    first, last, times = _times_between(schedule, start, end, values.boolean("again", again))
    runs = Job.objects.using(schedules.db).filter(
        # Also the runs of a deleted row of this name, since a declared schedule comes back.
        Q(schedule=schedule) | Q(name=schedule.job_name, schedule_name=schedule.name),
        scheduled_for__range=(first, last),
    )
    served = runs.filter(Q(status__in=ACTIVE) | IS_SUCCESS).values_list("scheduled_for", "status")
    statuses, waiting, resumable = dict(served), WaitingTimes.of(schedule), set[datetime]()
    others = statuses.keys() - set(times)
    about_to_fire = set(times).intersection(_about_to_fire(schedule))
    left_out = {*waiting.backfill, *about_to_fire}
    if not again:
        left_out.update(statuses, waiting.regular)
        begun = runs.filter(Exists(JobStep.objects.filter(job=OuterRef("pk"))))
        resumable = (
            set(times).intersection(begun.values_list("scheduled_for", flat=True)) - left_out
        )
    times = sorted(set(times) - left_out - resumable)
    if len(times) + len(waiting.backfill) > MOST_WAITING:
        raise InvalidInputError(
            "end",
            f"with the {len(waiting.backfill):,} times of the backfill that is under way, "
            f"these would be over {MOST_WAITING:,}.",
        )
    other_runs = sum(statuses[due] not in ACTIVE for due in others)
    return Plan(schedule, times, other_runs, about_to_fire, len(resumable))


def begin(planned: Plan) -> None:
    """Add the times to those that wait. Call it in the transaction that planned them."""
    schedule, db = planned.schedule, router.db_for_write(JobSchedule, instance=planned.schedule)
    # Fire now, because a later firing might skip the overdue times that the plan has left to it.
    firings = _firings_if_overdue(schedule) if planned.overdue or planned.times else []
    _, inserted = fire.write(db, firings, clock.now())
    skipped = {
        row["scheduled_for"] for row in inserted if row["last_error"].startswith(fire.OVERLAP)
    }
    if times := [*planned.times, *(planned.overdue & skipped)]:
        schedule.refresh_from_db(fields=catch_up.COLUMNS)
        catch_up.store(schedule, WaitingTimes.of(schedule).with_backfill(times))
    transaction.on_commit(partial(events.announce_firings, db, inserted), using=db)
    dialect_of(db).notify()


def _firings_if_overdue(schedule: JobSchedule) -> list[fire.Firing]:
    now = clock.now()
    is_overdue = schedule.is_active and schedule.next_run_at and schedule.next_run_at <= now
    return fire.plan([(schedule, schedule.timing.timetable)] if is_overdue else [], now)


def _about_to_fire(schedule: JobSchedule) -> list[datetime | None]:
    for _, overdue, _ in _firings_if_overdue(schedule):
        return [*overdue.to_run, overdue.next_due]
    return [schedule.next_due] if schedule.is_active else []  # It may be waiting out its jitter.


def _times_between(
    schedule: JobSchedule, start: object, end: object, again: bool
) -> tuple[datetime, datetime, list[datetime]]:
    timetable, now = Definition.of(schedule).timetable.without_window(), clock.now()
    first = instants.clean("start", start, timetable.zone)
    last = instants.clean("end", end, timetable.zone, is_end=True)
    reached = timetable.reached_by(now)
    # Check the start of an end date, so that today is allowed and means "up to now".
    if (earliest := instants.clean("end", end, timetable.zone)) > max(now, reached):
        raise InvalidInputError("end", f"{time_in_words(schedule, earliest)} is in the future.")
    if last < first:
        raise InvalidInputError("end", "the end is before the start.")
    times = list(islice(timetable.between(first, min(last, reached)), MOST_WAITING + 1))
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
    return first, last, times
