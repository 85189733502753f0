from __future__ import annotations

from collections.abc import Collection, Iterable
from datetime import datetime
from functools import cached_property
from typing import Any

from django.db import models, router
from django.utils.translation import gettext_lazy as _

from ..core import clock, registry, states
from ..core.options import DEFAULT_QUEUE
from ..core.text import one_line
from ..core.values import MAX_NAME_LENGTH
from ..cron import MAX_EXPRESSION_LENGTH, Timetable
from ..cron.timetable import TICK
from ..db.transactions import write_transaction
from ..exceptions import InvalidScheduleError
from ..scheduling.debts import COLUMNS, Account
from ..scheduling.definitions import FIELDS, Definition, Fields, read_declared
from ..scheduling.merging import edited_fields
from ..scheduling.timing import Timing
from ..scheduling.turns import Turns
from .counters import ScheduleStats
from .edits import TracksEdits
from .fields import ExactJSONField, KeyField, NameField, ProseField, SparseIndex, UTCDateTimeField
from .options import OptionColumns, optional
from .transitions.arming import armed
from .transitions.backfilling import Backfilling
from .transitions.declaring import Declaring
from .transitions.editing import Editing
from .transitions.firing_rows import guard_of
from .transitions.owing import Owing

_TIMETABLE = ("cron", "timezone", "starts_at", "ends_at")


def _counter(name: str) -> Any:
    def read(schedule: JobSchedule) -> Any:
        value = getattr(getattr(schedule, "stats", None) or ScheduleStats(), name)
        return None if value == "" else value

    return property(read)


class JobScheduleQuerySet(Declaring, Editing, Backfilling, Owing):  # type: ignore[override]
    def update(self, **changes: Any) -> int:
        if "enabled" in changes:
            changes.setdefault("paused_until", None)
        return super().update(**changes)


