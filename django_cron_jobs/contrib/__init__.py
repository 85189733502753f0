"""Middleware for other packages. Each module needs the extra of its name."""

from ..handlers import execution
from ..handlers.context import Skip, Snooze, Suspended, current


def _failure_type(error: BaseException) -> str | None:
    """The kind of failure that this is for the running job, or None if it is no failure."""
    context = current.get()
    assert context, "Middleware runs inside a job."
    if context.stop_reason:  # An async handler sees any of these as CancelledError.
        if context.stop_reason == "shutdown" and context.claim.options.max_attempts == 1:
            return "Interrupted"
        return "Timeout" if context.stop_reason == "timeout" else None
    is_intended = isinstance(error, Skip | Snooze | Suspended) or execution.is_handed_back(error)
    return None if is_intended else execution.error_type(error)
