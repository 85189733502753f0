"""A schedule's table, and the public methods for schedules.

The methods delegate to the engine. They import it when called, because the engine imports this.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from datetime import date, datetime
from typing import Any, Unpack

from django.apps import apps
from django.core.exceptions import AppRegistryNotReady
from django.db import models, router
from django.db.models import Q
from django.utils.translation import gettext_lazy as _

from .. import states
from ..cron import MAX_EXPRESSION_LENGTH, Timetable, instants
from ..cron.calendars import MAX_CALENDAR_LENGTH
from ..cron.timing import Timing
from ..db.fields import (
    ExactJSONField,
    KeyField,
    NameField,
    ProseField,
    UTCDateTimeField,
)
from ..db.indexes import SparseIndex
from ..db.transactions import PrimaryQuerySet, write_transaction
from ..exceptions import InvalidInputError, InvalidScheduleError
from ..handlers.options import DEFAULT_QUEUE, Options
from ..handlers.payloads import Payload
from ..util.text import one_line
from ..util.values import MAX_NAME_LENGTH, Duration
from .base import OptionColumns, TracksEdits, option_column
from .counters import ScheduleStats
from .job import Job

# `enabled=True` would become a bare column in the SQL, for which SQLite uses no index.
IS_ACTIVE = Q(enabled__in=[True], retired_at=None)
IS_UNARMED = IS_ACTIVE & Q(next_run_at=None, finished=False)
# An error always clears `next_run_at`. Filtering on that lets the index skip paused schedules.
IS_BROKEN = Q(enabled__in=[False], retired_at=None, next_run_at=None) & ~Q(last_error="")


def _counter(name: str) -> Any:
    def read(schedule: JobSchedule) -> Any:
        value = getattr(getattr(schedule, "stats", None) or ScheduleStats(), name)
        return None if value == "" else value

    return property(read)


def _refuse_while_loading(method: str) -> None:
    if not apps.ready:
        raise AppRegistryNotReady(
            f"JobSchedule.objects.{method}() needs the database, which must not be used while "
            "apps are loading. Only upsert() may be called from AppConfig.ready()."
        )


class JobScheduleQuerySet(PrimaryQuerySet["JobSchedule"]):
    def upsert(
        self,
        name: str,
        *,
        job_name: str,
        cron: str | None = None,
        every: Duration | str | None = None,
        at: datetime | str | None = None,
        payload: Payload | None = None,
        timezone: str = "UTC",
        enabled: bool | None = None,
        unique_key: str | None = None,
        allow_overlap: bool = False,
        missed_run_policy: str = "run-once",
        description: str = "",
        succeed_within: Duration | None = None,
        starts_at: date | str | None = None,
        ends_at: date | str | None = None,
        jitter: Duration | None = None,
        calendar: str | None = None,
        on_day_off: str = "skip",
        **options: Unpack[Options],
    ) -> JobSchedule:
        """Create or update a schedule. While apps are loading, declare it and run no query."""
        arguments = {**locals()}
        from ..engine.schedules import define, definitions

        del arguments["self"], arguments["options"]
        return define.upsert(self, definitions.Definition.from_arguments({**arguments, **options}))

    def upsert_many(self, schedules: Iterable[Mapping[str, Any]]) -> list[JobSchedule]:
        """Call `upsert` with each of these dicts of arguments: all of them, or none."""
        from ..engine.schedules import define, definitions

        defaults = JobScheduleQuerySet.upsert.__kwdefaults__ or {}
        return define.upsert_many(self.db, definitions.clean_many(schedules, defaults))

    def set_enabled(
        self, name: str, enabled: bool, *, until: datetime | None = None
    ) -> JobSchedule:
        """Pause a schedule, perhaps `until` some time, or resume it from its next future time."""
        from ..engine.schedules.define import set_enabled

        _refuse_while_loading("set_enabled")
        return set_enabled(self, name, enabled, until)

    def remove(self, name: str) -> bool:
        """Delete a schedule, and keep its jobs. Returns whether it existed."""
        _refuse_while_loading("remove")
        with write_transaction(self.db):
            return self.filter(name=name).delete()[0] > 0

    def trigger(self, name: str) -> Job:
        """Run a schedule now, even a paused one. Raises JobConflict if it may not overlap."""
        from ..engine.schedules.runs import trigger

        _refuse_while_loading("trigger")
        return trigger(self, name)

    def backfill(self, name: str, start: object, end: object, *, again: bool = False) -> int:
        """Run the due times from `start` to `end`, oldest first. Returns how many it will run."""
        from ..engine.schedules.backfill import backfill

        _refuse_while_loading("backfill")
        return backfill(self, name, start, end, again)

    def stop_catching_up(self, name: str) -> int:
        """Stop a backfill or, if there is none, skip what waits under run-all. Returns how many."""
        from ..engine.schedules.catch_up import stop

        _refuse_while_loading("stop_catching_up")
        return stop(self, name)

    def fire_due(self, now: datetime | None = None) -> int:
        """Turn each due time into one job. Returns how many schedules it advanced."""
        from ..engine.upkeep import fire_due

        _refuse_while_loading("fire_due")
        return fire_due(self, now)

    def update(self, **changes: Any) -> int:
        if "enabled" in changes:
            changes.setdefault("paused_until", None)
        return super().update(**changes)


class JobSchedule(OptionColumns, TracksEdits):
    """A job that recurs. Declare one with `JobSchedule.objects.upsert()`."""

    MissedRunPolicy = states.MissedRunPolicy
    OnDayOff = states.OnDayOff

    name = NameField(_("name"), max_length=MAX_NAME_LENGTH, unique=True)
    description = ProseField(_("description"), blank=True)
    job_name = NameField(_("job"), max_length=MAX_NAME_LENGTH)
    payload = ExactJSONField(_("payload"), default=dict, blank=True)
    cron = models.CharField(_("cron"), max_length=MAX_EXPRESSION_LENGTH)
    timezone = models.CharField(_("time zone"), max_length=64, default="UTC")
    starts_at = UTCDateTimeField(_("starts at"), null=True, blank=True)
    ends_at = UTCDateTimeField(_("ends at"), null=True, blank=True)
    jitter = models.FloatField(_("jitter"), null=True, blank=True)
    calendar = NameField(_("calendar"), max_length=MAX_CALENDAR_LENGTH, null=True, blank=True)
    on_day_off = models.CharField(
        _("on a day off"), max_length=16, choices=OnDayOff, default="skip", db_default="skip"
    )
    enabled = models.BooleanField(_("enabled"), default=True)
    allow_overlap = models.BooleanField(_("allow overlap"), default=False)
    unique_key = KeyField(_("unique key"), null=True, blank=True)
    missed_run_policy = models.CharField(
        _("missed runs"), max_length=16, choices=MissedRunPolicy, default=MissedRunPolicy.RUN_ONCE
    )
    queue = option_column("queue")
    priority = option_column("priority")
    succeed_within = models.FloatField(_("succeed within"), null=True, blank=True)

    next_run_at = UTCDateTimeField(_("next run"), null=True, editable=False)
    # The due time that `next_run_at` stands for, if that is another time. Read `next_due`.
    jittered_from = UTCDateTimeField(null=True, editable=False)
    # With a calendar: every due time up to this one has been served, or was never expected.
    armed_after = UTCDateTimeField(null=True, editable=False)
    paused_until = UTCDateTimeField(_("paused until"), null=True, editable=False)
    # Tells a schedule with no times left from one that has yet to be armed.
    finished = models.BooleanField(_("finished"), default=False, editable=False)
    last_error = ProseField(_("last error"), blank=True, editable=False)
    # The earliest due time that has fired, and is not known to have had a success since.
    unmet_since = UTCDateTimeField(null=True, editable=False)
    # When its timetable last changed. Earlier times of that timetable were never due.
    retimed_at = UTCDateTimeField(null=True, editable=False)

    # The due times that wait under run-all or in a backfill. See engine/schedules/catch_up.py.
    waiting_times = ExactJSONField(null=True, editable=False)
    backfill_total = models.IntegerField(null=True, editable=False)
    # Set while any time waits: the guard that must be free before the next runs, or "" for none.
    catch_up_guard = models.CharField(max_length=64, null=True, editable=False)  # noqa: DJ001
    catch_up_job_id = models.BigIntegerField(null=True, editable=False)  # The latest such run.

    # The fields as code last declared them, to tell a deploy's changes from an operator's.
    declared = ExactJSONField(null=True, editable=False)
    retired_at = UTCDateTimeField(_("retired at"), null=True, editable=False)
    # The handler's queue and priority, for a worker that fires without having the handler.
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

    class Meta:
        verbose_name = _("schedule")
        verbose_name_plural = _("schedules")
        indexes = [
            models.Index(fields=["enabled", "next_run_at"], name="cron_jobs_schedule_due"),
            models.Index(fields=["unmet_since"], name="cron_jobs_schedule_unmet"),
            models.Index(fields=["job_name"], name="cron_jobs_schedule_job"),
            SparseIndex(fields=["calendar"], name="cron_jobs_schedule_calendar"),
            SparseIndex(fields=["paused_until"], name="cron_jobs_schedule_pause"),
            SparseIndex(fields=["catch_up_guard"], name="cron_jobs_schedule_behind"),
        ]

    def __str__(self) -> str:
        return one_line(self.name)

    def save(
        self, *, using: str | None = None, update_fields: Iterable[str] | None = None, **kwargs: Any
    ) -> None:
        """Check the schedule, arm it if need be, and write what was changed on this instance.

        The other fields are first refreshed from the locked row, so that a stale
        instance neither rewinds `next_run_at` nor undoes somebody else's pause.
        """
        from ..engine.schedules.define import validate_and_schedule
        from ..engine.schedules.runs import follow_rename

        alias = using or router.db_for_write(JobSchedule, instance=self)
        edited = self.changed_fields()
        writing = (
            edited if update_fields is None else set(update_fields) - ({"next_run_at"} - edited)
        )
        held_back = {name: getattr(self, name) for name in edited - writing}
        with write_transaction(alias):
            stored = JobSchedule.objects.using(alias).select_for_update().filter(pk=self.pk).first()
            for name in _COLUMNS - writing if stored else ():
                setattr(self, name, getattr(stored, name))
            validate_and_schedule(self, stored, writing)
            if stored:  # Write only what differs: a value that SQL damaged may be unwritable.
                kwargs["update_fields"] = self.changed_fields(since=stored) | {"last_error"}
            super().save(using=alias, **kwargs)
            if stored and stored.name != self.name:
                follow_rename(stored, self.name)
        self.mark_unchanged()
        self.__dict__.update(held_back)

    def times(self, start: date | str, end: date | str) -> list[datetime]:
        """The instants at which it would fire, from `start` to `end`, both included."""
        zone = self.timing.timetable.zone
        first = instants.clean("start", start, zone)
        last = instants.clean("end", end, zone, is_end=True)
        if last < first:
            raise InvalidInputError("end", "the end is before the start.")
        resumes_at = first if self.enabled else self.paused_until
        if self.retired_at or not resumes_at:
            return []
        return list(self.timing.times(max(first, resumes_at), last))

    @property
    def timing(self) -> Timing:
        return Timing.of(self)

    @property
    def next_due(self) -> datetime | None:
        """`next_run_at` before its calendar and its jitter moved it."""
        return self.timing.due_for(self.next_run_at, self.jittered_from)

    @property
    def timetable(self) -> Timetable | None:
        try:
            return self.timing.timetable
        except InvalidScheduleError:
            return None

    @property
    def is_active(self) -> bool:
        return self.enabled and self.retired_at is None

    @property
    def can_be_late(self) -> bool:
        """Whether its runs are expected. A broken schedule's are, since nobody chose to stop it."""
        return self.retired_at is None and (self.enabled or self.is_broken)

    @property
    def is_broken(self) -> bool:
        return bool(self.last_error) and not self.enabled


_COLUMNS = {field.name for field in JobSchedule._meta.concrete_fields if not field.primary_key}
