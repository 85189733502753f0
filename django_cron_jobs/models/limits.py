"""The tables that limits need besides the jobs' own. engine/jobs/limit.py writes them."""

from django.db import models

from ..db.fields import NameField, UTCDateTimeField
from ..db.limits import GROUP_INDEX
from ..util.values import MAX_NAME_LENGTH
from .base import Bookkeeping


class LimitLock(Bookkeeping):
    """A single row. A claim locks it before it starts limited jobs, so only one does at a time."""

    id = models.IntegerField(primary_key=True)
    version = models.BigIntegerField(default=0)  # Each holder of the lock adds one.
    # The limited jobs that were running as of that version. Their own rows say if they still are.
    running_ids = models.TextField(default="")


class RateLimitEvent(Bookkeeping):
    """The start of one job under a rate limit, kept until it has left the rate's window."""

    limit = NameField(max_length=MAX_NAME_LENGTH)
    bucket = models.BigIntegerField()
    at = UTCDateTimeField()
    counts_until = UTCDateTimeField()

    class Meta(Bookkeeping.Meta):
        indexes = [
            models.Index(fields=["bucket", "at"], name="cron_jobs_rate_bucket"),
            models.Index(fields=["counts_until"], name="cron_jobs_rate_end"),
        ]


class BlockedGroup(Bookkeeping):
    """Represents the jobs of one name and queue that are blocked on one bucket of a limit.

    This row is only a hint to check the bucket again. The limit is always counted afresh, so a
    stale hint cannot start a job early.
    """

    id = models.BigIntegerField(primary_key=True)  # A hash of the next three.
    queue = NameField(max_length=MAX_NAME_LENGTH)
    name = NameField(max_length=MAX_NAME_LENGTH)
    bucket = models.BigIntegerField()
    # The limit's two fingerprints, to notice that a deploy has changed it.
    keying = models.BigIntegerField()
    pacing = models.BigIntegerField(default=0)
    opens_at = UTCDateTimeField()  # When the rate next allows a start, or OPEN if it does now.
    # Copied from the group's first job, so that groups can be read in claim order.
    priority = models.IntegerField()
    run_at = UTCDateTimeField()
    job_id = models.BigIntegerField()

    class Meta(Bookkeeping.Meta):
        indexes = [
            models.Index(fields=["opens_at", "-priority", "run_at", "job_id"], name=GROUP_INDEX),
            models.Index(fields=["bucket"], name="cron_jobs_blocked_bucket"),
        ]
