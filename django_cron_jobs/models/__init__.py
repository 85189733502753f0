from .alert import Alert
from .attempt import JobAttempt
from .bookmark import Bookmark
from .counters import HourlyTally, ScheduleStats
from .job import DeadLetter, Job
from .limits import Hold, Start, Turnstile
from .pause import QueuePause
from .schedule import JobSchedule
from .worker import Worker

__all__ = [
    "Alert",
    "Bookmark",
    "DeadLetter",
    "Hold",
    "HourlyTally",
    "Job",
    "JobAttempt",
    "JobSchedule",
    "QueuePause",
    "ScheduleStats",
    "Start",
    "Turnstile",
    "Worker",
]
