from .alert import Alert
from .attempt import JobAttempt
from .counters import HourlyTally, ScheduleStats
from .job import DeadLetter, Job
from .limits import BlockedGroup, LimitLock, RateLimitEvent
from .pause import QueuePause
from .schedule import JobSchedule
from .step import JobStep
from .worker import Worker

__all__ = [
    "Alert",
    "BlockedGroup",
    "DeadLetter",
    "HourlyTally",
    "Job",
    "JobAttempt",
    "JobSchedule",
    "JobStep",
    "LimitLock",
    "QueuePause",
    "RateLimitEvent",
    "ScheduleStats",
    "Worker",
]
