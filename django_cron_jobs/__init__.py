"""Recurring and background jobs for Django, run from the database you already have."""

from . import queues
from .core.limits import Limit
from .core.meters import progress
from .core.retries import Snooze
from .core.runs import current_job
from .exceptions import (
    InvalidInputError,
    InvalidScheduleError,
    JobConflict,
    JobStopped,
    PermanentError,
    RetryableError,
)
from .handlers.commands import register_command
from .handlers.decorators import job

__all__ = [
    "InvalidInputError",
    "InvalidScheduleError",
    "JobConflict",
    "JobStopped",
    "Limit",
    "PermanentError",
    "RetryableError",
    "Snooze",
    "current_job",
    "job",
    "progress",
    "queues",
    "register_command",
]
