"""Logging committed changes, and sending their signals."""

import logging
from collections.abc import Iterable
from functools import partial

from .. import signals
from ..db.bulk import Row
from ..handlers import middleware
from ..handlers.attempts import Run
from ..models import Job
from ..states import AFTER_ITS_CHILDREN, Outcome, Status
from ..util import background, logs
from .jobs.verdicts import Verdict

logger = logs.get_logger("jobs")
schedules_logger = logs.get_logger("schedules")

_LEVELS = {
    Status.COMPLETED: logging.INFO,
    Status.CANCELLED: logging.INFO,
    Status.FAILED: logging.ERROR,
}


def announce_verdicts(verdicts: list[Verdict]) -> list[Verdict]:
    # In a worker, the records are then made while the supervisor waits for the database.
    size = sum(each.report.size + background.BYTES_PER_CALL for each in verdicts)
    background.console.call(partial(_log_all, verdicts), size)
    for verdict in verdicts:
        _signal(verdict)
    return verdicts


def announce_firings(db: str, rows: Iterable[Row]) -> None:
    """Each row is a run or a skip that a schedule has inserted."""
    is_heard = signals.schedule_fired.receivers or schedules_logger.isEnabledFor(logging.DEBUG)
    for row in rows:
        if is_heard or row["status"] == Status.SKIPPED:
            _announce_firing(Job.from_row(db, row))


def _announce_firing(job: Job) -> None:
    fields = {"job": job.name, "job_id": job.pk, "schedule": job.schedule_name}
    if job.status == Status.SKIPPED:
        schedules_logger.warning("Schedule %s: %s", job.schedule_name, job.last_error, extra=fields)
        signals.schedule_skipped.announce(type(job), job=job)
    else:
        schedules_logger.debug("Schedule %s fired job %s", job.schedule_name, job.pk, extra=fields)
        signals.schedule_fired.announce(type(job), lambda: len(ascii(job.payload)), job=job)


def _log_all(verdicts: Iterable[Verdict]) -> None:
    for verdict in verdicts:
        _log(verdict)


def _log(verdict: Verdict) -> None:
    report, claim = verdict.report, verdict.report.claim
    if verdict.status == Status.SKIPPED and not verdict.is_success:
        words = claim.name, claim.job_id, claim.why_expired
        logger.warning("Job %s #%s is skipped. %s", *words, extra=claim.log_fields)
        return
    if not (report.outcome or report.failure):
        return  # It never reached its handler.
    level = _LEVELS.get(verdict.status, logging.WARNING if report.failure else logging.INFO)
    if not logger.isEnabledFor(level):
        return
    lateness = (report.started_at - claim.run_at).total_seconds() if report.started_at else None
    fields = claim.log_fields | {
        "duration": report.duration,
        "lateness": lateness,
        "outcome": str(report.outcome or verdict.status),
        "status": str(verdict.status),
    }
    subject = claim.name, claim.job_id, claim.attempt
    logger.log(level, "Job %s #%s attempt %s %s", *subject, _in_words(verdict), extra=fields)


def _in_words(verdict: Verdict) -> str:
    report = verdict.report
    if verdict.retry_at == AFTER_ITS_CHILDREN:
        return "waits for its children"
    if verdict.retry_at and report.outcome == Outcome.SNOOZED:
        seconds = (verdict.retry_at - report.finished_at).total_seconds()
        return f"{'sleeps' if report.step else 'snoozed'} for {max(0, round(seconds, 2)):g} s"
    if verdict.retry_at and report.resume_at:
        return "has saved its work, and was handed back"
    if verdict.status == Status.SKIPPED:
        return f"was skipped: {report.why_skipped}"
    if report.failure is None:
        return f"{verdict.status} in {report.duration or 0:.3f} s"
    if verdict.status == Status.FAILED:
        ending = "failed, and is a dead letter"
    elif verdict.status == Status.CANCELLED:
        ending = "was cancelled"
    elif verdict.refund:
        ending = "was handed back"
    else:
        wait = ((verdict.retry_at or report.finished_at) - report.finished_at).total_seconds()
        ending = f"failed, and retries in {wait:.0f} s"
    return f"{ending}: {report.failure.summary}"


def _signal(verdict: Verdict) -> None:
    report = verdict.report
    if (verdict.is_retry or verdict.status == Status.FAILED) and not report.was_witnessed:
        for method in middleware.methods("_on_unwitnessed_failure"):
            background.receivers.call(partial(method, report), report.size)
    if verdict.status == Status.COMPLETED and not signals.job_succeeded.receivers:
        return
    run = report.claim.as_run(Run)
    error = report.failure.summary if report.failure else ""
    if verdict.status == Status.COMPLETED:
        signals.job_succeeded.announce(Run, lambda: report.size, run=run, result=report.result)
    elif verdict.status == Status.FAILED:
        signals.job_failed.announce(Run, run=run, error=error)
    elif verdict.status == Status.CANCELLED:
        signals.job_cancelled.announce(Run, run=run)
    elif verdict.is_retry:
        retry_at = verdict.retry_at or report.finished_at
        signals.job_retrying.announce(Run, run=run, error=error, retry_at=retry_at)
