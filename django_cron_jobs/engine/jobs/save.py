"""Writing to a job's row while it runs. A row that somebody else has locked is left for later."""

from collections.abc import Iterator, Mapping
from datetime import datetime

from django.db import connections
from django.db.models import QuerySet

from ...db import bulk
from ...db.bulk import id_in
from ...db.transactions import write_transaction
from ...handlers.attempts import ClaimKey, LiveOutput
from ...models import Job
from ...states import Status


def save_start_times(starts: Mapping[int, datetime]) -> None:
    """Record that prefetched jobs have begun, so that losing the worker now costs an attempt."""
    jobs = Job.objects.all()
    with write_transaction(jobs.db):
        locked = _lock(jobs.filter(id_in(starts)))
        ids = locked.values_list("id", flat=True)
        bulk.update(jobs, {job_id: {"started_at": starts[job_id]} for job_id in ids})


def save_live_output(by_claim: Mapping[ClaimKey, LiveOutput]) -> Iterator[ClaimKey]:
    """Store running jobs' output and progress. Yields each claim for which that was done."""
    jobs = Job.objects.all()
    for keys in bulk.batches(by_claim, lambda key: len(by_claim[key].output)):
        with write_transaction(jobs.db):
            running = jobs.filter(id_in([pk for pk, _ in keys]), status=Status.PROCESSING)
            locked = _lock(running).values_list("id", "token")
            ours = {key: by_claim[key] for key in locked if key in by_claim}
            changes = {
                job_id: {
                    "live_output": live.output,
                    "progress": live.progress,
                    "current_step": live.step or None,
                }
                for (job_id, _), live in ours.items()
            }
            bulk.update(jobs, changes)
        yield from ours


def _lock(jobs: QuerySet[Job]) -> QuerySet[Job]:
    """With the weaker lock where there is one, which the fence of a job's own saves ignores."""
    no_key = connections[jobs.db].features.has_select_for_no_key_update
    return jobs.select_for_update(skip_locked=True, no_key=no_key)
