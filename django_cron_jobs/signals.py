"""Signals. Each is sent with `send_robust`, so a receiver that raises harms nothing."""

from collections.abc import Callable
from functools import partial
from typing import Any

from django import dispatch

from .util import background, logs

logger = logs.get_logger("signals")


class Signal(dispatch.Signal):
    def announce(self, sender: type, size: Callable[[], int] = lambda: 0, **arguments: Any) -> None:
        """Send the signal, in a worker from another thread. `size` estimates the bytes queued."""
        if self.receivers:
            background.receivers.call(partial(self.send_robust, sender, **arguments), size())

    def _log_robust_failure(self, receiver: object, err: Exception) -> None:
        # Django's own logger would mail ADMINS for each job.
        name = getattr(receiver, "__qualname__", receiver)
        logger.error("The receiver %s raised an exception", name, exc_info=err)


job_enqueued = Signal()  # job
job_started = Signal()  # run
job_succeeded = Signal()  # run, result
job_retrying = Signal()  # run, error, retry_at
job_failed = Signal()  # run, error
job_cancelled = Signal()  # run
schedule_fired = Signal()  # job
schedule_skipped = Signal()  # job
alert_raised = Signal()  # kind, subjects, names, message, reminder
worker_started = Signal()
child_started = Signal()
