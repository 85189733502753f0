"""Creating, editing and pausing schedules."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from copy import copy
from datetime import datetime, timedelta

from django.apps import apps
from django.db import IntegrityError
from django.db.models import OuterRef, QuerySet, Subquery, prefetch_related_objects

from ...cron import calendars
from ...cron.timing import Timing
from ...cron.zones import TICK
from ...db import bulk
from ...db.bulk import id_in
from ...db.transactions import write_transaction
from ...exceptions import InvalidInputError, InvalidScheduleError
from ...handlers import placeholders, registry
from ...models import Job, JobSchedule
from ...states import MissedRunPolicy, OnDayOff
from ...util import clock, values
from . import definitions
from .arm import armed, armed_after
from .definitions import Definition
from .lateness import Lateness
from .merge import edited_fields
from .runs import guard_of

LastFired = Mapping[int, datetime | None]  # By the schedule's id.

_TIMETABLE = ("cron", "timezone", "starts_at", "ends_at")
_CALENDAR = ("calendar", "on_day_off")
_WORST_CLOCK_LAG = timedelta(minutes=15)
# An upsert at run time takes over a retired schedule, which code no longer declares.
_TAKEN_OVER = {"retired_at": None, "declared": None}


def upsert(schedules: QuerySet[JobSchedule], definition: Definition) -> JobSchedule:
    if not apps.ready:
        return _declare(definition)
    columns = definition.stored_values()
    if definition.enabled is not None:
        columns["paused_until"] = None
    with write_transaction(schedules.db):
        schedule, _ = schedules.update_or_create(name=definition.name, defaults=columns)
        if schedule.retired_at:
            vars(schedule).update(_TAKEN_OVER)
            schedule.save(using=schedules.db)
    return schedule


def upsert_many(db: str, wanted: Sequence[Definition]) -> list[JobSchedule]:
    if not apps.ready:
        return list(map(_declare, wanted))

    def write() -> dict[str, JobSchedule]:
        in_lock_order = sorted(wanted, key=lambda each: each.name)
        sized = bulk.batches(in_lock_order, lambda each: len(ascii(each.payload)))
        with write_transaction(db):
            return {row.name: row for batch in sized for row in _upsert_batch(db, batch)}

    try:
        saved = write()
    except IntegrityError:  # Somebody else has just created one of them.
        saved = write()
    return [saved[each.name] for each in wanted]


def _declare(definition: Definition) -> JobSchedule:
    """While apps are loading no query may run, so keep it in memory for deploy.py to write."""
    definitions.declare(definition)
    return JobSchedule(**definition.stored_values())


def _upsert_batch(db: str, batch: Sequence[Definition]) -> list[JobSchedule]:
    table = JobSchedule.objects.using(db)
    named = table.filter(name__in=[each.name for each in batch])
    stored = {row.name: row for row in named.select_for_update().order_by("name")}
    prefetch_related_objects(list(stored.values()), "stats")
    last_fired = _read_last_fired(db, stored.values())
    rows, changes = [], {}
    for definition in batch:
        columns = definition.stored_values()
        if before := stored.get(definition.name):
            row = copy(before)
            vars(row).update(columns, **_TAKEN_OVER if row.retired_at else {})
        else:
            row = JobSchedule(**columns)
        try:
            validate_and_schedule(row, before, columns, last_fired)
        except InvalidScheduleError as error:
            raise definitions.in_schedule(error, row.name) from None
        if before and (edited := row.changed_fields()):
            changes[row.pk] = {name: getattr(row, name) for name in edited}
        rows.append(row)
    bulk.update(table, changes)
    if new := [row for row in rows if row.pk is None]:
        bulk.insert(table, [vars(row) for row in new])
        ids = dict(named.values_list("name", "pk"))
        for row in new:
            row.pk, row._state.db, row._state.adding = ids[row.name], db, False
    for row in rows:
        row.mark_unchanged()
    return rows


def set_enabled(
    schedules: QuerySet[JobSchedule], name: str, enabled: bool, until: datetime | None
) -> JobSchedule:
    schedule = schedules.get(name=name)
    schedule.enabled = values.boolean("enabled", enabled)
    if enabled and until is not None:
        problem = "only a pause has an end. For the schedule's, set ends_at."
        raise InvalidInputError("until", problem)
    schedule.paused_until = None if until is None else clock.in_the_future("until", until)
    schedule.save(using=schedules.db, update_fields=["enabled", "paused_until"])
    return schedule


def validate_and_schedule(
    schedule: JobSchedule,
    stored: JobSchedule | None,
    written: Collection[str] = (),
    last_fired: LastFired | None = None,
) -> None:
    """Normalise a schedule that is about to be saved, and work out its next time and its state.

    `stored` is its row as it is now, and `written` names the fields that the caller is setting.
    Raises InvalidScheduleError.
    """
    # Correcting a broken schedule resumes it, unless the caller has set `enabled` too.
    if stored and stored.is_broken and schedule.last_error and "enabled" not in written:
        schedule.enabled = True
    schedule.last_error = ""
    if not (stored and stored.can_be_late and schedule.can_be_late):
        schedule.unmet_since = None
    if schedule.enabled or ("enabled" in written and "paused_until" not in written):
        schedule.paused_until = None
    if stored and {*written} - {"paused_until"} == {"enabled"} and schedule.enabled is False:
        return  # Skip the checks, so that an invalid schedule can still be paused.

    vars(schedule).update(Definition.of(schedule).stored_values())
    if not stored:  # It may be a copy of another schedule, whose state it must not inherit.
        schedule.waiting_times = schedule.backfill_total = schedule.catch_up_guard = None
        schedule.armed_after = None
        if schedule.declared and schedule.declared["name"] != schedule.name:
            schedule.declared = schedule.retired_at = None

    if schedule.job_name in registry.handlers or not stored or stored.job_name != schedule.job_name:
        usual = registry.resolve_options(schedule.job_name)
        schedule.handler_queue, schedule.handler_priority = usual.queue, usual.priority
    if schedule.catch_up_guard is not None:
        schedule.catch_up_guard = guard_of(schedule) or ""
    _check_run_all(schedule, stored)
    _check_types(schedule, stored)
    _set_next_run(schedule, stored, last_fired)


def _check_run_all(schedule: JobSchedule, stored: JobSchedule | None) -> None:
    """A command that is not told its time would do today's work once for each missed time."""
    if (
        schedule.missed_run_policy == MissedRunPolicy.RUN_ALL
        and placeholders.ignores_due_time(schedule.job_name, schedule.payload)
        and _is_entered(schedule, stored, "missed_run_policy", "job_name", "payload")
    ):
        problem = f"run-all needs the command to be told each time. {placeholders.REMEDY}"
        raise InvalidScheduleError("missed_run_policy", problem)


