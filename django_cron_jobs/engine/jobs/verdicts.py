"""What becomes of a job after each way in which an attempt can end. No database is involved."""

import random
from datetime import datetime, timedelta
from typing import NamedTuple

from ...handlers.attempts import Report
from ...handlers.options import Resolved
from ...states import SUCCESSFUL, WAITING, Outcome, Status

JITTER = 0.1


class Verdict(NamedTuple):
    """The status that a job is to get, and the report that led to it."""

    report: Report
    status: Status
    refund: bool = False  # The attempt does not count towards `max_attempts`.
    retry_at: datetime | None = None
    is_replay: bool = False

    @property
    def is_success(self) -> bool:
        return self.report.outcome in SUCCESSFUL

    @property
    def is_retry(self) -> bool:
        return self.status in WAITING and not (self.refund or self.is_replay)


def judge(report: Report, *, cancel_requested: bool) -> Verdict:
    """A cancel ends any job that has not succeeded. The outcome decides if the attempt counts."""
    verdict = _by_outcome(report)
    if cancel_requested and not verdict.is_success:
        return Verdict(report, Status.CANCELLED, refund=verdict.refund)
    return verdict


def _by_outcome(report: Report) -> Verdict:
    claim, failure = report.claim, report.failure
    unstarted = report.started_at is None

    if report.outcome == Outcome.COMPLETED:
        return Verdict(report, Status.COMPLETED)
    if report.outcome == Outcome.SKIPPED:
        return Verdict(report, Status.SKIPPED)
    if report.resume_at:
        status = Status.SCHEDULED if report.outcome == Outcome.SNOOZED else Status.PENDING
        return Verdict(report, status, refund=True, retry_at=report.resume_at)
    if unstarted and claim.has_expired(report.finished_at):
        return Verdict(report, Status.SKIPPED, refund=True)
    if report.was_refused and claim.options.max_attempts > 1:
        again_at = report.finished_at + timedelta(seconds=backoff(claim.options, 1))
        return Verdict(report, Status.SCHEDULED, refund=True, retry_at=again_at)
    if failure and failure.permanent:
        return Verdict(report, Status.FAILED, refund=unstarted)
    if unstarted or (report.outcome == Outcome.INTERRUPTED and claim.options.max_attempts > 1):
        return Verdict(report, Status.PENDING, refund=True)

    if claim.spent >= claim.options.max_attempts:
        return Verdict(report, Status.FAILED)
    if report.outcome == Outcome.LOST:
        return Verdict(report, Status.PENDING)  # No backoff: noticing the loss took long enough.

    delay = failure.retry_after if failure else None
    if delay is None:
        delay = backoff(claim.options, claim.spent)
    return Verdict(report, Status.SCHEDULED, retry_at=report.finished_at + timedelta(seconds=delay))


def backoff(options: Resolved, failures: int) -> float:
    """Seconds to wait after this many failures. The cap never shortens the first delay."""
    cap = max(options.max_retry_delay, options.retry_delay)
    doubled = options.retry_delay * 2.0 ** min(failures - 1, 64)
    return float(min(doubled, cap)) * (1 + random.uniform(0, JITTER))
