"""Recurring and background jobs for Django, run from the database you already have."""

from .core.meters import progress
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
    "PermanentError",
    "RetryableError",
    "current_job",
    "job",
    "progress",
    "register_command",
]