def _check_types(schedule: JobSchedule, stored: JobSchedule | None) -> None:
    handler = registry.handlers.get(schedule.job_name)
    if (
        handler
        and schedule.payload
        and _is_entered(schedule, stored, "job_name", "payload")
        and (problem := handler.mistyped(schedule.payload, schedule.timing.timetable.zone))
    ):
        raise InvalidScheduleError("payload", problem)


def _set_next_run(
    schedule: JobSchedule, stored: JobSchedule | None, last_fired: LastFired | None
) -> None:
    timing = schedule.timing
    if not (stored and stored.timing == timing):
        if timing.calendar:
            calendars.check(timing.calendar)
        if _differs_from_code(schedule, Timing._fields):
            timing.check_jitter()
    is_retimed = _has_changed(schedule, stored, _TIMETABLE)
    if is_retimed and stored:
        # A late schedule stays late. Any other time of the old timetable is forgotten.
        before = Lateness.of(stored)
        unmet = before.first_unmet_fired() or before.late_since(clock.now())
        schedule.unmet_since = unmet if stored.can_be_late and schedule.can_be_late else None
        schedule.retimed_at = clock.now()
    is_resumed = stored and schedule.is_active and not stored.is_active
    if is_retimed or is_resumed or _has_changed(schedule, stored, _CALENDAR):
        after = _served_until(schedule, stored, last_fired)
        vars(schedule).update(armed_after(after, timing))
        schedule.armed_after = schedule.armed_after and after  # It outlasts the calendar.
    elif stored and stored.timing.offset != timing.offset and stored.next_run_at:
        vars(schedule).update(armed(stored.next_due, timing))
    if schedule.finished:
        _refuse_if_it_never_fires(schedule, stored)


