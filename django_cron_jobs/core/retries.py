"""What happens to a job after each way that an attempt can end."""

import random
from datetime import timedelta

from . import values
from .options import Resolved
from .runs import Report, Verdict
from .states import Outcome, Status

JITTER = 0.1


class Snooze(Exception):
    """Raise in a handler to run again after `delay`, without spending an attempt."""

    def __init__(self, delay: values.Duration) -> None:
        super().__init__(delay)
        self.delay = values.seconds("Snooze delay", delay)


def judge(report: Report, *, cancel_requested: bool) -> Verdict:
    claim, failure = report.claim, report.failure
    unstarted = report.started_at is None

    if report.outcome == Outcome.COMPLETED:
        return Verdict(report, Status.COMPLETED)
    if cancel_requested:
        return Verdict(report, Status.CANCELLED, refund=unstarted)
    if report.snooze is not None:
        again_at = report.finished_at + timedelta(seconds=report.snooze)
        return Verdict(report, Status.SCHEDULED, refund=True, retry_at=again_at)
    if unstarted and claim.has_expired(report.finished_at):
        return Verdict(report, Status.SKIPPED, refund=True)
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
    return min(doubled, cap) * (1 + random.uniform(0, JITTER))
