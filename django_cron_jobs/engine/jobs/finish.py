"""The one place where a job ends, or comes back to wait.

A worker's report, a rescue, a cancel, an expiry and a replay each become a Verdict, and `_apply`
writes it. Whatever must follow such a change belongs there.
"""

from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from functools import partial
from typing import Any

from django.db import DataError, NotSupportedError
from django.db.models import QuerySet

from ...db import bulk
from ...db.bulk import Row, batches, id_in
from ...db.transactions import write_transaction
from ...handlers.attempts import ClaimKey, Report
from ...models import Job
from ...models.job import jobs_db
from ...states import FINISHED, Status
from ...util import clock
from .. import events, hooks
from . import history, keys, rows
from .verdicts import Verdict, judge


def finish(reports: Sequence[Report]) -> list[Verdict]:
    """Record how these attempts ended. Returns the verdicts that were written.

    A report is accepted only while its job is running under the report's token. That rejects one
    that comes after a rescue, or is sent twice. A report whose job another transaction has locked
    gets no verdict either, and should be sent again.
    """
    verdicts = []
    for batch in batches(reports, lambda report: report.size):
        verdicts += events.announce_verdicts(_finish_or_escape(batch))
    return verdicts


def apply_to_idle(
    jobs: QuerySet[Job], now: datetime, verdict_for: Callable[[Report], Verdict | None]
) -> list[Verdict]:
    """Give a verdict to jobs that are not running. The caller must lock them, and announce it."""
    found = rows.current_rows(jobs)
    reports = [Report(rows.as_claim(row), now, started_at=row["started_at"]) for row in found]
    return _apply(jobs.db, list(filter(None, map(verdict_for, reports))), running={})


def _finish_or_escape(reports: Sequence[Report]) -> list[Verdict]:
    try:
        return _finish_batch(reports)
    except (DataError, NotSupportedError):
        # Usually a character that the database's encoding lacks. Find the report, and escape it.
        if len(reports) > 1:
            return [verdict for each in reports for verdict in _finish_or_escape([each])]
        return _finish_batch([report.in_ascii() for report in reports])


def _finish_batch(reports: Sequence[Report]) -> list[Verdict]:
    db, jobs = jobs_db(), Job.objects.filter(id_in([report.claim.job_id for report in reports]))
    hooks.before_finish(reports)
    with write_transaction(db):
        locked = jobs.select_for_update(skip_locked=True).values_list(
            "id",
            "token",
            "status",
            "cancel_requested",
            "schedule_id",
            "unique_key",
            "guard",
            named=True,
        )
        running = {(row.id, row.token): row for row in locked if row.status == Status.PROCESSING}
        verdicts = [
            judge(report, cancel_requested=row.cancel_requested)
            for report in reports
            if (row := running.get(report.claim.key))
        ]
        verdicts = _apply(db, verdicts, running)
        hooks.before_finish_commits(verdicts)
    return verdicts


def _apply(db: str, verdicts: list[Verdict], running: Mapping[ClaimKey, Any]) -> list[Verdict]:
    """Write verdicts to their locked jobs, and do what follows from them.

    `running` has the rows of those that were running. Returns these verdicts and any that followed.
    """
    changes = {verdict.report.claim.job_id: _columns(verdict) for verdict in verdicts}
    bulk.update(Job.objects.using(db), changes)
    history.record(db, verdicts, {row.id: row.schedule_id for row in running.values()})
    # An attempt that did not complete may have enqueued its successor too early, so withdraw that.
    incomplete = {
        verdict.report.claim.key: row.guard
        for verdict in verdicts
        if verdict.status != Status.COMPLETED
        and (row := running.get(verdict.report.claim.key))
        and row.unique_key is not None
    }
    if not incomplete:
        return verdicts
    successors = keys.own_successors(db, incomplete).select_for_update(skip_locked=True)
    return verdicts + apply_to_idle(
        successors, clock.now(), partial(Verdict, status=Status.CANCELLED)
    )


def _columns(verdict: Verdict) -> Row:
    report, failure = verdict.report, verdict.report.failure
    changes: Row = {"status": verdict.status, "started_at": report.started_at}
    changes |= {"live_output": None, "bucket": None}
    if report.progress:
        changes["progress"] = report.progress
    if verdict.status in FINISHED:
        changes["finished_at"] = report.finished_at
    if verdict.retry_at:
        changes["run_at"] = verdict.retry_at
    if verdict.refund:
        changes["attempts"] = max(0, report.claim.attempt - 1)
    if verdict.is_replay or (verdict.refund and report.started_at):
        changes["never_expires"] = True
    if verdict.is_replay:
        changes["attempts_before_replay"] = report.claim.attempt
        changes.update(cancel_requested=False, finished_at=None, resolved_at=None)
    if verdict.status == Status.COMPLETED:
        changes.update(result=report.result, last_error="", error_type="", error_place="")
    elif verdict.status == Status.SKIPPED:
        changes["last_error"] = report.claim.why_expired
    elif failure:
        changes.update(
            last_error=failure.summary, error_type=failure.type, error_place=failure.place
        )
    return changes
