"""Why a pending job does not start: a pause, a limit, or the lack of a worker for it."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import datetime
from enum import StrEnum
from typing import NamedTuple

from ..core import clock, registry
from ..core.limits import Limit
from ..core.masking import mask
from ..core.states import Status
from ..core.text import clip
from ..models import Job, QueuePause, Worker
from ..models.limits import Usage
from ..models.pause import Pauses
from .stats import live_workers

Limits = Mapping[str, Limit]  # By job name.


class Held(NamedTuple):
    """By a pause, or else by a limit."""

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


class Lack(StrEnum):
    WORKER = "no worker is running"
    QUEUE = "no worker serves the queue {job.queue}"
    HANDLER = "no worker on its queue has a job named {job.name}"


def limits_in_force(workers: Sequence[Worker] | None = None) -> Limits:
    """What the newest live worker with each handler says, or else this process's code."""
    limits = registry.limits()
    for worker in live_workers() if workers is None else workers:
        limits = {name: each for name, each in limits.items() if not worker.has_handler(name)}
        limits |= worker.limits_by_job
    return limits


def why_held(job: Job, limits: Limits | None = None) -> Held | None:
    if job.status != Status.PENDING:
        return None
    if pause := Pauses(QueuePause.objects.all()).on(job.queue):
        return Held(pause.until, pause=pause)
    limit = (limits_in_force() if limits is None else limits).get(job.name)
    return held_by(limit, job) if limit else None


def what_lacks(job: Job) -> Lack | None:
    running = [worker for worker in live_workers() if worker.state == Worker.State.RUNNING]
    if any(worker.can_run(job.name, job.queue) for worker in running):
        return None
    if any(worker.serves(job.queue) for worker in running):
        return Lack.HANDLER
    return Lack.QUEUE if running else Lack.WORKER


def why_waiting(job: Job) -> str:
    """Either cause, as a clause. Empty for a job that waits only for a slot, or not at all."""
    if held := why_held(job):
        return f"it is held {held}"
    lack = job.status == Status.PENDING and what_lacks(job)
    return lack.format(job=job) if lack else ""


def held_by(limit: Limit, job: Job) -> Held | None:
    key = registry.key_of(limit, job.name, job.payload) if limit.per else None
    bucket, usage = limit.bucket(key), Usage(Job.objects.all().db, clock.now())
    usage.count_starts({bucket: limit})
    if usage.room(bucket, limit) > 0:
        return None
    shown = key and clip(mask({limit.per: key})[limit.per], 100)
    return Held(usage.opens_at(bucket, limit), limit=limit, key=shown)


def job_names_by_limit(limits: Limits) -> dict[Limit, list[str]]:
    names = defaultdict(list)
    for name, limit in sorted(limits.items(), key=lambda each: (each[1].name, each[0])):
        names[limit].append(name)
    return names
