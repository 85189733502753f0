"""Why a pending job does not start: a pause, a limit, or the lack of a worker for it."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from enum import StrEnum
from typing import NamedTuple

from ..engine.jobs.usage import Usage
from ..engine.pauses import Pauses
from ..handlers import registry
from ..handlers.limits import Limit
from ..models import Job, QueuePause, Worker
from ..states import Status
from ..util import clock
from ..util.masking import mask
from ..util.text import clip
from .stats import live_workers

Limits = Mapping[str, Limit]  # By job name.


class Held(NamedTuple):
    """The pause or the limit that keeps a job from starting."""

    until: datetime | None
    pause: QueuePause | None = None
    limit: Limit | None = None
    key: str | None = None  # Masked, as it is in the payload.

    @property
    def named_key(self) -> str:
        return f"{self.limit.per}={self.key}" if self.limit and self.key is not None else ""

    def __str__(self) -> str:
        cause = f"the pause of {self.pause}"
        if self.limit:
            key = self.named_key and f", for {self.named_key}"
            cause = f"the limit {self.limit.name} ({self.limit}){key}"
        return f"by {cause}" + (f", until {self.until:%Y-%m-%d %H:%M:%S} UTC" if self.until else "")


class Missing(StrEnum):
    WORKER = "no worker is running"
    QUEUE = "no worker serves the queue {job.queue}"
    HANDLER = "no worker on its queue has a job named {job.name}"


def limits_in_force(workers: Sequence[Worker] | None = None) -> Limits:
    """Each job's limit on the newest live worker that has its handler, or else in our code."""
    limits = registry.limits()
    for worker in live_workers() if workers is None else workers:
        limits = {name: each for name, each in limits.items() if not worker.has_handler(name)}
        limits |= worker.limits_by_job
    return limits


def why_held(job: Job, limits: Limits | None = None) -> Held | None:
    if job.status != Status.PENDING:
        return None
    if pause := Pauses.read().on(job.queue):
        return Held(pause.until, pause=pause)
    return held_by_limits([job], limits_in_force() if limits is None else limits).get(job.pk)


def what_is_missing(job: Job) -> Missing | None:
    running = [worker for worker in live_workers() if worker.state == Worker.State.RUNNING]
    if any(worker.can_run(job.name, job.queue) for worker in running):
        return None
    if any(worker.serves(job.queue) for worker in running):
        return Missing.HANDLER
    return Missing.QUEUE if running else Missing.WORKER


def predecessor(job: Job) -> Job | None:
    """The job that has a successor's unique key, and so must end first."""
    if not (job.awaited_guard and job.status == Status.SCHEDULED):
        return None
    return Job.objects.filter(active_guard=job.awaited_guard).defer(*Job.LARGE_COLUMNS).first()


def why_waiting(job: Job) -> str:
    """The reason as a clause. It is empty if the job waits only for its time or for a slot."""
    if job.awaits_children:
        return "it goes on when its children have ended"
    if holder := predecessor(job):
        return f"it follows {holder}, which has the same unique key"
    if held := why_held(job):
        return f"it is held {held}"
    missing = job.status == Status.PENDING and what_is_missing(job)
    return missing.format(job=job) if missing else ""


def held_by_limits(jobs: Iterable[Job], limits: Limits) -> dict[int, Held]:
    """Those of these pending jobs whose limit has no room, by id."""
    limited = {}
    for job in jobs:
        if limit := limits.get(job.name):
            key = registry.key_of(limit, job.name, job.payload) if limit.per else None
            limited[job.pk] = limit, key, limit.bucket(key)
    if not limited:
        return {}
    usage = Usage(clock.now(), limits)
    usage.count_starts({bucket: limit for limit, _, bucket in limited.values()})
    return {
        pk: Held(usage.opens_at(bucket, limit), limit=limit, key=_masked_key(limit, key))
        for pk, (limit, key, bucket) in limited.items()
        if usage.room(bucket, limit) <= 0
    }


def _masked_key(limit: Limit, key: str | None) -> str | None:
    return key and clip(mask({limit.per: key})[limit.per], 100)


def job_names_by_limit(limits: Limits) -> dict[Limit, list[str]]:
    names = defaultdict(list)
    for name, limit in sorted(limits.items(), key=lambda each: (each[1].name, each[0])):
        names[limit].append(name)
    return names
