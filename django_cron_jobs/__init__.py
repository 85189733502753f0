"""Recurring and background jobs for Django, run from the database you already have."""

from . import queues
from .cron.calendars import register_calendar
from .durable import astep, checkpoint, each, gather, sleep, step
from .engine.conflict import JobConflict
from .exceptions import (
    ChildJobsFailed,
    InvalidInputError,
    InvalidScheduleError,
    JobStopped,
    PermanentError,
    RetryableError,
)
from .handlers.context import Skip, Snooze, current_job, progress
from .handlers.limits import Limit
from .registration import job, register_command

__all__ = [
    "ChildJobsFailed",
    "InvalidInputError",
    "InvalidScheduleError",
    "JobConflict",
    "JobStopped",
    "Limit",
    "PermanentError",
    "RetryableError",
    "Skip",
    "Snooze",
    "astep",
    "checkpoint",
    "current_job",
    "each",
    "gather",
    "job",
    "progress",
    "queues",
    "register_calendar",
    "register_command",
    "sleep",
    "step",
]