def _refuse_if_it_never_fires(schedule: JobSchedule, stored: JobSchedule | None) -> None:
    if not _is_entered(schedule, stored, "cron", *_CALENDAR):
        return
    any_day = schedule.timing.timetable.with_calendar(None, OnDayOff.SKIP)
    if any_day.next_after(clock.now()):
        raise InvalidScheduleError("calendar", f"it leaves {schedule.cron!r} no time to run.")
    if _is_entered(schedule, stored, "cron"):
        if any_day.without_window().next_after(clock.now()):
            raise InvalidScheduleError("ends_at", "every time up to this end has already passed.")
        raise InvalidScheduleError("cron", f"every time in {schedule.cron!r} has already passed.")


def _is_entered(schedule: JobSchedule, stored: JobSchedule | None, *names: str) -> bool:
    """Whether these fields have new values that no declaration gave. Only such values are refused.

    To refuse a declared one could stop a deploy, so a system check reports it instead.
    """
    return _has_changed(schedule, stored, names) and _differs_from_code(schedule, names)


def _has_changed(schedule: JobSchedule, stored: JobSchedule | None, names: Iterable[str]) -> bool:
    return not stored or any(getattr(stored, name) != getattr(schedule, name) for name in names)


def _served_until(
    schedule: JobSchedule, stored: JobSchedule | None, last_fired: LastFired | None
) -> datetime:
    """The schedule is to be armed for its first due time after this."""
    timetable, now = schedule.timing.timetable, clock.now()
    after = timetable.reached_by(now)
    if not stored:
        return after
    due, served = stored.next_due, stored.armed_after
    if not stored.calendar:  # Its times until now have fired, unmoved.
        after = max(after, now)
    if due and stored.is_active and not _has_changed(schedule, stored, _TIMETABLE):
        after = min(after, due - TICK)  # If the new calendar moves it into the past, it is missed.
    elif due and due <= now < stored.next_run_at and timetable.next_after(due - TICK) == due:
        after = min(after, due - TICK)  # This time has come, but its jitter or calendar delays it.
    elif fired := (last_fired or _read_last_fired(stored._state.db, [stored])).get(stored.pk):
        after = max(after, fired)  # If this host's clock is slow, a later time may have fired.
    # A time that has fired early must not hold back the earlier times of another expression.
    if served and served > now and _has_changed(schedule, stored, ("cron", "timezone")):
        served = served if timetable.next_after(after) == served else now
    return max(after, served or after)


def _read_last_fired(db: str | None, schedules: Iterable[JobSchedule]) -> LastFired:
    """Each schedule's latest due time, unless it is further ahead than any clock is slow."""
    horizon = clock.now() + _WORST_CLOCK_LAG
    runs = Job.objects.filter(schedule=OuterRef("pk"), scheduled_for__lt=horizon)
    latest = Subquery(runs.order_by("-id").values("scheduled_for")[:1])
    rows = JobSchedule.objects.using(db).filter(id_in([each.pk for each in schedules]))
    return dict(rows.values_list("pk", latest))


def _differs_from_code(schedule: JobSchedule, names: Collection[str]) -> bool:
    declared = definitions.read_declared(schedule.declared)
    chosen = {name: value for name, value in declared.items() if name in names}
    return not chosen or bool(edited_fields(chosen, vars(schedule)))
