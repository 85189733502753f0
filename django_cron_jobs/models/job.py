"""A job's table, and the public methods for jobs.

The methods delegate to the engine. They import it when called, because the engine imports this.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from datetime import datetime, timedelta
from typing import Any, ClassVar, Self, Unpack

from asgiref.sync import sync_to_async
from django.core.checks import CheckMessage
from django.db import models, router
from django.utils.translation import gettext_lazy as _

from .. import states
from ..db import pending
from ..db.dialects import dialect_of
from ..db.fields import (
    ExactJSONField,
    KeyField,
    NameField,
    OptionalDictField,
    ProseField,
    UTCDateTimeField,
)
from ..db.indexes import PendingIndex, SparseIndex, UniqueSparseIndex
from ..db.transactions import PrimaryQuerySet
from ..handlers.options import DEFAULT_QUEUE, EnqueueOptions, Options
from ..handlers.payloads import Payload
from ..util import clock
from ..util.text import one_line
from ..util.values import MAX_NAME_LENGTH, Duration
from .base import OptionColumns, TracksEdits
from .step import JobStep

# A job that a limit has blocked is found through these. If one changes, the job is unblocked.
_DECIDE_BLOCKING = {"queue", "name", "payload", "priority", "run_at"}


# A skipped row is a job that expired, a job whose handler raised Skip, or a record of due times
# that got no job. Only the second has started, and only the third has `skipped_until`.
IS_EXPIRED = models.Q(status=states.Status.SKIPPED, skipped_until=None, started_at=None)
IS_SUCCESS = models.Q(status=states.Status.COMPLETED) | models.Q(
    status=states.Status.SKIPPED, started_at__isnull=False
)
IS_UNRESOLVED = models.Q(status=states.Status.FAILED, resolved_at=None)


def jobs_db() -> str:
    """The alias of the database that holds this app's tables."""
    return router.db_for_write(Job)


class JobQuerySet(PrimaryQuerySet["Job"]):
    def enqueue(
        self,
        name: str,
        payload: Payload | None = None,
        *,
        run_at: datetime | None = None,
        delay: Duration | None = None,
        unique_key: str | None = None,
        debounce: Duration | None = None,
        meta: Payload | None = None,
        **options: Unpack[Options],
    ) -> Job:
        """Add a job. If another with its key takes its place, return that with `created` false."""
        from ..engine.jobs.enqueue import enqueue

        more = {"run_at": run_at, "delay": delay, "debounce": debounce, "meta": meta}
        return enqueue(self.db, name, payload, unique_key=unique_key, **more, **options)

    def enqueue_many(
        self,
        name: str,
        payloads: Iterable[Payload],
        /,
        *,
        run_at: datetime | None = None,
        delay: Duration | None = None,
        unique_key: str | None = None,
        debounce: Duration | None = None,
        meta: Payload | None = None,
        **options: Unpack[Options],
    ) -> list[Job]:
        """Add one job for each payload: all of them, or none."""
        from ..engine.jobs.enqueue import enqueue_many

        more = {"run_at": run_at, "delay": delay, "debounce": debounce, "meta": meta}
        return enqueue_many(self.db, name, payloads, unique_key=unique_key, **more, **options)

    async def aenqueue(
        self, name: str, payload: Payload | None = None, **options: Unpack[EnqueueOptions]
    ) -> Job:
        return await sync_to_async(self.enqueue)(name, payload, **options)

    async def aenqueue_many(
        self, name: str, payloads: Iterable[Payload], /, **options: Unpack[EnqueueOptions]
    ) -> list[Job]:
        return await sync_to_async(self.enqueue_many)(name, payloads, **options)

    def reschedule(self, run_at: datetime | None = None, *, delay: Duration | None = None) -> int:
        """Move the waiting jobs to another time, or to now. Returns how many."""
        from ..engine.jobs.enqueue import reschedule

        return reschedule(self, run_at, delay)

    def cancel(self) -> int:
        """Cancel the waiting jobs, and have their workers stop the running ones."""
        from ..engine.jobs.cancel import cancel

        return cancel(self)

    def replay(self, *, restart: bool = False) -> int:
        """Run dead letters and cancelled jobs again. Then raise JobConflict if any could not be."""
        from ..engine.jobs.replay import replay

        return replay(self, restart=restart).count_or_raise()

    def resolve(self) -> int:
        """Take dead letters out of the queue. They stay failed."""
        from ..engine.jobs.replay import resolve

        return resolve(self, clock.now())

    def update(self, **changes: Any) -> int:
        if changes.keys() & _DECIDE_BLOCKING:
            is_running = models.When(status=states.Status.PROCESSING, then="bucket")
            changes.setdefault("bucket", models.Case(is_running))
        return super().update(**changes)

    def unresolved(self) -> Self:
        return self.filter(IS_UNRESOLVED)


