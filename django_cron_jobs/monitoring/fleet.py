"""Finding what is wrong with the fleet, for the checks that need more than a line."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from functools import cached_property
from typing import Any, NamedTuple

from django.db.models import QuerySet

from ..db import pending
from ..db.dialects import dialect_of
from ..models import Job, JobSchedule, Worker
from ..models.job import IS_EXPIRED, jobs_db
from ..models.schedule import IS_ACTIVE
from ..util import clock, conf
from . import backlogs, stats, stuck

# What a check has found: the rows, queues or job names that are affected, or just whether it fails.
Found = QuerySet[Any] | Sequence[Any] | bool

_LONGEST_DEPLOY = 10  # In WORKER_TIMEOUTs. Old and new workers may disagree for this long.


def has_found(found: Found) -> bool:
    # Not exists(), which drops the ordering that holds the planner to an index.
    return bool(found.values("pk")[:1] if isinstance(found, QuerySet) else found)


class _Dispute(NamedTuple):
    name: str
    fields: str


class Fleet:
    """Lasts for one run of the checks, and makes each read that they share at most once."""

    @cached_property
    def workers(self) -> list[Worker]:
        return stats.live_workers()

    @cached_property
    def queues(self) -> list[backlogs.Queue]:
        return backlogs.queues(self.workers)

    @cached_property
    def has_old_jobs(self) -> bool:
        """Whether any pending job is older than MAX_QUEUE_LAG, while some worker is alive."""
        tolerated = conf.settings().max_queue_lag
        return bool(self.workers and tolerated and backlogs.longest_wait() > tolerated)

    @property
    def running(self) -> list[Worker]:
        return stats.running_among(self.workers)

    @property
    def can_work(self) -> bool:
        return any(not worker.stall for worker in self.workers)

    def too_many_dead_letters(self) -> Found:
        tolerated, letters = conf.settings().dlq_alert_threshold, stats.unresolved_dead_letters()
        is_over = letters.values("pk")[tolerated : tolerated + 1]
        return letters.defer(*Job.LARGE_COLUMNS) if is_over else False

    def unserved_queues(self) -> Found:
        if not self.workers or any(not worker.queues for worker in self.running):
            return False
        return [queue for queue in self.queues if not queue.served]

    def unknown_job_names(self) -> Found:
        if not (workers := self.workers):
            return False
        dialect = dialect_of(jobs_db())
        in_use = dialect.distinct(JobSchedule._meta.db_table, "job_name")
        missing = [name for name in in_use if not any(each.has_handler(name) for each in workers)]
        scheduled = JobSchedule.objects.filter(IS_ACTIVE, job_name__in=missing, finished=False)
        # Where nobody serves the queue, any worker's handler counts. Another check reports that.
        unrunnable = [
            (queue, name)
            for queue, name in pending.partitions(dialect)
            if not any(
                worker.has_handler(name)
                for worker in [each for each in workers if each.serves(queue)] or workers
            )
        ]
        paused = pending.PausedQueues.read(dialect) if unrunnable else pending.PausedQueues()
        waiting = {name for queue, name in unrunnable if not paused.covers(queue)}
        return sorted({*scheduled.values_list("job_name", flat=True), *waiting})

    def missing_calendars(self) -> Found:
        if not (workers := self.running):
            return False
        in_use = JobSchedule.objects.filter(calendar__gt="", retired_at=None).exclude(enabled=False)
        names = in_use.order_by("calendar").values_list("calendar", flat=True).distinct()
        return [name for name in names if not all(each.has_calendar(name) for each in workers)]

    def lagging_queues(self) -> Found:
        tolerated = conf.settings().max_queue_lag
        if not self.has_old_jobs:
            return False
        return [queue for queue in self.queues if queue.lag > tolerated]

    def held_too_long(self) -> Found:
        tolerated = conf.settings().max_queue_lag
        if not self.has_old_jobs:
            return False
        return stuck.held_since(clock.now() - timedelta(seconds=tolerated), self.workers)

    def lasting_disputes(self) -> Found:
        cutoff = clock.now() - timedelta(seconds=_LONGEST_DEPLOY * conf.settings().worker_timeout)
        lasting = [
            worker.disputed["fields"]
            for worker in self.running
            if worker.disputed and datetime.fromisoformat(worker.disputed["since"]) < cutoff
        ]
        return sorted({_Dispute(name, ", ".join(each[name])) for each in lasting for name in each})

    def recently_expired(self) -> Found:
        since = clock.now() - timedelta(days=1)
        expired = Job.objects.filter(IS_EXPIRED, resolved_at=None, finished_at__gt=since)
        return expired.defer(*Job.LARGE_COLUMNS).order_by("-finished_at")
