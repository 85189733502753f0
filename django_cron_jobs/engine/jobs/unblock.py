"""Unblocking jobs whose limit has changed or gone. The next claims check them afresh."""

from collections.abc import Iterable, Iterator

from django.db.models import Exists, OuterRef

from ...db.bulk import batches, id_in
from ...models import BlockedGroup, Job, Worker
from ...states import Status


def unblock_outdated(fleet: Iterable[Worker]) -> Iterator[int]:
    """Unblock the jobs of every limit that no worker has any more. Yields 0 after each batch."""
    in_force = {
        (name, limit.fingerprint)
        for worker in fleet
        for name, limit in worker.limits_by_job.items()
    }
    for name, rule in set(BlockedGroup.objects.values_list("name", "rule").distinct()) - in_force:
        BlockedGroup.objects.filter(name=name, rule=rule).delete()
    yield from unblock_orphans()


def unblock_orphans() -> Iterator[int]:
    """Unblock the jobs that have no group, which no claim would find. Yields 0 after each batch."""
    same_group = {column: OuterRef(column) for column in ("bucket", "queue", "name")}
    blocked = Job.objects.filter(status=Status.PENDING, bucket__isnull=False)
    orphans = blocked.exclude(Exists(BlockedGroup.objects.filter(**same_group)))
    for ids in batches(list(orphans.values_list("id", flat=True))):
        blocked.filter(id_in(ids)).update(bucket=None)
        yield 0
