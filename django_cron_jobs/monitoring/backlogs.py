"""What waits in each queue and behind each limit, and for how long it has waited."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import groupby
from operator import itemgetter

from django.db.models import OuterRef, QuerySet, Subquery

from ..db import pending
from ..db.bulk import Row, id_in
from ..db.dialects import dialect_of
from ..db.pending import ORDER, ORDER_COLUMNS, Partition
from ..engine.pauses import Pauses
from ..handlers import registry
from ..handlers.limits import Limit
from ..handlers.options import DEFAULT_QUEUE
from ..models import BlockedGroup, Job, JobSchedule, RateLimitEvent, Worker
from ..models.job import jobs_db
from ..states import Status
from ..util import clock
from . import wait_reasons
from .stats import Count, count, live_workers, running_among

MOST_COUNTED = 1000
MOST_QUEUES = 50
MOST_KEYS = 3
_MOST_PRIORITIES_READ = 10
_MOST_GROUPS_READ = 50
_COLUMNS = (*Partition._fields, *ORDER_COLUMNS)


@dataclass(frozen=True)
class Queue:
    name: str
    depth: Count  # Its due jobs, including those that a pause or a limit holds.
    lag: float
    served: bool  # Also true if it needs no worker, because all its jobs are held.
    paused: bool = False


@dataclass(frozen=True)
class LimitUse:
    limit: Limit
    running: int
    started: Count  # Within the window of its rate.
    waiting: Count
    held: list[tuple[Job, wait_reasons.Held]]  # The first job of each of the first few keys.
    holds_more: bool


def queue_lags(
    oldest: Mapping[Partition, datetime], workers: Sequence[Worker], pauses: Pauses
) -> dict[str, float]:
    """For each queue with a job that could start now, the seconds that the oldest has waited.

    This is the one definition of lag. It leaves out jobs that a pause or a limit holds, jobs whose
    handler the queue's workers lack, and the time that a job has spent under a pause. `oldest` has
    each partition's earliest `run_at`.
    """
    limits, now = wait_reasons.limits_in_force(workers), clock.now()
    next_limited = first_jobs(dict.fromkeys(each for each in oldest if each.name in limits))
    jobs = list(Job.objects.filter(id_in([job["id"] for job in next_limited])))
    held = wait_reasons.held_by_limits(jobs, limits)
    full = {(job.queue, job.name) for job in jobs if job.pk in held}
    by_queue: dict[str, datetime] = {}
    for (queue, name), run_at in oldest.items():
        serving = [worker for worker in workers if worker.serves(queue)]
        lacks_handler = serving and not any(worker.has_handler(name) for worker in serving)
        if not (pauses.on(queue) or (queue, name) in full or lacks_handler):
            by_queue[queue] = min(run_at, by_queue.get(queue, now))
    return {
        queue: max(0, (now - pauses.waiting_since(queue, due)).total_seconds())
        for queue, due in by_queue.items()
    }


def longest_wait() -> float:
    """The wait of the oldest pending job, held or not. It is cheap, and no lag is longer."""
    oldest = _pending().order_by("run_at").values_list("run_at", flat=True).first()
    return (clock.now() - oldest).total_seconds() if oldest else 0


def queues(workers: Sequence[Worker]) -> list[Queue]:
    """The first queues that have due jobs, the one that lags most, and those with no worker."""
    if not (depths := _depths(_pending())):
        return []
    pauses, limits = Pauses.read(), wait_reasons.limits_in_force(workers)
    lags = queue_lags(oldest_by_partition(), workers, pauses)
    running = running_among(workers)

    def is_served(name: str) -> bool:
        if pauses.on(name) or any(worker.serves(name) for worker in running):
            return True
        return name not in lags and not _has_blocked_job_with_room(name, limits)

    if len(depths) == MOST_QUEUES:
        worst = sorted(lags, key=lags.__getitem__)[-1:]
        unserved = [name for name in lags if running and not is_served(name)][:MOST_QUEUES]
        depths |= _depths(_pending().filter(queue__in={*worst, *unserved} - depths.keys()))
    return [
        Queue(name, depth, lags.get(name, 0), is_served(name), paused=bool(pauses.on(name)))
        for name, depth in depths.items()
    ]


def queue_names() -> set[str]:
    """Every queue that a handler, a schedule, a worker or a pending job names."""
    names = {DEFAULT_QUEUE, *(registry.resolve_options(name).queue for name in registry.handlers)}
    names.update(JobSchedule.objects.exclude(queue=None).values_list("queue", flat=True).distinct())
    names.update(name for worker in live_workers() for name in worker.named_queues)
    return names | {each.queue for each in _partitions()}


def limit_uses(workers: Sequence[Worker]) -> list[LimitUse]:
    uses, limits = [], wait_reasons.limits_in_force(workers)
    for limit, names in wait_reasons.job_names_by_limit(limits).items():
        starts = RateLimitEvent.objects.filter(limit=limit.name, at__gt=clock.now() - limit.window)
        blocked = _first_blocked(BlockedGroup.objects.filter(name__in=names), MOST_KEYS + 1)
        held = wait_reasons.held_by_limits(blocked, limits)
        firsts = [(job, held[job.pk]) for job in blocked if job.pk in held]
        uses.append(
            LimitUse(
                limit,
                running=Job.objects.filter(status=Status.PROCESSING, name__in=names).count(),
                started=count(starts) if limit.starts else Count(0),
                waiting=count(_pending().filter(name__in=names)),
                held=firsts[:MOST_KEYS],
                holds_more=len(firsts) > MOST_KEYS,
            )
        )
    return uses


def _pending() -> QuerySet[Job]:
    return Job.objects.filter(status=Status.PENDING)


def _partitions() -> Iterator[Partition]:
    return pending.partitions(dialect_of(jobs_db()))


def oldest_by_partition() -> dict[Partition, datetime]:
    """The earliest `run_at` among each partition's unblocked jobs."""
    oldest: dict[Partition, datetime] = {}
    for job in _oldest_candidates():
        partition = Partition(job["queue"], job["name"])
        if partition not in oldest or job["run_at"] < oldest[partition]:
            oldest[partition] = job["run_at"]
    return oldest


