"""What state a schedule is in: as a word for one row, and as a filter that follows an index."""

from datetime import datetime, timedelta

from django.db.models import QuerySet, TextChoices
from django.utils.translation import gettext_lazy as _

from ..core import clock, conf
from ..models import JobSchedule
from . import lateness

REPEATED_FAILURES = 3


class State(TextChoices):
    """The first that applies."""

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
    if schedule.timetable is None:  # No worker has noticed yet, and so no filter can.
        return State.BROKEN
    if schedule.next_run_at is None:
        return State.FINISHED if schedule.finished else State.UNARMED
    return State.OVERDUE if schedule.next_run_at <= _overdue_from() else State.ACTIVE


def _overdue_from() -> datetime:
    """Any worker that is alive would have fired by now what was due then."""
    return clock.now() - timedelta(seconds=conf.settings().worker_timeout)


def retired() -> QuerySet[JobSchedule]:
    return JobSchedule.objects.exclude(retired_at=None)


def broken() -> QuerySet[JobSchedule]:
    return JobSchedule.objects.broken()


def disabled() -> QuerySet[JobSchedule]:
    return JobSchedule.objects.filter(enabled=False, last_error="", retired_at=None)


def overdue() -> QuerySet[JobSchedule]:
    """The longest overdue first."""
    return JobSchedule.objects.due(_overdue_from())


def late() -> QuerySet[JobSchedule]:
    return JobSchedule.objects.with_ids([each.pk for each in lateness.late()])


def failing(times: int = 1) -> QuerySet[JobSchedule]:
    """Those whose latest runs have all failed, whatever their state."""
    return JobSchedule.objects.filter(retired_at=None, stats__consecutive_failures__gte=times)


def keep_failing() -> QuerySet[JobSchedule]:
    """The enabled ones that need somebody's attention, the longest streak first."""
    # Not active(), whose index SQLite would follow through every schedule.
    enabled = failing(REPEATED_FAILURES).exclude(enabled=False)
    return enabled.select_related("stats").order_by("-stats__consecutive_failures")
