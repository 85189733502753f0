"""The job rows that a schedule produces: a run, or the record of times that were skipped."""

from contextlib import suppress
from datetime import UTC, datetime

from django.db import IntegrityError, transaction
from django.db.models import QuerySet

from ...db.bulk import Row
from ...handlers import options, parameters, placeholders, registry
from ...models import Job, JobSchedule
from ...states import Status
from ...util import clock
from ..jobs import enqueue, guards
from .definitions import Definition


def trigger(schedules: QuerySet[JobSchedule], name: str) -> Job:
    schedule = schedules.get(name=name)
    Definition.of(schedule)  # A broken row would make a job with the wrong payload or options.
    return enqueue.insert(schedules.db, run_row(schedule, guard_of(schedule), clock.now()))


def follow_rename(before: JobSchedule, name: str) -> None:
    """Give a renamed schedule's jobs its new guard, so that its next run cannot overlap them."""
    jobs = Job.objects.using(before._state.db).filter(schedule=before)
    guarded = jobs.filter(guard=guards.for_schedule(before.name)).exclude(status=Status.COMPLETED)
    # A job of a deleted schedule with that name may still be active, and then it guards this one.
    with suppress(IntegrityError), transaction.atomic(jobs.db):
        guarded.update(guard=guards.for_schedule(name))


def guard_of(schedule: JobSchedule) -> str | None:
    own = None if schedule.allow_overlap else guards.for_schedule(schedule.name)
    return guards.for_key(schedule.job_name, schedule.unique_key) or own


def run_row(
    schedule: JobSchedule,
    guard: str | None,
    now: datetime,
    scheduled_for: datetime | None = None,
    run_at: datetime | None = None,
) -> Row:
    chosen = options.set_on(schedule)
    if schedule.job_name not in registry.handlers:
        chosen = {"queue": schedule.handler_queue, "priority": schedule.handler_priority} | chosen
    row = enqueue.new_row(schedule.job_name, chosen, schedule.unique_key, run_at or now, now)
    row.update(schedule_id=schedule.pk, schedule_name=schedule.name, scheduled_for=scheduled_for)
    row.update(guard=guard, payload=schedule.payload or {})
    row["payload_types"] = {parameters.ZONE: schedule.timezone} if schedule.payload else None
    if placeholders.has_placeholder(schedule.job_name, schedule.payload) and schedule.timetable:
        due = (scheduled_for or now).astimezone(schedule.timetable.zone)
        row["payload"] = placeholders.fill(schedule.payload, due)
    return row


def unsaved_run(schedule: JobSchedule) -> Job:
    """The job that it would make now, for asking what would hold that up."""
    return Job(**run_row(schedule, None, clock.now()))


def skip_row(
    schedule: JobSchedule, now: datetime, first: datetime, last: datetime, reason: str
) -> Row:
    """The record that the due times from `first` to `last` did not run."""
    return run_row(schedule, None, now, first, first) | {
        "status": Status.SKIPPED,
        "payload": {},
        "skipped_until": last,
        "finished_at": now,
        "last_error": reason,
    }


def time_in_words(schedule: JobSchedule, instant: datetime) -> str:
    zone = timetable.zone if (timetable := schedule.timetable) else UTC
    return f"{instant.astimezone(zone):%Y-%m-%d %H:%M:%S %Z}"


def span_in_words(schedule: JobSchedule, first: datetime, last: datetime) -> str:
    start, end = time_in_words(schedule, first), time_in_words(schedule, last)
    zone = end[end.rindex(" ") :]
    return end if start == end else f"from {start.removesuffix(zone)} to {end}"
