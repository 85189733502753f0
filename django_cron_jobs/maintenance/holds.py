"""Letting parked jobs go when the limit that parked them has changed. Claims sort them afresh."""

from collections.abc import Iterable, Iterator

from django.db.models import Exists, OuterRef

from ..core.states import Status
from ..db.bulk import batches
from ..models import Hold, Job, Worker


def release_outdated(fleet: Iterable[Worker]) -> Iterator[int]:
    """Yields 0 after each batch."""
    in_force = {
        (name, Hold.rule_of(limit))
        for worker in fleet
        for name, limit in worker.limits_by_job.items()
    }
    for name, rule in set(Hold.objects.values_list("name", "rule").distinct()) - in_force:
        Hold.objects.filter(name=name, rule=rule).delete()
    yield from release_strays()


def release_strays() -> Iterator[int]:
    """Parked jobs that no hold stands for, which can also come of a change by SQL."""
    theirs = Hold.objects.filter(**{each: OuterRef(each) for each in ("bucket", "queue", "name")})
    parked = Job.objects.filter(status=Status.PENDING, bucket__isnull=False)
    for ids in batches(list(parked.exclude(Exists(theirs)).values_list("id", flat=True))):
        parked.with_ids(ids).update(bucket=None)
        yield 0
