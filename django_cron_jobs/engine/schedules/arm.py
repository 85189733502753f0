"""Arming schedules, which gives them a `next_run_at`, and disabling those that are invalid."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from datetime import datetime
from functools import partial

from django.db.models import QuerySet

from ...cron import Timetable
from ...cron.timing import Timing
from ...cron.zones import TICK
from ...db import bulk
from ...db.bulk import BATCH_SIZE, Row, id_in
from ...db.transactions import write_transaction
from ...exceptions import CalendarError, InvalidScheduleError
from ...models import JobSchedule
from ...models.schedule import IS_ACTIVE, IS_BROKEN, IS_UNARMED
from ...util import logs
from . import lateness
from .batches import COLUMNS, handle_next_batch
from .definitions import Definition, checked_timetable

logger = logs.get_logger("schedules")

# Begins the error of a schedule that has lost a value, and so must wait for an operator.
UNREADABLE = "Not a time: "
_UNARMED = {"next_run_at": None, "finished": False}


def armed(due: datetime | None, timing: Timing) -> Row:
    """The columns of a valid schedule that is next due at this time, or never again."""
    run_at = due and timing.moved(due) + timing.offset
    return {
        "next_run_at": run_at,
        "jittered_from": None if run_at == due else due,
        "finished": due is None,
        "last_error": "",
    }


def armed_after(after: datetime, timing: Timing) -> Row:
    """The same for its first due time after this, which a calendar needs to have on record."""
    columns = armed(timing.timetable.next_after(after), timing)
    return columns | {"armed_after": after} if timing.calendar else columns


def _armed_from(schedule: JobSchedule, instant: datetime) -> Row:
    after = schedule.timing.timetable.reached_by(instant)
    return armed_after(max(after, schedule.armed_after or after), schedule.timing)


def arm_batch(schedules: QuerySet[JobSchedule], now: datetime) -> int:
    """Arm one batch of the enabled schedules that have no next time, such as a fixture's."""
    unarmed = schedules.filter(IS_UNARMED)
    return handle_next_batch(unarmed, partial(_arm, unarmed, now))


def _arm(unarmed: QuerySet[JobSchedule], now: datetime, batch: list[JobSchedule]) -> int:
    changes = {}
    for schedule, _ in valid_only(unarmed.db, batch):
        with suppress(CalendarError):  # A worker that has the calendar will arm it.
            changes[schedule.pk] = _armed_from(schedule, now)
    if not changes:
        return 0
    with write_transaction(unarmed.db):
        valid = unarmed.filter(id_in(changes)).select_for_update(skip_locked=True)
        locked = {pk: changes[pk] for pk in valid.values_list("pk", flat=True)}
        bulk.update(unarmed, locked)
    return len(locked)


def end_pauses(schedules: QuerySet[JobSchedule], now: datetime) -> int:
    """Resume one batch of the schedules whose pause has ended, from the time at which it ended."""
    ended = schedules.filter(paused_until__lte=now).only(*COLUMNS, "paused_until")
    with write_transaction(schedules.db):
        locked = ended.order_by("paused_until").select_for_update(skip_locked=True)[:BATCH_SIZE]
        changes = {
            schedule.pk: {"paused_until": None} | ({} if schedule.enabled else _resumed(schedule))
            for schedule in locked
        }
        bulk.update(schedules, changes)
    return len(changes)


def _resumed(schedule: JobSchedule) -> Row:
    timing, due, end = schedule.timing, schedule.next_due, schedule.paused_until
    try:
        if timing.timetable.calendar:
            columns = _armed_from(schedule, end - timing.offset - TICK)
        elif due and schedule.next_run_at >= end:
            columns = armed(due, timing)
        else:
            columns = _armed_from(schedule, end - TICK)
    except InvalidScheduleError:
        # Arming will disable it again, with the reason, or leave it to a worker with its calendar.
        return {"enabled": True, **_UNARMED}
    return {"enabled": True, "unmet_since": None, **columns}


def corrections(schedules: QuerySet[JobSchedule]) -> list[Callable[[], None]]:
    """Steps that enable the schedules which an error disabled, if this process finds them valid."""
    broken = schedules.filter(IS_BROKEN).exclude(last_error__startswith=UNREADABLE)
    return [partial(_resume_if_valid, broken, pk) for pk in broken.values_list("pk", flat=True)]


def _resume_if_valid(broken: QuerySet[JobSchedule], pk: int) -> None:
    with suppress(InvalidScheduleError, JobSchedule.DoesNotExist):
        Definition.of(schedule := broken.get(pk=pk))
        if broken.filter(pk=pk).update(enabled=True, last_error="", **_UNARMED):
            logger.info("Schedule %s can be evaluated again, and resumes", schedule)


def valid_only(db: str, batch: Iterable[JobSchedule]) -> Iterator[tuple[JobSchedule, Timetable]]:
    """Yield each valid schedule with its timetable, and then disable the others."""
    invalid = []
    for schedule in batch:
        try:
            yield schedule, checked_timetable(schedule)
        except InvalidScheduleError:
            invalid.append(schedule.pk)
        except JobSchedule.DoesNotExist:  # It was deleted before its large payload was read.
            pass
    if invalid:
        with write_transaction(db):
            # Check each again under its lock, in case somebody has just corrected it.
            suspects = JobSchedule.objects.using(db).filter(IS_ACTIVE, id_in(invalid))
            for schedule in suspects.select_for_update(skip_locked=True):
                is_valid_or_disabled(schedule)


def is_valid_or_disabled(schedule: JobSchedule) -> bool:
    """Return whether a locked schedule is valid. If it is not, disable it with the reason."""
    try:
        Definition.of(schedule)
    except InvalidScheduleError as error:
        JobSchedule.objects.using(schedule._state.db).filter(pk=schedule.pk).update(
            enabled=False,
            next_run_at=None,
            last_error=str(error),
            unmet_since=lateness.unless_already_unmet(schedule.next_run_at),
        )
        logger.warning("Schedule %s is disabled until corrected. %s", schedule, error)
        return False
    return True
