"""Writing to a job's row while it runs. A row that somebody else has locked is left for later."""

from collections.abc import Iterator, Mapping
from datetime import datetime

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
        locked = jobs.filter(id_in(starts)).select_for_update(skip_locked=True)
        ids = locked.values_list("id", flat=True)
        bulk.update(jobs, {job_id: {"started_at": starts[job_id]} for job_id in ids})


def save_live_output(by_claim: Mapping[ClaimKey, LiveOutput]) -> Iterator[ClaimKey]:
    """Store running jobs' output and progress. Yields each claim for which that was done."""
    jobs = Job.objects.all()
    for keys in bulk.batches(by_claim, lambda key: len(by_claim[key].output)):
        with write_transaction(jobs.db):
            running = jobs.filter(id_in([pk for pk, _ in keys]), status=Status.PROCESSING)
            locked = running.select_for_update(skip_locked=True).values_list("id", "token")
            ours = {key: by_claim[key] for key in locked if key in by_claim}
            changes = {
                job_id: {"live_output": live.output, "progress": live.progress}
                for (job_id, _), live in ours.items()
            }
            bulk.update(jobs, changes)
        yield from ours
