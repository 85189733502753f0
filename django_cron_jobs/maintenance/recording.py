"""Writing down how claims ended, then telling the log and the signals' receivers."""

import logging
from collections.abc import Sequence

from django.db import DataError, NotSupportedError

from .. import signals
from ..core import logs
from ..core.runs import Report, Run, Verdict
from ..core.states import Status
from ..db.bulk import batches
from ..models import Job

logger = logs.get_logger("jobs")

_LEVELS = {
    Status.COMPLETED: logging.INFO,
    Status.CANCELLED: logging.INFO,
    Status.FAILED: logging.ERROR,
}


def record(reports: Sequence[Report]) -> list[Verdict]:
    """Finish the reports' jobs. A stale claim gets no verdict, and nor does a locked job."""
    verdicts = []
    for batch in batches(reports, lambda report: report.size):
        finished = _finish(batch)
        for verdict in finished:
            _log(verdict)
            _signal(verdict)
        verdicts += finished
    return verdicts


def _finish(reports: Sequence[Report]) -> list[Verdict]:
    try:
        return Job.objects.finish(reports)
    except (DataError, NotSupportedError):
        # Usually a character that the database's encoding lacks. No retry would ever help.
        if len(reports) > 1:
            return [verdict for report in reports for verdict in _finish([report])]
        return Job.objects.finish([report.in_ascii() for report in reports])


def _log(verdict: Verdict) -> None:
    report, claim = verdict.report, verdict.report.claim
    if not (report.outcome or report.failure):
        return  # Handed back untouched.
    level = _LEVELS.get(verdict.status, logging.WARNING)
    if not logger.isEnabledFor(level):
        return
    lateness = (report.started_at - claim.run_at).total_seconds() if report.started_at else None
    fields = logs.about(claim) | {
        "duration": report.duration,
        "lateness": lateness,
        "outcome": str(report.outcome or verdict.status),
        "status": str(verdict.status),
    }
    words = claim.name, claim.job_id, claim.attempt, _in_words(verdict)
    logger.log(level, "Job %s #%s attempt %s %s", *words, extra=fields)


def _in_words(verdict: Verdict) -> str:
    report = verdict.report
    if report.failure is None:
        return f"{verdict.status} in {report.duration or 0:.3f} s"
    if verdict.status == Status.FAILED:
        sequel = "failed, and is a dead letter"
    elif verdict.status == Status.CANCELLED:
        sequel = "was cancelled"
    elif verdict.refund:
        sequel = "was handed back"
    else:
        wait = ((verdict.retry_at or report.finished_at) - report.finished_at).total_seconds()
        sequel = f"failed, and retries in {wait:.0f} s"
    return f"{sequel}: {report.failure.summary}"


def _signal(verdict: Verdict) -> None:
    report, run = verdict.report, verdict.report.claim.run
    error = report.failure.summary if report.failure else ""
    if verdict.status == Status.COMPLETED:
        signals.job_succeeded.send_robust(Run, run=run, result=report.result)
    elif verdict.status == Status.FAILED:
        signals.job_failed.send_robust(Run, run=run, error=error)
    elif verdict.is_retry:
        retry_at = verdict.retry_at or report.finished_at
        signals.job_retrying.send_robust(Run, run=run, error=error, retry_at=retry_at)
