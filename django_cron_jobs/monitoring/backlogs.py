"""What waits in each queue, and for each limit. Every count stops at a cap."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import groupby, islice
from operator import itemgetter

from django.db.models import QuerySet

from ..core import clock, registry
from ..core.limits import Limit
from ..core.options import DEFAULT_QUEUE
from ..core.states import Status
from ..models import Hold, Job, JobSchedule, QueuePause, Start, Worker
from ..models.pause import Pauses
from ..models.transitions.claimable import ORDER, ORDER_COLUMNS, Claimable, Lane, pending_lanes
from . import holds
from .stats import Count, count, live_workers

MOST_COUNTED = 1000
MOST_QUEUES = 50
MOST_KEYS = 3
_MOST_PRIORITIES = 10


@dataclass(frozen=True)
class Queue:
    name: str
    depth: Count  # Jobs that are due, held ones included.
    lag: float  # For how many seconds the oldest that is not held has waited.
    served: bool  # Or else it needs no worker, because all its jobs are held.
    paused: bool = False


@dataclass(frozen=True)
class LimitUse:
    limit: Limit
    running: int
    started: Count  # In the window of its rate.
    waiting: Count
    held: list[tuple[Job, holds.Held]]  # The first job of each of the first few keys.


def queues(workers: Sequence[Worker]) -> list[Queue]:
    """The first queues that have due jobs, and beyond them those that are in trouble."""
    if not (fronts := _front_of_each_queue(_pending())):
        return []
    pauses, limits = Pauses(QueuePause.objects.all()), holds.limits_in_force(workers)
    running = [worker for worker in workers if worker.state == Worker.State.RUNNING]
    now, oldest = clock.now(), dict(_oldest())  # Low priorities can wait far behind the front.
    if len(fronts) == MOST_QUEUES:
        beyond = {*oldest, *islice(_unserved(running, pauses), MOST_QUEUES)} - fronts.keys()
        fronts |= _front_of_each_queue(_pending().filter(queue__in=beyond))
    lanes = defaultdict(list)
    for lane in pending_lanes(Job.objects.all()) if limits else ():
        lanes[lane.queue].append(lane)

    def describe(name: str, due_times: list[datetime]) -> Queue:
        depth = Count.up_to(MOST_COUNTED, len(due_times))
        if pauses.on(name):
            return Queue(name, depth, 0, served=True, paused=True)
        behind = _first_of_each_priority(name) if depth.capped and name not in oldest else ()
        since: datetime | None = min([*due_times, *behind, oldest.get(name, now)])
        if any(lane.name in limits for lane in lanes[name]):
            since = min(
                filter(None, (_ready_since(lane, limits) for lane in lanes[name])), default=None
            )
        lag = max(0, (now - pauses.waiting_since(name, since or now)).total_seconds())
        return Queue(name, depth, lag, not since or any(each.serves(name) for each in running))

    return [describe(name, due_times) for name, due_times in fronts.items()]


def queue_names() -> set[str]:
    """Those that a handler, a schedule, a worker or a pending job has named."""
    names = {DEFAULT_QUEUE, *(registry.resolve_options(name).queue for name in registry.handlers)}
    names.update(JobSchedule.objects.exclude(queue=None).values_list("queue", flat=True).distinct())
    names.update(name for worker in live_workers() for name in worker.named_queues)
    return names | {lane.queue for lane in pending_lanes(Job.objects.all())}


def longest_wait() -> float:
    """Of any pending job, held or not. No queue's lag is longer."""
    return max(((clock.now() - run_at).total_seconds() for _, run_at in _oldest()), default=0)


def limit_uses(workers: Sequence[Worker]) -> list[LimitUse]:
    uses = []
    for limit, names in holds.job_names_by_limit(holds.limits_in_force(workers)).items():
        starts = Start.objects.filter(limit=limit.name, counts_until__gt=clock.now())
        firsts = _first_parked(Hold.objects.filter(name__in=names), MOST_KEYS)
        uses.append(
            LimitUse(
                limit,
                running=Job.objects.filter(status=Status.PROCESSING, name__in=names).count(),
                started=count(starts) if limit.starts else Count(0),
                waiting=count(_pending().filter(name__in=names)),
                held=[(job, held) for job in firsts if (held := holds.held_by(limit, job))],
            )
        )
    return uses


def _pending() -> QuerySet[Job]:
    return Job.objects.filter(status=Status.PENDING)


def _oldest() -> list[tuple[str, datetime]]:
    return list(_pending().order_by("run_at").values_list("queue", "run_at")[:1])


def _first_of_each_priority(queue: str) -> Iterator[datetime]:
    in_line = _pending().filter(queue=queue).order_by(*ORDER)
    rest = firsts = in_line.values_list("priority", "run_at")
    for _ in range(_MOST_PRIORITIES):
        if not (first := rest.first()):
            return
        yield first[1]
        rest = firsts.filter(priority__lt=first[0])


def _unserved(running: Sequence[Worker], pauses: Pauses) -> Iterator[str]:
    """Only beside workers that each name their queues. With none, the first queues say enough."""
    if running and all(worker.named_queues for worker in running):
        for name, _ in groupby(lane.queue for lane in pending_lanes(Job.objects.all())):
            if not (pauses.on(name) or any(worker.serves(name) for worker in running)):
                yield name


def _ready_since(lane: Lane, limits: holds.Limits) -> datetime | None:
    """Since when some job of a lane could have started. A parked one's wait does not count."""
    limit = limits.get(lane.name)
    front = Claimable().fronts_of(
        Job.objects.all(), [lane], ORDER_COLUMNS, 1 if limit else MOST_COUNTED
    )
    if not limit:
        return min((row["run_at"] for row in front), default=None)
    for job in Job.objects.with_ids([row["id"] for row in front]):
        if not holds.held_by(limit, job):
            return job.run_at  # type: ignore[no-any-return]
    soonest = Hold.objects.filter(**lane._asdict()).order_by("opens_at")
    is_held = all(holds.held_by(limit, job) for job in _first_parked(soonest, 1))
    return None if is_held else clock.now()


def _first_parked(among: QuerySet[Hold], most: int) -> list[Job]:
    ids = list(among.values_list("job_id", flat=True)[:most])
    return list(Job.objects.with_ids(ids).order_by(*ORDER))


def _front_of_each_queue(jobs: QuerySet[Job]) -> dict[str, list[datetime]]:
    in_line = jobs.values_list("queue", "run_at").order_by("queue", *ORDER)
    fronts: dict[str, list[datetime]] = {}
    rest, page_size = in_line, MOST_COUNTED + 1
    while len(fronts) < MOST_QUEUES:
        page = list(rest[:page_size])
        for name, rows in groupby(page, itemgetter(0)):
            fronts[name] = [run_at for _, run_at in rows]
        if len(page) < page_size:
            break
        first, last = page[0][0], page[-1][0]
        # A page that ends partway into a queue's share is followed by one that starts with it.
        rest = in_line.filter(queue__gt=last) if first == last else in_line.filter(queue__gte=last)
    return dict(list(fronts.items())[:MOST_QUEUES])
