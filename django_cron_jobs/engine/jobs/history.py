"""Recording attempts and running totals, in the transaction that finishes their jobs."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from statistics import median

from django.db.models import F

from ...db import bulk
from ...db.bulk import Row, id_in
from ...handlers.attempts import Report
from ...models import HourlyTally, JobAttempt, ScheduleStats
from ...states import Outcome, Status
from ...util import clock
from .verdicts import Verdict

KEPT_SNOOZES = 10  # A job may snooze for ever, so its older snoozes are deleted.
NEAR_TIMEOUT = 0.8  # A run that takes this share of its timeout gets its schedule a notice.
_STATS_COLUMNS = [each.name for each in ScheduleStats._meta.concrete_fields if not each.primary_key]


def record(db: str, verdicts: Sequence[Verdict], schedule_ids: Mapping[int, int | None]) -> None:
    """`schedule_ids` gives the schedule of each job that has one, by the job's id."""
    _insert_attempts(db, [verdict.report for verdict in verdicts if verdict.report.outcome])
    runs = [
        (schedule_id, verdict)
        for verdict in verdicts
        if (schedule_id := schedule_ids.get(verdict.report.claim.job_id))
        and (verdict.is_success or verdict.status == Status.FAILED)
    ]
    if runs:
        _update_schedule_stats(db, runs)
    _update_hourly_tally(db, verdicts)


def _insert_attempts(db: str, reports: Sequence[Report]) -> None:
    if reports:
        bulk.insert(JobAttempt.objects.using(db), list(map(_attempt_row, reports)))
    if snoozed := [each.claim.job_id for each in reports if each.outcome == Outcome.SNOOZED]:
        _delete_old_snoozes(db, snoozed)


def _attempt_row(report: Report) -> Row:
    return {
        "job_id": report.claim.job_id,
        "number": report.claim.attempt,
        "worker": report.claim.worker,
        "due_at": report.claim.run_at,
        "started_at": report.started_at,
        "finished_at": report.finished_at,
        "outcome": report.outcome,
        "error": report.failure.details if report.failure else "",
        "error_type": report.failure.type if report.failure else "",
        "output": report.output,
        "cpu_time": report.cpu_time,
        "peak_memory": report.peak_memory,
    }


def _delete_old_snoozes(db: str, job_ids: Sequence[int]) -> None:
    attempts, by_job = JobAttempt.objects.using(db), defaultdict(list)
    snoozes = attempts.filter(job_id__in=job_ids, outcome=Outcome.SNOOZED)
    for pk, job_id in snoozes.order_by("id").values_list("id", "job_id"):
        by_job[job_id].append(pk)
    attempts.filter(id_in([pk for ids in by_job.values() for pk in ids[:-KEPT_SNOOZES]])).delete()


def _update_schedule_stats(db: str, runs: Sequence[tuple[int, Verdict]]) -> None:
    table, ids = ScheduleStats.objects.using(db), sorted({pk for pk, _ in runs})
    locked = table.select_for_update().filter(pk__in=ids).order_by("pk")
    if len(rows := list(locked)) < len(ids):
        table.bulk_create([ScheduleStats(pk=pk) for pk in ids], ignore_conflicts=True)
        rows = list(locked.all())
    by_id = {row.pk: row for row in rows}
    for schedule_id, verdict in runs:
        _count_run(by_id[schedule_id], verdict)
    changes = {row.pk: {name: getattr(row, name) for name in _STATS_COLUMNS} for row in rows}
    bulk.update(table, changes)


def _count_run(stats: ScheduleStats, verdict: Verdict) -> None:
    report = verdict.report
    stats.last_run_at = report.started_at or report.finished_at
    stats.last_result, stats.last_job_id = verdict.status, report.claim.job_id
    began = report.first_started_at or report.started_at
    took = (report.finished_at - began).total_seconds() if began else None
    if verdict.status == Status.COMPLETED and took is not None:
        # The middle one of three follows a trend, and ignores a single odd run.
        earlier = stats.usual_duration, stats.last_duration
        stats.usual_duration = median([took, *(took if each is None else each for each in earlier)])
        stretch, timeout = report.longest_stretch, report.claim.options.timeout
        stretch = took if stretch is None else stretch
        stats.near_timeout = stretch if timeout and stretch >= NEAR_TIMEOUT * timeout else None
    stats.last_duration = None if report.outcome == Outcome.LOST else took
    stats.run_count += 1
    if verdict.is_success:
        covers = report.claim.scheduled_for or stats.last_run_at
        stats.covered_until = max(covers, stats.covered_until or covers)
        stats.last_success_at, stats.consecutive_failures = report.finished_at, 0
    else:
        stats.fail_count += 1
        stats.consecutive_failures += 1


def _update_hourly_tally(db: str, verdicts: Sequence[Verdict]) -> None:
    counts = Counter("retried" if each.is_retry else str(each.status) for each in verdicts)
    added = {name: counts[name] for name in ("completed", "retried", "failed") if counts[name]}
    if not added:
        return
    hour = clock.now().replace(minute=0, second=0, microsecond=0)
    table, worker = HourlyTally.objects.using(db), verdicts[0].report.claim.worker
    increments = {name: F(name) + count for name, count in added.items()}
    if not table.filter(hour=hour, worker=worker).update(**increments):
        table.create(hour=hour, worker=worker, **added)