JobManager = models.Manager.from_queryset(JobQuerySet)


class Job(OptionColumns, TracksEdits):
    """One piece of work. Only the engine changes its status."""

    Status = states.Status
    LARGE_COLUMNS = ("payload", "payload_types", "result", "live_output")

    name = NameField(_("name"), max_length=MAX_NAME_LENGTH)
    payload = ExactJSONField(_("payload"), default=dict, blank=True)
    payload_types = ExactJSONField(null=True, editable=False)  # See handlers/payloads.py.
    meta: Any = OptionalDictField(_("meta"), null=True, blank=True)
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
    # A skipped row records every due time from `scheduled_for` to this one.
    skipped_until = UTCDateTimeField(_("skipped until"), null=True, blank=True)

    unique_key = KeyField(_("unique key"), null=True, blank=True)
    # Two active jobs cannot share a guard. See engine/jobs/guards.py.
    guard = models.CharField(max_length=64, null=True, editable=False)  # noqa: DJ001
    active_guard = models.GeneratedField(
        expression=models.Case(
            models.When(status__in=[status.value for status in states.ACTIVE], then="guard")
        ),
        output_field=models.CharField(max_length=64, null=True),
        db_persist=True,
    )

    debounce = models.FloatField(null=True, editable=False)
    # These two are set on a successor. See engine/jobs/keys.py.
    awaited_guard = models.CharField(max_length=64, null=True, editable=False)  # noqa: DJ001
    enqueued_by = models.CharField(max_length=64, null=True, editable=False)  # noqa: DJ001

    # See engine/jobs/family.py.
    parent = models.ForeignKey(
        "self",
        models.SET_NULL,
        null=True,
        editable=False,
        db_constraint=False,
        db_index=False,
        related_name="children",
        verbose_name=_("parent"),
    )
    parent_step = NameField(max_length=MAX_NAME_LENGTH, null=True, editable=False)
    cancelled_with_parent = models.BooleanField(null=True, editable=False)

    # The id of the user who ran it by hand. It is text, since users may be in another database.
    begun_by = NameField(max_length=MAX_NAME_LENGTH, null=True, editable=False)
    # Identifies one submission of a form, so that a double click cannot make two jobs.
    submission = models.CharField(max_length=32, null=True, editable=False)  # noqa: DJ001
    replayed_from = UTCDateTimeField(null=True, editable=False)  # Its `run_at` before any replay.

    attempts = models.PositiveIntegerField(_("attempts"), default=0)
    # Those that `max_attempts` no longer counts, because of a replay or of later progress.
    attempts_before_replay = models.PositiveIntegerField(default=0, editable=False)
    worker = NameField(_("worker"), max_length=MAX_NAME_LENGTH, blank=True)
    # New for each claim. Only the report that carries it can end the attempt.
    token = models.CharField(max_length=32, blank=True, editable=False)
    cancel_requested = models.BooleanField(_("cancel requested"), default=False)
    # The limit's bucket that a running job counts against, or that a pending job is blocked on.
    bucket = models.BigIntegerField(null=True, editable=False)
    # Set once it has begun or been replayed, since a refund takes `attempts` back to 0.
    never_expires = models.BooleanField(null=True, editable=False)

    # Both belong to the latest attempt. When that ends, its output moves to its JobAttempt.
    progress = ExactJSONField(_("progress"), null=True, editable=False)
    live_output = ProseField(null=True, editable=False)
    # The step that it is in, is waiting at, or was in when its latest attempt failed.
    current_step = NameField(max_length=MAX_NAME_LENGTH, null=True, editable=False)

    result = ExactJSONField(_("result"), null=True, blank=True)
    last_error = ProseField(_("last error"), blank=True)  # Or the reason for a skip.
    error_type = ProseField(_("error type"), blank=True)
    error_place = ProseField(_("error place"), blank=True)

    created_at = UTCDateTimeField(_("created at"), default=clock.now)
    # Of the latest attempt. Empty while a claimed job waits for a slot.
    started_at = UTCDateTimeField(_("started at"), null=True, blank=True)
    # Of a durable run: when it began, if it has resumed since, and the most seconds between saves.
    first_started_at = UTCDateTimeField(null=True, editable=False)
    longest_stretch = models.FloatField(null=True, editable=False)
    finished_at = UTCDateTimeField(_("finished at"), null=True, blank=True)
    resolved_at = UTCDateTimeField(_("resolved at"), null=True, blank=True)

    objects = JobManager()

    created = True  # False on the existing job that a duplicate `enqueue` returns.

    class Meta:
        verbose_name = _("job")
        verbose_name_plural = _("jobs")
        constraints = [models.UniqueConstraint(fields=["active_guard"], name="cron_jobs_job_guard")]
        indexes = [
            PendingIndex(fields=["status", *pending.ORDER], name=pending.INDEX),
            models.Index(fields=["status", "queue", *pending.ORDER], name=pending.INDEX_BY_QUEUE),
            PendingIndex(
                fields=["status", "queue", "name", "bucket", *pending.ORDER],
                name=pending.INDEX_BY_PARTITION,
            ),
            models.Index(fields=["status", "run_at", "id"], name=pending.INDEX_BY_DUE_TIME),
            SparseIndex(fields=["schedule", "id"], name="cron_jobs_job_runs"),
            models.Index(fields=["name", "id"], name="cron_jobs_job_name"),
            SparseIndex(fields=["parent", "status"], name="cron_jobs_job_children"),
            UniqueSparseIndex(fields=["begun_by", "submission"], name="cron_jobs_job_by_hand"),
            SparseIndex(fields=["replayed_from"], name="cron_jobs_job_replayed"),
            SparseIndex(fields=["status", "start_within"], name="cron_jobs_job_expiring"),
            models.Index(
                fields=["status", "resolved_at", "finished_at"], name="cron_jobs_job_dead"
            ),
        ]

    def __str__(self) -> str:
        return f"{one_line(self.name)} #{self.pk}"

    def save(self, **kwargs: Any) -> None:
        """Writes only what was edited. A stale status would run a finished job again."""
        is_same_database = kwargs.get("using") in (None, self._state.db)
        is_same_row = is_same_database and self.pk == self._as_loaded.get("id", 0)
        if is_same_row and not kwargs.get("force_insert") and kwargs.get("update_fields") is None:
            kwargs["update_fields"] = self.changed_fields()
        super().save(**kwargs)
        if _DECIDE_BLOCKING.intersection(kwargs.get("update_fields") or ()):
            row = Job.objects.using(self._state.db).filter(pk=self.pk)
            row.filter(status=states.Status.PENDING).update(bucket=None)
        self.mark_unchanged(kwargs.get("update_fields"))

    @classmethod
    def check(cls, **kwargs: Any) -> list[CheckMessage]:
        real = [alias for alias in kwargs.get("databases") or () if dialect_of(alias).is_configured]
        return super().check(**kwargs | {"databases": real})

    @property
    def duration(self) -> float | None:
        """None if its worker was lost, since `finished_at` is then only when that was noticed."""
        if self.status != states.Status.COMPLETED and self.last_error.startswith("WorkerLost:"):
            return None
        if not (self.started_at and self.finished_at):
            return None
        took: timedelta = self.finished_at - (self.first_started_at or self.started_at)
        return took.total_seconds()

    @property
    def has_expired(self) -> bool:
        return self.status == states.Status.SKIPPED and not (self.skipped_until or self.started_at)

    @property
    def has_succeeded(self) -> bool:
        """Whether it completed, or its handler raised Skip."""
        is_skip = self.status == states.Status.SKIPPED and self.started_at is not None
        return is_skip or self.status == states.Status.COMPLETED

    @property
    def first_due(self) -> datetime:
        """When it was first due. Retries and replays move `run_at`, but not this."""
        due: datetime = self.scheduled_for or self.created_at
        return due

    @property
    def steps(self) -> models.QuerySet[JobStep]:
        """Those that have saved something, in the order in which they first did."""
        named = JobStep.objects.using(self._state.db).filter(job=self).exclude(name="")
        return named.order_by("id")

    @property
    def awaits_children(self) -> bool:
        return self.status == states.Status.SCHEDULED and self.run_at == states.AFTER_ITS_CHILDREN

    def replay(self, *, restart: bool = False) -> bool:
        """Run a failed, cancelled or expired job again. Raises JobConflict if its key is taken.

        It resumes after its saved steps, unless `restart` is true.
        """
        from ..engine.jobs.replay import replay

        return self._change(
            lambda jobs: replay(jobs, chosen_one_by_one=True, restart=restart).count_or_raise()
        )

    def resolve(self) -> bool:
        """Take a dead letter out of the queue without running it."""
        return self._change(JobQuerySet.resolve)

    def cancel(self) -> bool:
        """Cancel a waiting job, or have its worker kill a running one."""
        return self._change(JobQuerySet.cancel)

    def reschedule(self, run_at: datetime | None = None, *, delay: Duration | None = None) -> bool:
        """Move a waiting job to another time, or to now."""
        return self._change(lambda jobs: jobs.reschedule(run_at, delay=delay))

    def _change(self, method: Callable[[JobQuerySet], int]) -> bool:
        alias = router.db_for_write(Job, instance=self)
        changed = method(Job.objects.using(alias).filter(pk=self.pk))
        self.refresh_from_db(using=alias)
        return bool(changed)


class DeadLetterManager(JobManager):  # type: ignore[type-arg]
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
