"""Keeping the order under a limit that workers with different queues or handlers share.

A worker leaves a free place to an earlier job that it cannot run itself, but only while another
live worker could start that job now.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import replace
from datetime import datetime, timedelta

from django.db.models import Count

from ...db import pending
from ...db.bulk import id_in
from ...db.pending import ORDER_COLUMNS, Place, Selection, place_in_order
from ...handlers import registry
from ...models import BlockedGroup, Job, Worker
from ...states import Status
from ...util import clock

Places = dict[int, set[Place]]  # By bucket.
_READ_EVERY = timedelta(seconds=1)


class Rivals:
    """The other workers that can run a job which shares one of our limits, and which we cannot."""

    def __init__(self) -> None:
        self.workers: list[Worker] = []
        self._read_at = clock.EARLIEST

    def update(self, worker: str, ours: Selection, now: datetime) -> None:
        if abs(now - self._read_at) >= _READ_EVERY:
            able = Worker.objects.alive().filter(state=Worker.State.RUNNING, stall=None)
            others = able.exclude(name=worker).defer("handlers", "declarations")
            self.workers = [each for each in others if _reaches_further(each, ours)]
            self._read_at = now

    def waiting(self, ours: Selection, buckets: Collection[int], depth: int) -> Places:
        """The places of the first jobs in these buckets that only a rival can start now."""
        found: Places = defaultdict(set)
        for rival in self._with_a_free_slot() if buckets else ():
            for place, bucket in _first_jobs(rival, ours, buckets, depth):
                found[bucket].add(place)
        return found

    def _with_a_free_slot(self) -> list[Worker]:
        names = [each.name for each in self.workers]
        running = Job.objects.filter(status=Status.PROCESSING, worker__in=names).order_by()
        load = dict(running.values_list("worker").annotate(Count("id")))
        return [w for w in self.workers if load.get(w.name, 0) < (w.throttled_to or w.concurrency)]


def _shared_names(rival: Worker, ours: Selection) -> frozenset[str]:
    keyings = {limit.keying for name, limit in registry.limits().items() if name in ours.names}
    return frozenset(name for name, limit in rival.limits_by_job.items() if limit.keying in keyings)


def _reaches_further(rival: Worker, ours: Selection) -> bool:
    names, queues = _shared_names(rival, ours), set(rival.named_queues)
    has_other_queues = ours.queues and not (queues and queues <= set(ours.queues))
    return bool(names and (has_other_queues or names - ours.names))


def _first_jobs(
    rival: Worker, ours: Selection, buckets: Collection[int], depth: int
) -> Iterator[tuple[Place, int]]:
    jobs, limits = Job.objects.all(), rival.limits_by_job
    due_by = rival.started_at if rival.runs_once else None
    theirs = replace(
        ours, names=_shared_names(rival, ours), queues=rival.named_queues, due_by=due_by
    )
    groups = BlockedGroup.objects.filter(bucket__in=buckets).order_by("-priority", "run_at")
    blocked = [
        each
        for each in groups.values_list("queue", "name", "bucket")
        if theirs.covers(*each[:2]) and not ours.covers(*each[:2])
    ]
    for job in pending.front(
        jobs, blocked[:depth], (*ORDER_COLUMNS, "bucket"), depth, due_by=due_by
    ):
        yield place_in_order(job), job["bucket"]
    [unblocked] = pending.first_selected(jobs, [theirs], depth)
    ids = [job["id"] for job in unblocked if not ours.covers(job["queue"], job["name"])]
    for job in jobs.filter(id_in(ids)).values(*ORDER_COLUMNS, "name", "payload"):
        limit = limits[job["name"]]
        yield place_in_order(job), limit.bucket(registry.key_of(limit, job["name"], job["payload"]))