def _oldest_candidates() -> Iterator[Row]:
    """Unblocked jobs that include the oldest of each partition, found without scanning a backlog.

    A small backlog is read whole. Of a large one this reads the first job of each priority, since
    the index is in priority order. Only a partition with many priorities is scanned.
    """
    jobs = list(_pending().order_by(*ORDER).values(*_COLUMNS, "bucket")[: MOST_COUNTED + 1])
    if len(jobs) <= MOST_COUNTED:
        yield from (job for job in jobs if job["bucket"] is None)
        return
    below = dict.fromkeys(_partitions())
    for _ in range(_MOST_PRIORITIES_READ):
        yield from (jobs := first_jobs(below))
        below = {Partition(job["queue"], job["name"]): job["priority"] for job in jobs}
    for queue, name in below:
        rest = _pending().filter(queue=queue, name=name, bucket=None)
        yield from rest.order_by("run_at").values(*_COLUMNS)[:1]


def first_jobs(below_priority: Mapping[Partition, int | None]) -> list[Row]:
    """The first job of each of these partitions, below the priority that is given for it."""
    dialect = dialect_of(jobs_db())
    queries = [
        pending.front_query(dialect, partition, _COLUMNS, 1, below_priority=priority)
        for partition, priority in below_priority.items()
    ]
    return pending.select_all(Job.objects.all(), queries)


def _has_blocked_job_with_room(queue: str, limits: wait_reasons.Limits) -> bool:
    """Only a worker unblocks a job, so a queue needs one as soon as its limit has room."""
    groups = BlockedGroup.objects.filter(queue=queue, name__in=limits).order_by("opens_at")
    blocked = _first_blocked(groups, MOST_KEYS)
    return len(wait_reasons.held_by_limits(blocked, limits)) < len(blocked)


def _first_blocked(groups: QuerySet[BlockedGroup], most: int) -> list[Job]:
    """A group's own `job_id` is only a hint, and that job may have been cancelled since."""
    waiting = _pending().filter(
        queue=OuterRef("queue"), name=OuterRef("name"), bucket=OuterRef("bucket")
    )
    firsts = groups.values_list(Subquery(waiting.order_by(*ORDER).values("id")[:1]), flat=True)
    ids = list(filter(None, firsts[:_MOST_GROUPS_READ]))[:most]
    return list(Job.objects.filter(id_in(ids)).order_by(*ORDER))


def _depths(jobs: QuerySet[Job]) -> dict[str, Count]:
    """The depths of the first queues. Small queues share a query, and a deep one has its own."""
    in_order = jobs.values_list("queue").order_by("queue", *ORDER)
    depths: dict[str, Count] = {}
    rest, page_size = in_order, MOST_COUNTED + 1
    while len(depths) < MOST_QUEUES:
        page = list(rest[:page_size])
        for name, rows in groupby(page, itemgetter(0)):
            depths[name] = Count.up_to(MOST_COUNTED, len(list(rows)))
        if len(page) < page_size:
            break
        # If the last queue shared this page with others, count it again from its start.
        first, last = page[0][0], page[-1][0]
        rest = (
            in_order.filter(queue__gt=last) if first == last else in_order.filter(queue__gte=last)
        )
    return dict(list(depths.items())[:MOST_QUEUES])
