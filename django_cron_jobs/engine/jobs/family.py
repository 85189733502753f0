"""Waking a parent when its children have ended.

The parent is the batch: there is no other table, and no counter that could miscount. It waits as a
`scheduled` job whose `run_at` is AFTER_ITS_CHILDREN. Two last children that end in separate
transactions would each see the other as active, so the question is asked after the commit. If a
process dies before asking, or a child is deleted, upkeep asks. Waking too early is harmless,
because `gather` looks for itself.
"""

from collections.abc import Collection
from contextlib import suppress
from datetime import datetime

from django.db import Error
from django.db.models import Exists, OuterRef, Q, QuerySet, Subquery
from django.db.models.lookups import IsNull

from ...db.bulk import BATCH_SIZE, id_in
from ...db.dialects import dialect_of
from ...db.transactions import write_transaction
from ...models import Job, JobStep
from ...models.job import IS_SUCCESS
from ...states import ACTIVE, AFTER_ITS_CHILDREN, WAITING, Status, StepKind
from ...util import clock

SUCCEEDED = IS_SUCCESS | Q(status=Status.FAILED, resolved_at__isnull=False)


def has_gathered() -> Exists:
    return Exists(JobStep.objects.filter(job=OuterRef("pk"), kind=StepKind.GATHER))


def wake_after_commit(db: str, ids: Collection[int]) -> None:
    with suppress(Error):  # The children's results are safe, and upkeep tries again.
        jobs = Job.objects.using(db)
        wake(jobs.all(), awaiting_follow_up(jobs.filter(id_in(ids)))[1], clock.now())


def awaiting_follow_up(jobs: QuerySet[Job]) -> tuple[list[int], list[int]]:
    """A batch of ids: of cancelled jobs whose children may go on, and of parents to be woken."""
    marked = jobs.filter(status__in=[Status.SCHEDULED, Status.CANCELLED], run_at=AFTER_ITS_CHILDREN)
    # Not EXISTS, for which a planner may read every active job, however few the parents.
    child = Job.objects.filter(parent=OuterRef("pk"), status__in=ACTIVE).values("status")[:1]
    found = marked.filter(Q(status=Status.CANCELLED) | IsNull(Subquery(child), True))
    rows = list(found.values_list("id", "status")[:BATCH_SIZE])
    cancelled = [pk for pk, status in rows if status == Status.CANCELLED]
    return cancelled, [pk for pk, status in rows if status == Status.SCHEDULED]


def wake(jobs: QuerySet[Job], ids: Collection[int], now: datetime) -> int:
    if not ids:
        return 0
    waiting = jobs.filter(id_in(ids), status=Status.SCHEDULED, run_at=AFTER_ITS_CHILDREN)
    with write_transaction(jobs.db):
        locked = list(waiting.select_for_update(skip_locked=True).values_list("id", flat=True))
        dialect_of(jobs.db).notify()
        return jobs.filter(id_in(locked)).update(status=Status.PENDING, run_at=now)


def came_due(after: datetime, now: datetime) -> bool:
    """Whether any child or parent became due in this time, other than after a snooze."""
    due = Job.objects.filter(status__in=WAITING, run_at__gt=after, run_at__lte=now)
    return due.filter(
        Q(parent__isnull=False, never_expires=None) | Q(has_gathered(), status=Status.PENDING)
    ).exists()
