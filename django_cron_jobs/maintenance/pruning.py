"""Deleting old history, a batch at a time."""

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta

from django.db import IntegrityError
from django.db.models import OuterRef, Q, Subquery

from ..core import clock, conf
from ..core.states import FINISHED, Status
from ..db.bulk import BATCH_SIZE
from ..db.transactions import write_transaction
from ..models import HourlyTally, Job, JobSchedule, ScheduleStats, Worker

KEPT_RUNS = 50
_KEEP_TALLIES = timedelta(days=2)
_KEEP_STOPPED_WORKERS = timedelta(hours=1)
_KEEP_LOST_WORKERS = timedelta(days=1)


def prune(keep: float | None = None) -> Iterator[int]:
    """Delete jobs that finished over `keep` seconds ago. Yields the count after each batch."""
    now = clock.now()
    cutoff = now - timedelta(seconds=conf.settings().keep_finished if keep is None else keep)
    _prune_bookkeeping(now)
    # Ids follow creation, so the walk can stop at the first page with nothing old on it.
    jobs = Job.objects.order_by("id").values_list("id", "created_at", "schedule_id", "status")
    page = list(jobs[:BATCH_SIZE])
    while any(created_at < cutoff for _, created_at, _, _ in page):
        kept_from = _oldest_kept_runs([schedule_id for _, _, schedule_id, _ in page if schedule_id])
        candidates = [
            job_id
            for job_id, _, schedule_id, status in page
            if status == Status.SKIPPED or job_id < kept_from.get(schedule_id, job_id + 1)
        ]
        yield _delete(candidates, cutoff)
        page = list(jobs.filter(id__gt=page[-1][0])[:BATCH_SIZE])


def _delete(ids: Sequence[int], cutoff: datetime) -> int:
    """Jobs that another app's foreign key protects stay, and hold up no others."""
    try:
        old = Job.objects.with_ids(ids).filter(status__in=FINISHED, finished_at__lt=cutoff)
        with write_transaction(old.db):
            # Locked, so that a job that is being replayed right now is not among them.
            done = old.exclude(status=Status.FAILED, resolved_at=None).lock_unless_busy()
            locked = list(done.values_list("id", flat=True))
            Job.objects.with_ids(locked).only("id").delete()
        return len(locked)
    except IntegrityError:
        if len(ids) == 1:
            return 0
        half = len(ids) // 2
        return _delete(ids[:half], cutoff) + _delete(ids[half:], cutoff)


def _oldest_kept_runs(schedule_ids: Sequence[int]) -> dict[int | None, int]:
    """For each schedule, the id from which its runs are kept whatever their age."""
    runs = Job.objects.filter(schedule=OuterRef("pk")).exclude(status=Status.SKIPPED)
    last_kept = Subquery(runs.order_by("-id").values("id")[KEPT_RUNS - 1 : KEPT_RUNS])
    schedules = JobSchedule.objects.filter(pk__in=set(schedule_ids))
    return {pk: job_id or 0 for pk, job_id in schedules.values_list("pk", last_kept)}


def _prune_bookkeeping(now: datetime) -> None:
    Worker.objects.filter(
        Q(state=Worker.State.STOPPED, expires_at__lt=now - _KEEP_STOPPED_WORKERS)
        | Q(state=Worker.State.LOST, expires_at__lt=now - _KEEP_LOST_WORKERS)
    ).delete()
    HourlyTally.objects.filter(hour__lt=now - _KEEP_TALLIES).delete()
    ScheduleStats.objects.exclude(pk__in=JobSchedule.objects.values("pk")).delete()
