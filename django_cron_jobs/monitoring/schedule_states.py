"""What state a schedule is in: as a word for one row, and as a filter that follows an index."""

from datetime import datetime, timedelta

from django.db.models import QuerySet, TextChoices
from django.utils.translation import gettext_lazy as _

from ..db.bulk import id_in
from ..engine.schedules import fire
from ..models import JobSchedule
from ..models.schedule import IS_BROKEN
from ..util import clock, conf
from . import late_schedules

REPEATED_FAILURES = 3


class State(TextChoices):
    """A schedule has the first of these that applies."""

    RETIRED = "retired", _("Retired")
    BROKEN = "broken", _("Broken")
    DISABLED = "disabled", _("Disabled")
    FINISHED = "finished", _("Finished")
    UNARMED = "unarmed", _("Waiting for a worker")
    OVERDUE = "overdue", _("Overdue")
    ACTIVE = "active", _("Active")


def state_of(schedule: JobSchedule) -> State:
    if schedule.retired_at:
        return State.RETIRED
    if not schedule.enabled:
        return State.BROKEN if schedule.is_broken else State.DISABLED
    if schedule.timetable is None:  # No worker has disabled it yet, so `broken()` misses it.
        return State.BROKEN
    if schedule.next_run_at is None:
        return State.FINISHED if schedule.finished else State.UNARMED
    return State.OVERDUE if schedule.next_run_at <= _overdue_from() else State.ACTIVE


def _overdue_from() -> datetime:
    """Any worker that is alive would have fired by now what was due then."""
    return clock.now() - timedelta(seconds=conf.settings().worker_timeout)


def _light() -> QuerySet[JobSchedule]:
    return JobSchedule.objects.defer("payload", "declared")


def retired() -> QuerySet[JobSchedule]:
    return JobSchedule.objects.exclude(retired_at=None)


def broken() -> QuerySet[JobSchedule]:
    return _light().filter(IS_BROKEN).order_by("next_run_at", "-pk")


def disabled() -> QuerySet[JobSchedule]:
    return JobSchedule.objects.filter(enabled=False, last_error="", retired_at=None)


def overdue() -> QuerySet[JobSchedule]:
    """The longest overdue first."""
    return fire.due(_light(), _overdue_from())


def late() -> QuerySet[JobSchedule]:
    return JobSchedule.objects.filter(id_in([each.pk for each in late_schedules.late()]))


def failing(times: int = 1) -> QuerySet[JobSchedule]:
    """Those whose latest runs have all failed, whatever their state."""
    return _light().filter(retired_at=None, stats__consecutive_failures__gte=times)


def keep_failing() -> QuerySet[JobSchedule]:
    """The enabled ones that need somebody's attention, the longest streak first."""
    # With IS_ACTIVE, SQLite would follow that index through every schedule.
    enabled = failing(REPEATED_FAILURES).exclude(enabled=False)
    return enabled.select_related("stats").order_by("-stats__consecutive_failures")
