"""Letting claims check blocked jobs afresh, when a deploy has changed their limit or removed it."""

from collections.abc import Iterator
from datetime import datetime

from django.db.models import Exists, OuterRef

from ...db import limits, pending
from ...db.bulk import BATCH_SIZE, batches, id_in
from ...db.transactions import write_transaction
from ...models import BlockedGroup, Job, Worker
from ...states import Status

_GROUPS_PER_BATCH = 100


def follow_changed_limits(worker: Worker, now: datetime) -> int:
    """Handle one batch of the groups whose limit no worker has. Returns BATCH_SIZE if any was."""
    groups = BlockedGroup.objects.order_by()
    stored = set(groups.values_list("name", "keying", "pacing").distinct())
    if not (stored := stored - _rules_of(worker)):
        return 0
    running = Worker.objects.alive().filter(state=Worker.State.RUNNING)
    in_force = _rules_of(worker, *running.only("limits"))
    for name, keying, pacing in stored - in_force:
        outdated = groups.filter(name=name, keying=keying, pacing=pacing)
        with write_transaction(groups.db):
            some = outdated.select_for_update(skip_locked=True)
            if pacings := [rule[2] for rule in in_force if rule[:2] == (name, keying)]:
                # The buckets are the same, so the jobs stay. Only the time of opening may be wrong.
                ids = list(some.values_list("id", flat=True)[:BATCH_SIZE])
                groups.filter(id_in(ids)).update(pacing=pacings[0], opens_at=limits.OPEN)
            else:
                _unblock(list(some[:_GROUPS_PER_BATCH]))
        return BATCH_SIZE
    return 0


def _rules_of(*workers: Worker) -> set[tuple[str, int, int]]:
    by_job = (each for worker in workers for each in worker.limits_by_job.items())
    return {(name, limit.keying, limit.pacing) for name, limit in by_job}


def _unblock(groups: list[BlockedGroup]) -> None:
    """Unblock the first jobs of these groups, and delete the groups once they have no more."""
    scopes = [pending.BlockedPartition(each.queue, each.name, each.bucket) for each in groups]
    first = pending.front(Job.objects.all(), scopes, pending.ORDER_COLUMNS, BATCH_SIZE)
    jobs = Job.objects.filter(id_in([job["id"] for job in first]), status=Status.PENDING)
    jobs.update(bucket=None)
    if len(first) < BATCH_SIZE:
        BlockedGroup.objects.filter(id_in([each.pk for each in groups])).delete()


def unblock_orphans() -> Iterator[int]:
    """Unblock the jobs that have no group, which no claim would find. Yields 0 after each batch."""
    same_group = {column: OuterRef(column) for column in ("bucket", "queue", "name")}
    blocked = Job.objects.filter(status=Status.PENDING, bucket__isnull=False)
    orphans = blocked.exclude(Exists(BlockedGroup.objects.filter(**same_group)))
    for ids in batches(list(orphans.values_list("id", flat=True))):
        blocked.filter(id_in(ids)).update(bucket=None)
        yield 0
