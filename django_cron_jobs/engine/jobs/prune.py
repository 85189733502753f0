"""Deleting old history, a batch at a time."""

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta

from django.db import IntegrityError
from django.db.models import Exists, OuterRef, Q, Subquery

from ...db.bulk import BATCH_SIZE, id_in
from ...db.transactions import write_transaction
from ...handlers import registry
from ...models import HourlyTally, Job, JobSchedule, RateLimitEvent, ScheduleStats, Worker
from ...models.job import IS_UNRESOLVED
from ...states import FINISHED, Status
from ...util import clock, conf
from . import unblock

KEPT_RUNS = 50  # Of each schedule, whatever their age.
_KEEP_TALLIES = timedelta(days=2)
_KEEP_STOPPED_WORKERS = timedelta(hours=1)
_KEEP_LOST_WORKERS = timedelta(days=1)
# A claim that is under way may still be counting an event that has since left its window.
_KEEP_SPENT_EVENTS = timedelta(minutes=1)
_IDS_PER_PAGE = 20_000  # Bounds how far one statement scans for a page of prunable jobs.
MOST_EMPTY_BATCHES = 10
_PRUNABLE = Q(status__in=FINISHED) & ~IS_UNRESOLVED


def prune(keep: float | None = None) -> Iterator[int]:
    """Delete jobs that finished over `keep` seconds ago. Yields the count after each batch."""
    yield from _prune_other_tables(clock.now())
    yield from (deleted for deleted, _ in _prune_jobs(0, keep))


def prune_briefly(worker: Worker) -> Iterator[int]:
    """The same for `runjobs --once`, which must not scan all the kept jobs on every run.

    It stops after a few batches with nothing to delete. The next such worker goes on from there.
    """
    earlier = Worker.objects.exclude(prune_cursor=None).order_by("-pk")
    start = earlier.values_list("prune_cursor", flat=True).first() or 0
    yield from _prune_other_tables(clock.now())
    empty_batches = cursor = 0
    for deleted, last_id in _prune_jobs(start, None):
        yield deleted
        empty_batches += not deleted
        if empty_batches == MOST_EMPTY_BATCHES:
            cursor = last_id
            break
    Worker.objects.filter(name=worker.name).update(prune_cursor=cursor)


def _prune_jobs(after: int, keep: float | None) -> Iterator[tuple[int, int]]:
    """Scan the jobs whose ids are above `after`. Yields each batch's deletions and its last id."""
    seconds = conf.settings().keep_finished if keep is None else keep
    cutoff, jobs = clock.now() - timedelta(seconds=seconds), Job.objects.order_by("id")
    while first := jobs.filter(id__gt=after).values_list("id", flat=True).first():
        within = jobs.filter(_PRUNABLE, id__range=(first, first + _IDS_PER_PAGE))
        page = list(within.values_list("id", "created_at", "schedule_id", "status")[:BATCH_SIZE])
        # Ids follow creation, so the scan can stop at the first page with nothing old on it.
        if page and all(created_at >= cutoff for _, created_at, _, _ in page):
            return
        kept_from = _oldest_kept_runs([schedule_id for _, _, schedule_id, _ in page if schedule_id])
        candidates = [
            job_id
            for job_id, _, schedule_id, status in page
            if status == Status.SKIPPED or job_id < kept_from.get(schedule_id, job_id + 1)
        ]
        after = page[-1][0] if len(page) == BATCH_SIZE else first + _IDS_PER_PAGE
        yield _delete(candidates, cutoff) if candidates else 0, after


def _delete(ids: Sequence[int], cutoff: datetime) -> int:
    try:
        old = Job.objects.filter(id_in(ids), _PRUNABLE, finished_at__lt=cutoff)
        # A parent that may yet resume needs its children.
        old = old.exclude(Exists(Job.objects.filter(~_PRUNABLE, pk=OuterRef("parent_id"))))
        with write_transaction(old.db):
            # Lock them, so that a job that is being replayed right now is not deleted.
            locked = list(old.select_for_update(skip_locked=True).values_list("id", flat=True))
            Job.objects.filter(id_in(locked)).only("id").delete()
        return len(locked)
    except IntegrityError:  # Another app's foreign key protects some. Bisect to delete the rest.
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


def _prune_other_tables(now: datetime) -> Iterator[int]:
    Worker.objects.filter(
        Q(state=Worker.State.STOPPED, expires_at__lt=now - _KEEP_STOPPED_WORKERS)
        | Q(state=Worker.State.LOST, expires_at__lt=now - _KEEP_LOST_WORKERS)
    ).delete()
    HourlyTally.objects.filter(hour__lt=now - _KEEP_TALLIES).delete()
    ScheduleStats.objects.exclude(pk__in=JobSchedule.objects.values("pk")).delete()
    spent = RateLimitEvent.objects.filter(counts_until__lt=now - _KEEP_SPENT_EVENTS)
    in_force = registry.limits(), *(each.limits_by_job for each in Worker.objects.alive())
    for limit in {limit for each in in_force for limit in each.values() if limit.starts}:
        # A deploy may have made its window longer.
        spent = spent.exclude(limit=limit.name, at__gt=now - limit.window - _KEEP_SPENT_EVENTS)
    while ids := list(spent.values_list("id", flat=True)[:BATCH_SIZE]):
        RateLimitEvent.objects.filter(id_in(ids)).delete()
        yield 0
    yield from unblock.unblock_orphans()
