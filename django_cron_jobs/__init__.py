"""Recurring and background jobs for Django, run from the database you already have."""

from . import queues
from .engine.conflict import JobConflict
from .exceptions import (
    InvalidInputError,
    InvalidScheduleError,
    JobStopped,
    PermanentError,
    RetryableError,
)
from .handlers.context import Snooze, current_job, progress
from .handlers.limits import Limit
from .registration import job, register_command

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
