from __future__ import annotations

from collections.abc import Collection, Iterable
from copy import deepcopy
from datetime import datetime, timedelta
from typing import Any, Self

from django.db import models, router
from django.utils.translation import gettext_lazy as _

from ..core import clock, registry, states
from ..core.options import DEFAULT_QUEUE
from ..core.payloads import canonical
from ..core.values import MAX_NAME_LENGTH
from ..cron import MAX_EXPRESSION_LENGTH
from ..db.transactions import write_transaction
from ..exceptions import InvalidScheduleError
from ..scheduling import definitions
from ..scheduling.definitions import Definition
from .counters import ScheduleStats
from .fields import ExactJSONField, KeyField, NameField, ProseField, UTCDateTimeField
from .job import Job
from .transitions.schedules import JobScheduleQuerySet

_WORST_CLOCK_LAG = timedelta(minutes=15)
_RECENT_RUNS = 10  # The very latest may have been triggered by hand.


def _counter(name: str) -> Any:
    def read(schedule: JobSchedule) -> Any:
        value = getattr(getattr(schedule, "stats", None) or ScheduleStats(), name)
        return None if value == "" else value

    return property(read)


class JobSchedule(models.Model):
    """A job that recurs. Declare one with `JobSchedule.objects.upsert()`."""

    MissedRunPolicy = states.MissedRunPolicy

    name = NameField(_("name"), max_length=MAX_NAME_LENGTH, unique=True)
    description = ProseField(_("description"), blank=True)
    job_name = NameField(_("job"), max_length=MAX_NAME_LENGTH)
    payload = ExactJSONField(_("payload"), default=dict, blank=True)
    cron = models.CharField(_("cron"), max_length=MAX_EXPRESSION_LENGTH)
    timezone = models.CharField(_("time zone"), max_length=64, default="UTC")
    enabled = models.BooleanField(_("enabled"), default=True)
    allow_overlap = models.BooleanField(_("allow overlap"), default=False)
    unique_key = KeyField(_("unique key"), null=True, blank=True)
    missed_run_policy = models.CharField(
        _("missed runs"), max_length=16, choices=MissedRunPolicy, default=MissedRunPolicy.RUN_ONCE
    )
    queue = NameField(_("queue"), max_length=MAX_NAME_LENGTH, null=True, blank=True)
    priority = models.IntegerField(_("priority"), null=True, blank=True)
    max_attempts = models.PositiveIntegerField(_("max attempts"), null=True, blank=True)
    retry_delay = models.FloatField(_("retry delay"), null=True, blank=True)
    timeout = models.FloatField(_("timeout"), null=True, blank=True)

    next_run_at = UTCDateTimeField(_("next run"), null=True, editable=False)
    # Tells a schedule with no times left from one that has yet to be armed.
    finished = models.BooleanField(_("finished"), default=False, editable=False)
    last_error = ProseField(_("last error"), blank=True, editable=False)
    firing_token = models.CharField(max_length=32, blank=True, editable=False)

    # What code last declared, to tell its changes from an operator's.
    declared = ExactJSONField(null=True, editable=False)
    retired_at = UTCDateTimeField(_("retired at"), null=True, editable=False)
    # The handler's own choices, for a worker that fires without having the handler.
    handler_queue = NameField(max_length=MAX_NAME_LENGTH, default=DEFAULT_QUEUE, editable=False)
    handler_priority = models.IntegerField(default=0, editable=False)

    objects = JobScheduleQuerySet.as_manager()

    last_run_at = _counter("last_run_at")
    last_result = _counter("last_result")
    last_duration = _counter("last_duration")
    last_success_at = _counter("last_success_at")
    run_count = _counter("run_count")
    fail_count = _counter("fail_count")
    consecutive_failures = _counter("consecutive_failures")

    _as_loaded: dict[str, Any] = {}

    class Meta:
        verbose_name = _("schedule")
        verbose_name_plural = _("schedules")
        indexes = [models.Index(fields=["enabled", "next_run_at"], name="cron_jobs_schedule_due")]

    def __str__(self) -> str:
        return str(self.name)

    def save(
        self, *, using: str | None = None, update_fields: Iterable[str] | None = None, **kwargs: Any
    ) -> None:
        """Check the schedule, arm it if need be, and write what was changed on this instance.

        The other fields are first refreshed from the locked row, so that a stale
        instance neither rewinds `next_run_at` nor undoes somebody else's pause.
        """
        alias = using or router.db_for_write(JobSchedule, instance=self)
        edited = self._edited_fields()
        writing = (
            edited if update_fields is None else set(update_fields) - ({"next_run_at"} - edited)
        )
        held_back = {name: getattr(self, name) for name in edited - writing}
        with write_transaction(alias):
            stored = JobSchedule.objects.using(alias).select_for_update().filter(pk=self.pk).first()
            for name in stored._as_loaded.keys() - writing if stored else ():
                setattr(self, name, getattr(stored, name))
            if update_fields is not None and "enabled" in writing and not self.enabled:
                self.last_error = ""  # Asked for, so that a correction does not resume it.
            self.settle(stored)
            super().save(using=alias, **kwargs)
        self._remember(self.__dict__)
        self.__dict__.update(held_back)

    @classmethod
    def from_db(cls, *args: Any, **kwargs: Any) -> Self:
        schedule = super().from_db(*args, **kwargs)
        schedule._remember(schedule.__dict__)
        return schedule

    def refresh_from_db(
        self, using: str | None = None, fields: Any = None, from_queryset: Any = None
    ) -> None:
        super().refresh_from_db(using, fields, from_queryset)
        self._remember(fields or self.__dict__)

    def _remember(self, names: Collection[str]) -> None:
        values = {name: self.__dict__[name] for name in _COLUMNS if name in names}
        if "payload" in values:
            values["payload"] = deepcopy(values["payload"])  # It can be edited in place.
        self._as_loaded = self._as_loaded | values

    def _edited_fields(self) -> set[str]:
        return {
            name
            for name in _COLUMNS & self.__dict__.keys()
            if name not in self._as_loaded
            or canonical(self._as_loaded[name]) != canonical(getattr(self, name))
        }

    def settle(self, stored: JobSchedule | None) -> None:
        """Tidy this schedule's values, and derive the rest from how they differ from `stored`."""
        definition = self.definition()
        self.__dict__.update(definition.stored_values())
        if stored and stored.is_broken and self.last_error:
            self.enabled = True  # It was the error that disabled it, and that is now corrected.
        self.last_error = ""
        if not stored and self.declared and self.declared["name"] != self.name:
            self.declared = self.retired_at = None  # A copy, which code knows nothing of.

        if self.job_name in registry.handlers or not stored or stored.job_name != self.job_name:
            self.handler_queue, self.handler_priority, *_ = registry.resolve_options(self.job_name)

        retimed = not stored or (stored.cron, stored.timezone) != (self.cron, self.timezone)
        if retimed or (stored and self.is_active and not stored.is_active):
            self.next_run_at = definition.timetable.next_after(_arming_time(stored))
            self.finished = self.next_run_at is None
        # A date must never stop a deploy, so only a newly typed expression is refused.
        accepted = stored and stored.cron, (self.declared or {}).get("cron")
        if self.finished and self.cron not in accepted:
            raise InvalidScheduleError("cron", f"every time in {self.cron!r} has already passed.")

    def definition(self) -> Definition:
        """What this row says. Raises InvalidScheduleError if it cannot be evaluated."""
        return Definition.clean(**{name: getattr(self, name) for name in definitions.FIELDS})

    @property
    def is_active(self) -> bool:
        return self.enabled and self.retired_at is None

    @property
    def is_broken(self) -> bool:
        return bool(self.last_error) and not self.enabled


def _arming_time(stored: JobSchedule | None) -> datetime:
    """Now, unless this host's clock is so slow that a later time has fired already."""
    now = clock.now()
    if stored is None:
        return now
    runs = Job.objects.using(stored._state.db).filter(schedule=stored).order_by("-id")
    recent = runs.values_list("scheduled_for", flat=True)[:_RECENT_RUNS]
    return max([now, *(fired for fired in recent if fired and fired < now + _WORST_CLOCK_LAG)])


_COLUMNS = {field.name for field in JobSchedule._meta.concrete_fields if not field.primary_key}
