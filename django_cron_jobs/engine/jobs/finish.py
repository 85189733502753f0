"""The one place where a job ends, or comes back to wait.

A worker's report, a rescue, a cancel, an expiry and a replay each become a Verdict, and `_apply`
writes it. Whatever must follow such a change belongs there.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from functools import partial

from django.db import DataError, NotSupportedError, transaction
from django.db.models import QuerySet

from ...db import bulk
from ...db.bulk import Row, batches, id_in
from ...db.transactions import write_transaction
from ...handlers.attempts import Report
from ...models import Job, JobStep
from ...models.job import jobs_db
from ...states import AFTER_ITS_CHILDREN, FINISHED, WAITING, Outcome, Status, StepKind
from ...util import clock
from .. import events, hooks
from . import family, history, keys, rows
from .verdicts import Verdict, judge

_DECIDING_COLUMNS = (
    *("id", "token", "status", "cancel_requested", "schedule_id", "unique_key", "guard"),
    *("first_started_at", "longest_stretch"),
)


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
    found = rows.current_rows(jobs, "unique_key")
    guards = {row["id"]: row["guard"] for row in found if row["unique_key"] is not None}
    reports = [Report(rows.as_claim(row), now, started_at=row["started_at"]) for row in found]
    return _apply(jobs.db, list(filter(None, map(verdict_for, reports))), guards, {})


def _finish_or_escape(reports: Sequence[Report]) -> list[Verdict]:
    try:
        return _finish_batch(reports)
    except (DataError, NotSupportedError):
        # Usually a character that the database's encoding lacks. Find the report, and escape it.
        if len(reports) > 1:
            return [verdict for each in reports for verdict in _finish_or_escape([each])]
        return _finish_batch([report.in_ascii() for report in reports])


def _finish_batch(reports: Sequence[Report]) -> list[Verdict]:
    db, ids = jobs_db(), [report.claim.job_id for report in reports]
    hooks.before_finish(reports)
    with write_transaction(db):
        locked = bulk.lock_by_id(Job.objects.using(db), ids, _DECIDING_COLUMNS)
        running = [row for row in locked if row["status"] == Status.PROCESSING]
        by_key = {(row["id"], row["token"]): row for row in running}
        accepted = _with_saved_work([each for each in reports if each.claim.key in by_key])
        verdicts = [_judge_run(report, by_key[report.claim.key]) for report in accepted]
        guards = {row["id"]: row["guard"] for row in running if row["guard"] and row["unique_key"]}
        schedule_ids = {row["id"]: row["schedule_id"] for row in running}
        verdicts = _apply(db, verdicts, guards, schedule_ids)
        hooks.before_finish_commits(verdicts)
    return verdicts


def _judge_run(report: Report, row: Row) -> Verdict:
    """Judge an attempt. One that is part of a durable run gets the figures of that whole run."""
    verdict = judge(report, cancel_requested=row["cancel_requested"])
    if row["first_started_at"] or (report.made_progress and verdict.status in WAITING):
        report.first_started_at = row["first_started_at"] or report.started_at
        own = report.duration if report.longest_stretch is None else report.longest_stretch
        # A stretch that was cut short, as by the timeout, says nothing of how long the work takes.
        report.longest_stretch = max(0 if report.failure else own or 0, row["longest_stretch"] or 0)
    return verdict


def _with_saved_work(reports: Sequence[Report]) -> Iterator[Report]:
    """Add what each attempt had committed by the time that its job was locked."""
    cut_short = [each.claim for each in reports if each.outcome not in (None, Outcome.COMPLETED)]
    if not cut_short:
        yield from reports
        return
    steps = JobStep.objects.filter(job_id__in=[claim.job_id for claim in cut_short])
    saved = set(steps.values_list("job_id", "kind", "token").distinct())
    advanced = {(job_id, token) for job_id, _, token in saved}
    kinds = {(job_id, kind) for job_id, kind, _ in saved}
    for report in reports:
        claim = report.claim
        if (claim.job_id, StepKind.ATOMIC) in kinds:  # Its writes are in, whatever happened next.
            done = steps.get(job_id=claim.job_id, kind=StepKind.ATOMIC)
            times = report.finished_at, Outcome.COMPLETED, report.started_at or done.started_at
            kept = {name: getattr(report, name) for name in ("output", "cpu_time", "peak_memory")}
            report = Report(claim, *times, result=done.result, **kept)
        elif saved:
            report = replace(report, has_children=(claim.job_id, StepKind.GATHER) in kinds)
            if claim.key in advanced:
                report.claim = claim._replace(attempts_before_replay=claim.attempt - 1)
                report.made_progress = True
        yield report


def _apply(
    db: str,
    verdicts: list[Verdict],
    guards: Mapping[int, str],
    schedule_ids: Mapping[int, int | None],
) -> list[Verdict]:
    """Write verdicts to their locked jobs, and do what follows from them.

    `guards` has those of the jobs with a unique key, and `schedule_ids` those of the jobs that were
    running. Returns these verdicts and any that followed.
    """
    changes = {verdict.report.claim.job_id: _columns(verdict) for verdict in verdicts}
    bulk.update(Job.objects.using(db), changes)
    history.record(db, verdicts, schedule_ids)
    parents = {each.report.claim.parent_id for each in verdicts if each.status in FINISHED}
    # A parent's children may all have ended before it began to wait.
    parents |= {
        each.report.claim.job_id for each in verdicts if each.retry_at == AFTER_ITS_CHILDREN
    }
    if ids := set(filter(None, parents)):
        transaction.on_commit(partial(family.wake_after_commit, db, ids), using=db)
    successors = keys.own_successors(db, _withdrawing(verdicts, guards))
    if not successors:
        return verdicts
    locked = (
        Job.objects.using(db)
        .filter(id_in(successors), status__in=WAITING)
        .exclude(enqueued_by=None)
    )
    cancelled = partial(Verdict, status=Status.CANCELLED)
    return verdicts + apply_to_idle(
        locked.select_for_update(skip_locked=True), clock.now(), cancelled
    )


def _withdrawing(verdicts: list[Verdict], guards: Mapping[int, str]) -> dict[str, tuple[int, str]]:
    """By guard, the attempt whose own successor came too early. No token means any attempt."""
    found = {}
    for verdict in verdicts:
        job_id, token = verdict.report.claim.key
        if verdict.status in (Status.FAILED, Status.CANCELLED):
            token = ""
        # A job that resumes may pass over the step that enqueued it, and so not do that again.
        elif verdict.status not in WAITING or verdict.is_replay or verdict.report.made_progress:
            continue
        if job_id in guards:
            found[guards[job_id]] = job_id, token
    return found


def _columns(verdict: Verdict) -> Row:
    report, failure = verdict.report, verdict.report.failure
    changes: Row = {"status": verdict.status, "started_at": report.started_at}
    changes |= {"live_output": None, "bucket": None}
    if report.progress:
        changes["progress"] = report.progress
    if report.outcome:
        changes["current_step"] = report.step or None
    if report.made_progress:
        changes["attempts_before_replay"] = report.claim.attempts_before_replay
    if report.longest_stretch is not None:
        changes["first_started_at"] = report.first_started_at
        changes["longest_stretch"] = report.longest_stretch
    if report.has_children and verdict.status == Status.CANCELLED:
        changes["run_at"] = AFTER_ITS_CHILDREN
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
        changes.update(cancelled_with_parent=None, first_started_at=None, longest_stretch=None)
    if verdict.status == Status.COMPLETED:
        changes.update(result=report.result, last_error="", error_type="", error_place="")
    elif verdict.status == Status.SKIPPED:
        changes.update(last_error=report.why_skipped, error_type="", error_place="")
        changes["started_at"] = report.started_at if verdict.is_success else None  # See IS_EXPIRED.
    elif failure:
        changes.update(
            last_error=failure.summary, error_type=failure.type, error_place=failure.place
        )
    return changes
