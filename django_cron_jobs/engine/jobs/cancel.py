"""Cancelling jobs. A waiting job ends at once. A running one is flagged, for its worker to stop."""

from collections.abc import Sequence
from functools import partial

from django.db.models import F, QuerySet

from ...db.bulk import BATCH_SIZE, batches, id_in
from ...db.transactions import retry_deadlocks, write_transaction
from ...models import Job
from ...states import ACTIVE, AFTER_ITS_CHILDREN, WAITING, Status
from ...util import clock
from .. import events
from ..schedules import lateness
from . import finish
from .verdicts import Verdict


def cancel(jobs: QuerySet[Job]) -> int:
    """Cancel these jobs and their descendants. Returns how many of the first there were."""
    active = jobs.filter(status__in=ACTIVE)
    with lateness.cleared_for_schedules_of(active):
        return _cancel_with_descendants(active)


def _cancel_with_descendants(active: QuerySet[Job], **marks: bool) -> int:
    count, table = 0, Job.objects.using(active.db)
    parent_of = dict(active.order_by("id").values_list("id", "parent"))
    for ids in batches(parent_of):
        count += retry_deadlocks(active.db, partial(_cancel_batch, active, ids, **marks))
        # A child that was chosen together with its parent is also replayed with it.
        with_parent = table.filter(id_in([pk for pk in ids if parent_of[pk] in parent_of]))
        with_parent.update(cancelled_with_parent=True)
        # A cancelled parent keeps AFTER_ITS_CHILDREN until they are cancelled too, so that upkeep
        # finishes that if this process dies.
        parents = table.filter(id_in(ids), cancel_requested=True)
        marked = parents.filter(status=Status.CANCELLED, run_at=AFTER_ITS_CHILDREN)
        ended = list(marked.values_list("id", flat=True))
        _cancel_with_descendants(_active_children(parents), cancelled_with_parent=True)
        table.filter(id_in(ended), status=Status.CANCELLED).update(run_at=F("finished_at"))
    return count


def _cancel_batch(active: QuerySet[Job], ids: Sequence[int], **marks: bool) -> int:
    batch = Job.objects.using(active.db).filter(id_in(ids))
    with write_transaction(active.db):
        # This also locks them.
        count = active.filter(id_in(ids)).update(cancel_requested=True, **marks)
        waiting = batch.filter(cancel_requested=True, status__in=WAITING)
        verdicts = finish.apply_to_idle(
            waiting, clock.now(), partial(Verdict, status=Status.CANCELLED)
        )
    events.announce_verdicts(verdicts)
    return count


def cancel_remaining_children(ids: Sequence[int]) -> int:
    """Cancel a batch of the children that these jobs' cancel has missed. Returns how many.

    Their parent was still making them, or the process that cancelled it died.
    """
    parents = Job.objects.filter(id_in(ids), status=Status.CANCELLED)
    children = _active_children(parents)
    batch = list(children.values_list("id", flat=True)[:BATCH_SIZE])
    count = len(batch) and _cancel_batch(children, batch, cancelled_with_parent=True)
    if len(batch) < BATCH_SIZE:
        parents.update(run_at=F("finished_at"))
    return count


def _active_children(parents: QuerySet[Job]) -> QuerySet[Job]:
    children = Job.objects.using(parents.db).filter(status__in=ACTIVE, cancel_requested=False)
    return children.filter(parent__in=list(parents.values_list("id", flat=True)))
