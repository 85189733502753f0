"""Finding work that a pause or a limit has held for too long. Queue lag leaves such work out."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from django.utils.translation import gettext as _

from ..db.bulk import id_in
from ..engine.pauses import Pauses
from ..handlers import registry
from ..models import BlockedGroup, Job, JobAttempt, RateLimitEvent, Worker
from ..states import Status
from . import backlogs, wait_reasons

_MOST_EXAMINED = 200


class Stuck(NamedTuple):
    name: str  # Of the queue or the limit.
    cause: str


def held_since(cutoff: datetime, workers: Sequence[Worker]) -> list[Stuck]:
    """What holds a job that was due before `cutoff`, with no end in sight.

    That is a pause with no end, or a limit that has started none of that job's key since then.
    """
    pauses, limits = Pauses.read(), wait_reasons.limits_in_force(workers)
    old = [each for each, due in backlogs.oldest_by_partition().items() if due < cutoff]
    groups = BlockedGroup.objects.filter(run_at__lt=cutoff).order_by("run_at")
    blocked = dict(groups.values_list("job_id", "queue")[:_MOST_EXAMINED])
    next_limited = backlogs.first_jobs(dict.fromkeys(each for each in old if each.name in limits))
    ids = [*blocked, *(job["id"] for job in next_limited[:_MOST_EXAMINED])]
    jobs = Job.objects.filter(id_in(ids), status=Status.PENDING, name__in=limits)

    queues = {*blocked.values(), *(each.queue for each in old)}
    paused = [queue for queue in queues if (pause := pauses.on(queue)) and not pause.until]
    unpaused = [job for job in jobs if not pauses.on(job.queue)]
    return sorted(
        [Stuck(queue, _("a queue that is paused with no end")) for queue in paused]
        + [
            Stuck(name, _("a limit that lets no job start"))
            for name in _limits_that_pass_none(unpaused, limits, cutoff)
        ]
    )


def _limits_that_pass_none(
    jobs: Sequence[Job], limits: wait_reasons.Limits, cutoff: datetime
) -> set[str]:
    if not jobs:
        return set()
    held = wait_reasons.held_by_limits(jobs, limits)
    buckets = {
        job: (limit := limits[job.name]).bucket(registry.key_of(limit, job.name, job.payload))
        for job in jobs
        if job.pk in held or job.bucket is not None  # Any other counts towards its queue's lag.
    }
    running = Job.objects.filter(status=Status.PROCESSING, started_at__gt=cutoff)
    rated = RateLimitEvent.objects.filter(bucket__in=set(buckets.values()), at__gt=cutoff)
    passing = {*running.values_list("bucket", flat=True)}
    passing.update(rated.values_list("bucket", flat=True).distinct())
    # Between two jobs a bucket has room and nothing running. The job that just ended is the sign.
    newest = JobAttempt.objects.order_by("-id").values_list("job__name", "finished_at")
    just_ran = {limits.get(name) for name, at in newest[:_MOST_EXAMINED] if at > cutoff}
    return {
        limits[job.name].name
        for job, bucket in buckets.items()
        if bucket not in passing and (job.pk in held or limits[job.name] not in just_ran)
    }
