"""Running totals, kept as jobs finish so that nobody has to count the job table."""

from collections import Counter
from collections.abc import Sequence
from datetime import datetime
from typing import Any

from django.db import models

from ..core import clock
from ..core.runs import Verdict
from ..core.states import Status
from ..core.values import MAX_NAME_LENGTH
from ..db import bulk
from ..db.transactions import PrimaryQuerySet
from .fields import NameField, UTCDateTimeField


class ScheduleStatsQuerySet(PrimaryQuerySet["ScheduleStats"]):
    def add(self, verdicts: Sequence[tuple[int | None, Verdict]]) -> None:
        """Count the runs that have ended, given with their schedules' ids, in a transaction."""
        ended = (Status.COMPLETED, Status.FAILED)
        runs = [(pk, verdict) for pk, verdict in verdicts if pk and verdict.status in ended]
        if not runs:
            return
        ids = sorted({schedule_id for schedule_id, _ in runs})
        locked = self.select_for_update().filter(pk__in=ids).order_by("pk")
        rows = list(locked)
        if len(rows) < len(ids):
            self.bulk_create([ScheduleStats(pk=pk) for pk in ids], ignore_conflicts=True)
            rows = list(locked.all())
        by_id = {row.pk: row for row in rows}
        for schedule_id, verdict in runs:
            by_id[schedule_id].add(verdict)
        bulk.update(self, {row.pk: row.counters() for row in rows})


class ScheduleStats(models.Model):
    """A schedule's counters. They live apart so that a finishing job never locks the schedule."""

    # Rows of deleted schedules are pruned: a cascade could deadlock with a finishing job.
    schedule = models.OneToOneField(
        "JobSchedule",
        models.DO_NOTHING,
        primary_key=True,
        db_constraint=False,
        related_name="stats",
    )
    last_run_at = UTCDateTimeField(null=True)
    last_result = models.CharField(max_length=16, choices=Status, blank=True)
    last_duration = models.FloatField(null=True)
    last_job_id = models.BigIntegerField(null=True)
    last_success_at = UTCDateTimeField(null=True)
    # The latest due time that a success has covered, and `last_success_at` when that was written.
    covered_until = UTCDateTimeField(null=True)
    covered_as_of = UTCDateTimeField(null=True)
    run_count = models.PositiveBigIntegerField(default=0)
    fail_count = models.PositiveBigIntegerField(default=0)
    consecutive_failures = models.PositiveBigIntegerField(default=0)

    objects = ScheduleStatsQuerySet.as_manager()

    class Meta:
        default_permissions = ()
        indexes = [models.Index(fields=["consecutive_failures"], name="cron_jobs_stats_failing")]

    def __str__(self) -> str:
        return f"Counters of schedule {self.pk}"

    @property
    def covered(self) -> datetime | None:
        """The first release's workers record only when a success ended, so that has to do."""
        is_ours = self.covered_as_of == self.last_success_at
        return self.covered_until if is_ours else self.last_success_at  # type: ignore[no-any-return]

    def add(self, verdict: Verdict) -> None:
        report = verdict.report
        self.last_run_at = report.started_at or report.finished_at
        self.last_result, self.last_job_id = verdict.status, report.claim.job_id
        self.last_duration = report.duration
        self.run_count += 1
        if verdict.status == Status.COMPLETED:
            covers = report.claim.scheduled_for or self.last_run_at
            self.covered_until = max(covers, self.covered or covers)
            self.last_success_at = self.covered_as_of = report.finished_at
            self.consecutive_failures = 0
        else:
            self.fail_count += 1
            self.consecutive_failures += 1

    def counters(self) -> dict[str, Any]:
        fields = self._meta.concrete_fields
        return {field.name: getattr(self, field.name) for field in fields if not field.primary_key}


class HourlyTallyQuerySet(PrimaryQuerySet["HourlyTally"]):
    def add(self, verdicts: Sequence[Verdict]) -> None:
        counts = Counter("retried" if v.is_retry else str(v.status) for v in verdicts)
        added = {name: counts[name] for name in ("completed", "retried", "failed") if counts[name]}
        if not added:
            return
        hour = clock.now().replace(minute=0, second=0, microsecond=0)
        worker = verdicts[0].report.claim.worker
        increments = {name: models.F(name) + count for name, count in added.items()}
        if not self.filter(hour=hour, worker=worker).update(**increments):
            self.create(hour=hour, worker=worker, **added)


class HourlyTally(models.Model):
    """How attempts ended in one hour. Each worker has its own row, so none waits for another."""

    hour = UTCDateTimeField()
    worker = NameField(max_length=MAX_NAME_LENGTH)
    completed = models.PositiveBigIntegerField(default=0)
    retried = models.PositiveBigIntegerField(default=0)
    failed = models.PositiveBigIntegerField(default=0)

    objects = HourlyTallyQuerySet.as_manager()

    class Meta:
        default_permissions = ()
        indexes = [models.Index(fields=["hour", "worker"], name="cron_jobs_tally_hour")]

    def __str__(self) -> str:
        return f"Tally of {self.worker} at {self.hour}"
