from datetime import datetime
from typing import Any, ClassVar

from django.core.checks import CheckMessage
from django.db import models, router
from django.utils.translation import gettext_lazy as _

from ..core import clock, states
from ..core.options import DEFAULT_QUEUE
from ..core.text import one_line
from ..core.values import MAX_NAME_LENGTH, Duration
from ..db.dialects import dialect_of
from .edits import TracksEdits
from .fields import ExactJSONField, KeyField, NameField, ProseField, SparseIndex, UTCDateTimeField
from .options import OptionColumns
from .transitions import claimable, claiming
from .transitions.enqueuing import Enqueuing
from .transitions.finishing import Finishing
from .transitions.replaying import Replaying


class JobQuerySet(Enqueuing, Finishing, Replaying):  # type: ignore[override]
    pass


_QuerySetMethods = models.Manager.from_queryset(JobQuerySet)


class JobManager(_QuerySetMethods, claiming.Claiming):  # type: ignore[type-arg]
    pass


class Job(OptionColumns, TracksEdits):
    """One piece of work. Its state changes only through the methods in transitions/."""

    Status = states.Status
    LARGE_COLUMNS = ("payload", "payload_types", "result", "live_output")

    name = NameField(_("name"), max_length=MAX_NAME_LENGTH)
    payload = ExactJSONField(_("payload"), default=dict, blank=True)
    payload_types = ExactJSONField(null=True, editable=False)  # See core/payload_types.py.
    status = models.CharField(_("status"), max_length=16, choices=Status, default=Status.PENDING)
    queue = NameField(_("queue"), max_length=MAX_NAME_LENGTH, default=DEFAULT_QUEUE)
    priority = models.IntegerField(_("priority"), default=0)
    run_at = UTCDateTimeField(_("due at"), default=clock.now)

    # No constraint, so that a schedule can be deleted by SQL and a job never locks its row.
    schedule = models.ForeignKey(
        "JobSchedule",
        models.SET_NULL,
        null=True,
        blank=True,
        db_constraint=False,
        db_index=False,
        related_name="jobs",
        verbose_name=_("schedule"),
    )
    schedule_name = NameField(_("schedule name"), max_length=MAX_NAME_LENGTH, blank=True)
    scheduled_for = UTCDateTimeField(_("scheduled for"), null=True, blank=True)
    # A skipped row stands for every due time from `scheduled_for` to this.
    skipped_until = UTCDateTimeField(_("skipped until"), null=True, blank=True)

    unique_key = KeyField(_("unique key"), null=True, blank=True)
    # Active jobs cannot share a guard. The database keeps that rule, and releases
    # the guard in the same write that finishes the job.
    guard = models.CharField(max_length=64, null=True, editable=False)  # noqa: DJ001
    active_guard = models.GeneratedField(
        expression=models.Case(
            models.When(status__in=[status.value for status in states.ACTIVE], then="guard")
        ),
        output_field=models.CharField(max_length=64, null=True),
        db_persist=True,
    )

    attempts = models.PositiveIntegerField(_("attempts"), default=0)
    attempts_before_replay = models.PositiveIntegerField(default=0, editable=False)
    worker = NameField(_("worker"), max_length=MAX_NAME_LENGTH, blank=True)
    token = models.CharField(max_length=32, blank=True, editable=False)
    cancel_requested = models.BooleanField(_("cancel requested"), default=False)
    # Under a limit, what a running job counts against, and what a pending one is parked for.
    bucket = models.BigIntegerField(null=True, editable=False)
    # It has begun or been replayed, which `attempts` does not show after a refund.
    never_expires = models.BooleanField(null=True, editable=False)

    # Both are of the latest attempt. Its output is here only until the attempt has a row.
    progress = ExactJSONField(_("progress"), null=True, editable=False)
    live_output = ProseField(null=True, editable=False)

    result = ExactJSONField(_("result"), null=True, blank=True)
    last_error = ProseField(_("last error"), blank=True)  # Or the reason for a skip.
    error_type = ProseField(_("error type"), blank=True)
    error_place = ProseField(_("error place"), blank=True)

    created_at = UTCDateTimeField(_("created at"), default=clock.now)
    # Of the latest attempt. Empty while a claimed job waits for a slot.
    started_at = UTCDateTimeField(_("started at"), null=True, blank=True)
    finished_at = UTCDateTimeField(_("finished at"), null=True, blank=True)
    resolved_at = UTCDateTimeField(_("resolved at"), null=True, blank=True)

    objects = JobManager()

    created = True  # False on the holder that a duplicate `enqueue` returns.

    class Meta:
        verbose_name = _("job")
        verbose_name_plural = _("jobs")
        constraints = [models.UniqueConstraint(fields=["active_guard"], name="cron_jobs_job_guard")]
        indexes = [
            models.Index(fields=["status", *claimable.ORDER], name=claimable.INDEX),
            models.Index(
                fields=["status", "queue", *claimable.ORDER], name=claimable.INDEX_BY_QUEUE
            ),
            models.Index(
                fields=["status", "queue", "name", "bucket", *claimable.ORDER],
                name=claimable.INDEX_BY_LANE,
            ),
            models.Index(fields=["status", "run_at", "id"], name="cron_jobs_job_due"),
            models.Index(fields=["schedule", "id"], name="cron_jobs_job_runs"),
            models.Index(fields=["name", "id"], name="cron_jobs_job_name"),
            SparseIndex(fields=["status", "start_within"], name="cron_jobs_job_expiring"),
            models.Index(
                fields=["status", "resolved_at", "finished_at"], name="cron_jobs_job_dead"
            ),
        ]

    def __str__(self) -> str:
        return f"{one_line(self.name)} #{self.pk}"

    def save(self, **kwargs: Any) -> None:
        """Writes only what was edited. A stale status would run a finished job again."""
        is_same_row = self.pk == self._as_loaded.get("id", 0) and kwargs.get("using") in (
            None,
            self._state.db,
        )
        if is_same_row and not kwargs.get("force_insert") and kwargs.get("update_fields") is None:
            kwargs["update_fields"] = self._edited_fields()
        super().save(**kwargs)
        self._remember(kwargs.get("update_fields") or self.__dict__)

    @classmethod
    def check(cls, **kwargs: Any) -> list[CheckMessage]:
        real = [alias for alias in kwargs.get("databases") or () if dialect_of(alias).is_configured]
        return super().check(**kwargs | {"databases": real})

    @property
    def duration(self) -> float | None:
        if self.started_at and self.finished_at:
            return float((self.finished_at - self.started_at).total_seconds())
        return None

    @property
    def first_due(self) -> datetime:
        """Not `run_at`, which each retry and replay moves: last night's run stays last night's."""
        due: datetime = self.scheduled_for or self.created_at
        return due

    def replay(self) -> bool:
        """Run a failed or cancelled job again. Raises JobConflict if its guard is taken."""
        return self._apply(JobQuerySet.replay)

    def resolve(self) -> bool:
        """Take a dead letter out of the queue without running it."""
        return self._apply(JobQuerySet.resolve)

    def cancel(self) -> bool:
        """Cancel a waiting job, or have its worker kill a running one."""
        return self._apply(JobQuerySet.cancel)

    def reschedule(self, run_at: datetime | None = None, *, delay: Duration | None = None) -> bool:
        """Move a waiting job to another time, or to now."""
        return self._apply(lambda jobs: jobs.reschedule(run_at, delay=delay))

    def _apply(self, transition: Any) -> bool:
        alias = router.db_for_write(Job, instance=self)
        changed = transition(Job.objects.using(alias).filter(pk=self.pk))
        self.refresh_from_db(using=alias)
        return bool(changed)


class DeadLetterManager(JobManager):
    def get_queryset(self) -> JobQuerySet:
        failed: JobQuerySet = super().get_queryset().filter(status=states.Status.FAILED)
        return failed


class DeadLetter(Job):
    """The failed jobs. Those with no `resolved_at` still need someone's attention."""

    objects: ClassVar[DeadLetterManager] = DeadLetterManager()

    class Meta:
        proxy = True
        verbose_name = _("dead letter")
        verbose_name_plural = _("dead letters")
