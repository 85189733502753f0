"""Running totals, kept as jobs finish so that nobody has to count the job table."""

from django.db import models

from ..db.fields import NameField, UTCDateTimeField
from ..db.indexes import SparseIndex
from ..states import Status
from ..util.values import MAX_NAME_LENGTH
from .base import Bookkeeping


class ScheduleStats(Bookkeeping):
    """A schedule's counters. They live apart so that a finishing job never locks the schedule."""

    # No cascade, which could deadlock with a finishing job. Pruning deletes the orphans.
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
    usual_duration = models.FloatField(null=True)  # Of completed runs. See engine/jobs/history.py.
    # The seconds that counted against the last completed run's timeout, if they came near it.
    near_timeout = models.FloatField(null=True)
    last_job_id = models.BigIntegerField(null=True)
    last_success_at = UTCDateTimeField(null=True)
    # The latest due time that a success has covered.
    covered_until = UTCDateTimeField(null=True)
    run_count = models.PositiveBigIntegerField(default=0)
    fail_count = models.PositiveBigIntegerField(default=0)
    consecutive_failures = models.PositiveBigIntegerField(default=0)

    class Meta(Bookkeeping.Meta):
        indexes = [
            models.Index(fields=["consecutive_failures"], name="cron_jobs_stats_failing"),
            SparseIndex(fields=["near_timeout"], name="cron_jobs_stats_slow"),
        ]


class HourlyTally(Bookkeeping):
    """How attempts ended in one hour. Each worker has its own row, so none waits for another."""

    hour = UTCDateTimeField()
    worker = NameField(max_length=MAX_NAME_LENGTH)
    completed = models.PositiveBigIntegerField(default=0)
    retried = models.PositiveBigIntegerField(default=0)
    failed = models.PositiveBigIntegerField(default=0)

    class Meta(Bookkeeping.Meta):
        indexes = [models.Index(fields=["hour", "worker"], name="cron_jobs_tally_hour")]
