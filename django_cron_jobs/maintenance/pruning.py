"""Deleting old history, a batch at a time."""

import math
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta

from django.db import IntegrityError
from django.db.models import OuterRef, Q, Subquery

from ..core import clock, conf
from ..core.states import FINISHED, Status
from ..db.bulk import BATCH_SIZE
from ..db.transactions import write_transaction
from ..models import Bookmark, HourlyTally, Job, JobSchedule, ScheduleStats, Start, Worker
from . import holds

KEPT_RUNS = 50
_KEEP_TALLIES = timedelta(days=2)
_KEEP_STOPPED_WORKERS = timedelta(hours=1)
_KEEP_LOST_WORKERS = timedelta(days=1)
_SLOWEST_CLAIM = timedelta(minutes=1)  # One that is under way may still count an older start.
_IDS_PER_PAGE = 20_000  # As far as one statement looks for a page of jobs that need no attention.
_NEEDS_NO_ATTENTION = Q(status__in=FINISHED) & ~Q(status=Status.FAILED, resolved_at=None)


def prune(keep: float | None = None, *, patience: float = math.inf) -> Iterator[int]:
    """Delete jobs that finished over `keep` seconds ago. Yields the count after each batch.

    After `patience` batches that had nothing to delete it stops, and the next such call goes on.
    """
    now = clock.now()
    cutoff = now - timedelta(seconds=conf.settings().keep_finished if keep is None else keep)
    yield from _prune_bookkeeping(now)
    bookmark = Bookmark.objects.filter(name="pruning")
    after = 0 if patience == math.inf else bookmark.values_list("job_id", flat=True).first() or 0
    if after:
        bookmark.update(job_id=0)
    jobs = Job.objects.order_by("id")
    while first := jobs.filter(id__gt=after).values_list("id", flat=True).first():
        if patience <= 0:
            Bookmark.objects.update_or_create(name="pruning", defaults={"job_id": after})
            return
        within = jobs.filter(_NEEDS_NO_ATTENTION, id__range=(first, first + _IDS_PER_PAGE))
        page = list(within.values_list("id", "created_at", "schedule_id", "status")[:BATCH_SIZE])
        # Ids follow creation, so the walk can stop at the first page with nothing old on it.
        if page and all(created_at >= cutoff for _, created_at, _, _ in page):
            return
        kept_from = _oldest_kept_runs([schedule_id for _, _, schedule_id, _ in page if schedule_id])
        candidates = [
            job_id
            for job_id, _, schedule_id, status in page
            if status == Status.SKIPPED or job_id < kept_from.get(schedule_id, job_id + 1)
        ]
        deleted = _delete(candidates, cutoff) if candidates else 0
        patience -= not deleted
        after = page[-1][0] if len(page) == BATCH_SIZE else first + _IDS_PER_PAGE
        yield deleted


def _delete(ids: Sequence[int], cutoff: datetime) -> int:
    """Jobs that another app's foreign key protects stay, and hold up no others."""
    try:
        old = Job.objects.with_ids(ids).filter(_NEEDS_NO_ATTENTION, finished_at__lt=cutoff)
        with write_transaction(old.db):
            # Locked, so that a job that is being replayed right now is not among them.
            locked = list(old.lock_unless_busy().values_list("id", flat=True))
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


def _prune_bookkeeping(now: datetime) -> Iterator[int]:
    Worker.objects.filter(
        Q(state=Worker.State.STOPPED, expires_at__lt=now - _KEEP_STOPPED_WORKERS)
        | Q(state=Worker.State.LOST, expires_at__lt=now - _KEEP_LOST_WORKERS)
    ).delete()
    HourlyTally.objects.filter(hour__lt=now - _KEEP_TALLIES).delete()
    ScheduleStats.objects.exclude(pk__in=JobSchedule.objects.values("pk")).delete()
    spent = Start.objects.filter(counts_until__lt=now - _SLOWEST_CLAIM)
    while ids := list(spent.values_list("id", flat=True)[:BATCH_SIZE]):
        Start.objects.with_ids(ids).delete()
        yield 0
    yield from holds.release_strays()
