"""Why a job waits: for its time, another job, a pause, a limit, or a worker that can run it."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from typing import NamedTuple

from django.db.models import OuterRef, Subquery, TextChoices
from django.utils.translation import gettext_lazy as _

from ..engine.jobs.usage import Usage
from ..engine.pauses import Pauses
from ..handlers import registry
from ..handlers.limits import Limit
from ..models import Job, JobAttempt, JobStep, QueuePause, Worker
from ..states import WAITING, Outcome, Status, StepKind
from ..util import clock
from ..util.masking import mask_named
from ..util.text import clip
from ..util.values import is_seconds
from .stats import live_workers, running_among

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


class Reason(TextChoices):
    """Why a job waits. It has the first of these that applies."""

    CHILDREN = "children", _("Waiting for children")
    PREDECESSOR = "predecessor", _("Waiting for its key")
    SLEEP = "sleep", _("Sleeping")
    SNOOZE = "snooze", _("Snoozed")
    RETRY = "retry", _("Waiting to retry")
    TIME = "time"
    # The rest apply once it is due.
    PAUSE = "pause"
    LIMIT = "limit"
    NO_WORKER = "no_worker"
    NO_QUEUE = "no_queue"
    NO_HANDLER = "no_handler"
    SLOT = "slot"


_CLAUSES = {
    Reason.CHILDREN: "it goes on when its children have ended",
    Reason.PREDECESSOR: "it follows {wait.predecessor}, which has the same unique key",
    Reason.SLEEP: "it sleeps until {job.run_at:%Y-%m-%d %H:%M:%S} UTC",
    Reason.SNOOZE: "it has asked to run again at {job.run_at:%Y-%m-%d %H:%M:%S} UTC",
    Reason.PAUSE: "it is held {wait.held}",
    Reason.LIMIT: "it is held {wait.held}",
    Reason.NO_WORKER: "no worker is running",
    Reason.NO_QUEUE: "no worker serves the queue {job.queue}",
    Reason.NO_HANDLER: "no worker on its queue has a job named {job.name}",
}


class Wait(NamedTuple):
    reason: Reason
    held: Held | None = None
    predecessor: Job | None = None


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


def wait_of(job: Job) -> Wait | None:
    """Why a job is waiting, or None if it is not. Every page and command asks this."""
    if job.status == Status.SCHEDULED:
        if (reason := own_reasons([job])[job.pk]) != Reason.PREDECESSOR:
            return Wait(reason)
        holder = (
            Job.objects.filter(active_guard=job.awaited_guard).defer(*Job.LARGE_COLUMNS).first()
        )
        return Wait(reason, predecessor=holder) if holder else Wait(Reason.TIME)
    if job.status != Status.PENDING:
        return None
    if held := why_held(job):
        return Wait(Reason.LIMIT if held.limit else Reason.PAUSE, held)
    running = running_among(live_workers())
    if any(worker.can_run(job.name, job.queue) for worker in running):
        return Wait(Reason.SLOT)
    if any(worker.serves(job.queue) for worker in running):
        return Wait(Reason.NO_HANDLER)
    return Wait(Reason.NO_QUEUE if running else Reason.NO_WORKER)


def own_reasons(jobs: Iterable[Job]) -> dict[int, Reason]:
    """The part of `wait_of` that each job's own record decides, by id, in at most two queries."""
    waiting = [job for job in jobs if job.status in WAITING]
    begun = [
        job.pk
        for job in waiting
        if job.status == Status.SCHEDULED and (job.attempts or job.never_expires)
    ]
    sleeps = JobStep.objects.filter(job__in=begun, kind=StepKind.SLEEP, finished_at=None)
    latest = JobAttempt.objects.filter(job=OuterRef("pk")).order_by("-id").values("outcome")[:1]
    outcomes = dict(Job.objects.filter(pk__in=begun).values_list("pk", Subquery(latest)))
    asleep = set(sleeps.values_list("job", flat=True))

    def reason(job: Job) -> Reason:
        if job.awaits_children:
            return Reason.CHILDREN
        if job.awaited_guard and job.status == Status.SCHEDULED:
            return Reason.PREDECESSOR
        if outcomes.get(job.pk) == Outcome.SNOOZED:
            return Reason.SLEEP if job.pk in asleep else Reason.SNOOZE
        return Reason.RETRY if job.attempts > job.attempts_before_replay else Reason.TIME

    return {job.pk: reason(job) for job in waiting}


def expires_at(job: Job) -> datetime | None:
    """When a waiting job is skipped, if it has not started by then."""
    within = registry.options_of(job.name, job).start_within
    if job.status not in WAITING or job.attempts or job.never_expires or not is_seconds(within):
        return None
    with suppress(OverflowError):
        return job.run_at + timedelta(seconds=within) if within else None
    return None


def why_waiting(job: Job) -> str:
    """`wait_of` as a clause. It is empty if the job waits only for its time or for a slot."""
    wait = wait_of(job)
    return _CLAUSES.get(wait.reason, "").format(job=job, wait=wait) if wait else ""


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
    return key and clip(mask_named(limit.per or "", key), 100)


def job_names_by_limit(limits: Limits) -> dict[Limit, list[str]]:
    names = defaultdict(list)
    for name, limit in sorted(limits.items(), key=lambda each: (each[1].name, each[0])):
        names[limit].append(name)
    return names
