"""What limits need besides the jobs' own rows. transitions/limiting.py keeps these."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping
from datetime import UTC, datetime

from django.db import models

from ..core.limits import Limit, number_for
from ..core.values import MAX_INTEGER, MAX_NAME_LENGTH
from ..db import bulk
from ..db.dialects import dialect_of
from ..db.transactions import PrimaryQuerySet
from .fields import NameField, UTCDateTimeField

OPEN = datetime(1970, 1, 1, tzinfo=UTC)
HOLD_INDEX = "cron_jobs_hold_order"
RUNNING = "FROM django_cron_jobs_job WHERE status = 'processing'"


class Turnstile(models.Model):
    """One row. Its lock lets one claim at a time decide on limited jobs."""

    id = models.IntegerField(primary_key=True)
    turn = models.BigIntegerField(default=0)

    objects = models.Manager.from_queryset(PrimaryQuerySet)()

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return f"Turn {self.turn}"


class Start(models.Model):
    """The claim of a job under a rate, kept for as long as it counts."""

    limit = NameField(max_length=MAX_NAME_LENGTH)
    bucket = models.BigIntegerField()
    at = UTCDateTimeField()
    counts_until = UTCDateTimeField()

    objects = models.Manager.from_queryset(PrimaryQuerySet)()

    class Meta:
        default_permissions = ()
        indexes = [
            models.Index(fields=["bucket", "at"], name="cron_jobs_start_bucket"),
            models.Index(fields=["counts_until"], name="cron_jobs_start_end"),
        ]

    def __str__(self) -> str:
        return f"Start under {self.limit} at {self.at}"


class Hold(models.Model):
    """Stands for the jobs of one bucket that are parked in one lane, and says when to look again.

    It grants nothing, so one that is out of date costs a look and no more.
    """

    id = models.BigIntegerField(primary_key=True)
    queue = NameField(max_length=MAX_NAME_LENGTH)
    name = NameField(max_length=MAX_NAME_LENGTH)
    bucket = models.BigIntegerField()
    rule = models.BigIntegerField()  # Of the limit under which they were parked.
    opens_at = UTCDateTimeField()  # When the rate allows a start. OPEN once that has come.
    # The first of them.
    priority = models.IntegerField()
    run_at = UTCDateTimeField()
    job_id = models.BigIntegerField()

    objects = models.Manager.from_queryset(PrimaryQuerySet)()

    class Meta:
        default_permissions = ()
        indexes = [
            models.Index(
                fields=["queue", "name", "opens_at", "-priority", "run_at", "job_id"],
                name=HOLD_INDEX,
            ),
            models.Index(fields=["bucket"], name="cron_jobs_hold_bucket"),
        ]

    def __str__(self) -> str:
        return f"Hold on {self.name} in {self.queue}"

    @staticmethod
    def rule_of(limit: Limit) -> int:
        return number_for(limit.as_json())


class Usage:
    """How much of their limits some buckets are using at one instant.

    What is running is counted in the jobs' own rows, so there is no counter to leak.
    """

    def __init__(self, alias: str, now: datetime) -> None:
        self._dialect, self._now = dialect_of(alias), now
        sql = f"SELECT bucket, COUNT(*) {RUNNING} AND bucket IS NOT NULL GROUP BY bucket"
        self.running: Counter[int] = Counter(dict(self._dialect.execute(sql)))
        self.started: Counter[int] = Counter()
        self._oldest: dict[int, datetime] = {}

    def count_starts(self, limits: Mapping[int, Limit]) -> None:
        """Call it with the limit of each bucket that will be asked about."""
        by_window = defaultdict(list)
        for bucket, limit in limits.items():
            if limit.starts:
                by_window[limit.window].append(bucket)
        for window, buckets in by_window.items():
            for bucket, count, oldest in self._dialect.execute(
                "SELECT bucket, COUNT(*), MIN(at) FROM django_cron_jobs_start "
                f"WHERE bucket IN ({bulk.id_list(buckets)}) "
                f"AND at > {self._dialect.literal(self._now - window)} GROUP BY bucket"
            ):
                self.started[bucket] = count
                self._oldest[bucket] = self._dialect.from_column(oldest)

    def room(self, bucket: int, limit: Limit) -> int:
        return min(
            (limit.running or MAX_INTEGER) - self.running[bucket],
            (limit.starts or MAX_INTEGER) - self.started[bucket],
        )

    def opens_at(self, bucket: int, limit: Limit) -> datetime | None:
        """When the rate next allows a start, unless it does now."""
        if limit.starts and self.started[bucket] >= limit.starts:
            return self._oldest.get(bucket, self._now) + limit.window
        return None
