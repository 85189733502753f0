"""Making scheduled jobs pending when their time has come."""

from contextlib import suppress
from datetime import datetime

from django.db import IntegrityError
from django.db.models import OuterRef, Subquery
from django.db.models.lookups import IsNull

from ...db.bulk import BATCH_SIZE, id_in
from ...db.transactions import write_transaction
from ...models import Job
from ...models.job import jobs_db
from ...states import Status

_SUCCESSORS_PER_BATCH = 50


def promote_due(now: datetime) -> int:
    """Promote one batch. A successor also has to wait until its key is free. Returns how many."""
    holder = Subquery(Job.objects.filter(active_guard=OuterRef("awaited_guard")).values("id"))
    due = Job.objects.filter(status=Status.SCHEDULED, run_at__lte=now).order_by("run_at")
    ready = due.filter(IsNull(holder, True))
    with write_transaction(jobs_db()):
        locked = ready.select_for_update(skip_locked=True).values_list("id", "awaited_guard")
        found = dict(locked[:BATCH_SIZE])
        ids = [job_id for job_id, awaited in found.items() if not awaited]
        promoted = Job.objects.filter(id_in(ids)).update(status=Status.PENDING, bucket=None)
    successors = [(job_id, awaited) for job_id, awaited in found.items() if awaited]
    for job_id, guard in successors[:_SUCCESSORS_PER_BATCH]:
        # Each has its own transaction, since a replay or a firing may take the key first.
        with suppress(IntegrityError), write_transaction(jobs_db()):
            promoted += due.filter(pk=job_id, awaited_guard=guard).update(
                status=Status.PENDING,
                guard=guard,
                awaited_guard=None,
                enqueued_by=None,
                run_at=now,  # `start_within` and lag count from when it was free to start.
            )
    return promoted
