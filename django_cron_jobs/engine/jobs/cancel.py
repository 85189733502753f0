"""Cancelling jobs. A waiting job ends at once. A running one is flagged, for its worker to stop."""

from collections.abc import Sequence
from functools import partial

from django.db.models import QuerySet

from ...db.bulk import batches, id_in
from ...db.transactions import retry_deadlocks, write_transaction
from ...models import Job
from ...states import ACTIVE, WAITING, Status
from ...util import clock
from .. import events
from ..schedules import lateness
from . import finish
from .verdicts import Verdict


def cancel(jobs: QuerySet[Job]) -> int:
    active = jobs.filter(status__in=ACTIVE)
    with lateness.cleared_for_schedules_of(active):
        return sum(
            retry_deadlocks(jobs.db, partial(_cancel_batch, active, ids))
            for ids in batches(list(active.values_list("id", flat=True)))
        )


def _cancel_batch(active: QuerySet[Job], ids: Sequence[int]) -> int:
    batch = Job.objects.using(active.db).filter(id_in(ids))
    with write_transaction(active.db):
        count = active.filter(id_in(ids)).update(cancel_requested=True)  # This also locks them.
        waiting = batch.filter(cancel_requested=True, status__in=WAITING)
        verdicts = finish.apply_to_idle(
            waiting, clock.now(), partial(Verdict, status=Status.CANCELLED)
        )
    events.announce_verdicts(verdicts)
    return count
