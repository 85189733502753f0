"""What happens to a job after each way that an attempt can end."""

import random
from datetime import timedelta

from . import conf
from .runs import Report, Verdict
from .states import Outcome, Status

JITTER = 0.1


def judge(report: Report, *, cancel_requested: bool) -> Verdict:
    claim, failure = report.claim, report.failure
    unstarted = report.started_at is None

    if report.outcome == Outcome.COMPLETED:
        return Verdict(report, Status.COMPLETED)
    if cancel_requested:
        return Verdict(report, Status.CANCELLED, refund=unstarted)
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
        delay = backoff(claim.options.retry_delay, claim.spent)
    return Verdict(report, Status.SCHEDULED, retry_at=report.finished_at + timedelta(seconds=delay))


def backoff(first_delay: float, failures: int) -> float:
    """Seconds to wait after this many failures. The cap never shortens the first delay."""
    cap = max(conf.settings().max_retry_delay, first_delay)
    doubled = first_delay * 2.0 ** min(failures - 1, 64)
    return min(doubled, cap) * (1 + random.uniform(0, JITTER))