class JobSchedule(OptionColumns, TracksEdits):
    """A job that recurs. Declare one with `JobSchedule.objects.upsert()`."""

    MissedRunPolicy = states.MissedRunPolicy

    name = NameField(_("name"), max_length=MAX_NAME_LENGTH, unique=True)
    description = ProseField(_("description"), blank=True)
    job_name = NameField(_("job"), max_length=MAX_NAME_LENGTH)
    payload = ExactJSONField(_("payload"), default=dict, blank=True)
    cron = models.CharField(_("cron"), max_length=MAX_EXPRESSION_LENGTH)
    timezone = models.CharField(_("time zone"), max_length=64, default="UTC")
    starts_at = UTCDateTimeField(_("starts at"), null=True, blank=True)
    ends_at = UTCDateTimeField(_("ends at"), null=True, blank=True)
    jitter = models.FloatField(_("jitter"), null=True, blank=True)
    enabled = models.BooleanField(_("enabled"), default=True)
    allow_overlap = models.BooleanField(_("allow overlap"), default=False)
    unique_key = KeyField(_("unique key"), null=True, blank=True)
    missed_run_policy = models.CharField(
        _("missed runs"), max_length=16, choices=MissedRunPolicy, default=MissedRunPolicy.RUN_ONCE
    )
    queue = NameField(max_length=MAX_NAME_LENGTH, **optional("queue"))
    priority = models.IntegerField(**optional("priority"))
    succeed_within = models.FloatField(_("succeed within"), null=True, blank=True)

    next_run_at = UTCDateTimeField(_("next run"), null=True, editable=False)
    paused_until = UTCDateTimeField(_("paused until"), null=True, editable=False)
    # Tells a schedule with no times left from one that has yet to be armed.
    finished = models.BooleanField(_("finished"), default=False, editable=False)
    last_error = ProseField(_("last error"), blank=True, editable=False)
    firing_token = models.CharField(max_length=32, blank=True, editable=False)
    # The earliest due time that has fired, and is not known to have had a success since.
    owed_since = UTCDateTimeField(null=True, editable=False)
    # When it was re-timed, or upgraded. Earlier times of its timetable were never due.
    timed_from = UTCDateTimeField(null=True, editable=False)

    # Read `turns`.
    waiting_times = ExactJSONField(null=True, editable=False)
    backfill_total = models.IntegerField(null=True, editable=False)
    # While it has turns: the guard that the next one waits for, or "", and the job of the last.
    turn_guard = models.CharField(max_length=64, null=True, editable=False)  # noqa: DJ001
    turn_job_id = models.BigIntegerField(null=True, editable=False)

    # What code last declared, to tell its changes from an operator's. Read `declaration`.
    declared = ExactJSONField(null=True, editable=False)
    declared_extra = ExactJSONField(null=True, editable=False)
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

    class Meta:
        verbose_name = _("schedule")
        verbose_name_plural = _("schedules")
        indexes = [
            models.Index(fields=["enabled", "next_run_at"], name="cron_jobs_schedule_due"),
            models.Index(fields=["owed_since"], name="cron_jobs_schedule_owed"),
            models.Index(fields=["job_name"], name="cron_jobs_schedule_job"),
            SparseIndex(fields=["paused_until"], name="cron_jobs_schedule_pause"),
            SparseIndex(fields=["turn_guard"], name="cron_jobs_schedule_turn"),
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
        alias = using or router.db_for_write(JobSchedule, instance=self)
        edited = self._edited_fields()
        writing = (
            edited if update_fields is None else set(update_fields) - ({"next_run_at"} - edited)
        )
        held_back = {name: getattr(self, name) for name in edited - writing}
        with write_transaction(alias):
            stored = JobSchedule.objects.using(alias).select_for_update().filter(pk=self.pk).first()
            for name in _COLUMNS - writing if stored else ():
                setattr(self, name, getattr(stored, name))
            self.settle(stored, writing)
            if stored:  # A column that SQL has damaged might not survive being written back.
                kwargs["update_fields"] = self._edited_fields(since=stored) | {"last_error"}
            super().save(using=alias, **kwargs)
        self._remember(self.__dict__)
        self.__dict__.update(held_back)

    def settle(self, stored: JobSchedule | None, written: Collection[str] = ()) -> None:
        """Tidy this schedule's values, and derive the rest from how they differ from `stored`."""
        # An error lasts until somebody corrects the schedule, which resumes it, or decides for
        # themselves whether it is enabled. So a row that fails its checks can still be paused.
        if stored and stored.is_broken and self.last_error and "enabled" not in written:
            self.enabled = True
        self.last_error = ""
        if not (stored and stored.is_watched and self.is_watched):
            self.owed_since = None
        if self.enabled or ("enabled" in written and "paused_until" not in written):
            self.paused_until = None
        if stored and {*written} - {"paused_until"} == {"enabled"} and self.enabled is False:
            return

        self.__dict__.update(self.definition().stored_values())
        if not stored:  # It may be a copy.
            self.waiting_times = self.backfill_total = self.turn_guard = None
            if self.declared and self.declared["name"] != self.name:
                self.declared = self.retired_at = None

        if self.job_name in registry.handlers or not stored or stored.job_name != self.job_name:
            self.handler_queue, self.handler_priority, *_ = registry.resolve_options(self.job_name)
        if self.turn_guard is not None:
            self.turn_guard = guard_of(self) or ""
        self._settle_timing(stored)

    def _settle_timing(self, stored: JobSchedule | None) -> None:
        timing = self.timing
        # What code declares is never refused here: the passing of time must not stop a deploy.
        if not (stored and stored.timing == timing) and self._differs_from_code(Timing._fields):
            timing.check_jitter()
        retimed = not stored or any(
            getattr(stored, name) != getattr(self, name) for name in _TIMETABLE
        )
        if retimed and stored:
            # A time that has not fired goes with its timetable, unless it is late already.
            account, was_watched = stored.account, stored.is_watched and self.is_watched
            owed = account.arrears() or account.late_since(clock.now())
            self.owed_since = owed if was_watched else None
            self.timed_from = clock.now()
        if not stored or retimed or (self.is_active and not stored.is_active):
            self.__dict__.update(armed(timing.run_at(self._first_due(stored))))
        elif stored.jitter != self.jitter and stored.next_run_at:
            self.__dict__.update(armed(timing.run_at(stored.account.next_due)))
        if (
            self.finished
            and not (stored and stored.cron == self.cron)
            and self._differs_from_code(["cron"])
        ):
            if timing.timetable.without_window().next_after(clock.now()):
                raise InvalidScheduleError(
                    "ends_at", "every time up to this end has already passed."
                )
            raise InvalidScheduleError("cron", f"every time in {self.cron!r} has already passed.")

    def _first_due(self, stored: JobSchedule | None) -> datetime | None:
        timetable, now = self.timing.timetable, clock.now()
        if stored and stored.next_run_at and stored.next_run_at > now:
            due = stored.account.next_due
            if due and due <= now and timetable.next_after(due - TICK) == due:
                return due  # It is still waiting out its jitter.
        # From now, unless this host's clock is so slow that a later time has fired already.
        return timetable.next_after(max(now, (stored and stored.last_fired) or clock.EARLIEST))

    def _differs_from_code(self, names: Collection[str]) -> bool:
        declared = {name: value for name, value in self.declaration.items() if name in names}
        return not declared or bool(edited_fields(declared, vars(self)))

    def fields(self) -> Fields:
        return {name: getattr(self, name) for name in FIELDS}

    def definition(self) -> Definition:
        """What this row says. Raises InvalidScheduleError if it cannot be evaluated."""
        return Definition.clean(self.fields())

    @property
    def declaration(self) -> Fields:
        """The fields as code last declared them. Empty if it never has."""
        return read_declared(self.declared, self.declared_extra)

    @property
    def timing(self) -> Timing:
        return Timing.of(self)

    @property
    def turns(self) -> Turns:
        return Turns.read(self.waiting_times, self.backfill_total)

    @cached_property
    def last_fired(self) -> datetime | None:
        return (
            JobSchedule.objects.using(self._state.db).with_ids([self.pk]).last_fired().get(self.pk)
        )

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
    def is_watched(self) -> bool:
        """Whether its work is still expected. Nobody chose that a broken one should stop."""
        return self.retired_at is None and (self.enabled or self.is_broken)

    @property
    def account(self) -> Account:
        covered = (getattr(self, "stats", None) or ScheduleStats()).covered
        return Account.read([*(getattr(self, name) for name in COLUMNS), covered])

    @property
    def is_broken(self) -> bool:
        return bool(self.last_error) and not self.enabled


_COLUMNS = {field.name for field in JobSchedule._meta.concrete_fields if not field.primary_key}
