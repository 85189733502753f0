from .alert import Alert
from .attempt import JobAttempt
from .bookmark import Bookmark
from .counters import HourlyTally, ScheduleStats
from .job import DeadLetter, Job
from .schedule import JobSchedule
from .worker import Worker

__all__ = [
    "Alert",
    "Bookmark",
    "DeadLetter",
    "HourlyTally",
    "Job",
    "JobAttempt",
    "JobSchedule",
    "ScheduleStats",
    "Worker",
]
