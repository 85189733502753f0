"""The tasks that keep work moving between claims. Workers and the test kit run this one list.

Each call of a task handles one batch, and returns how many rows it changed. A worker makes one call
in each tick, so that a backlog never delays its heartbeat. Other callers repeat until it returns 0.
"""

from collections import Counter
from collections.abc import Callable, Iterable
from datetime import datetime
from functools import partial
from typing import NamedTuple

from django.db.models import QuerySet

from ..db.queries import Poll
from ..models import Job, JobSchedule, Worker
from ..util import clock, conf
from .jobs import cancel, expire, family, promote, rescue, unblock
from .schedules import arm, catch_up, fire, lateness, rearm
from .schedules.batches import Heartbeat, no_heartbeat


class Task(NamedTuple):
    name: str
    run: Callable[[datetime], int]
    # Lets a worker skip the task, without a query, when its last poll found nothing for it.
    is_needed: Callable[[Poll, datetime], bool] = lambda poll, now: True
    # The seconds that a worker leaves between searches. A task with none makes jobs claimable, and
    # runs just before each claim. One with an interval runs after the claim, so as not to delay it.
    interval: float = 0


def tasks(
    worker: Worker,
    heartbeat: Heartbeat = no_heartbeat,
    may_give_up: Callable[[], bool] = lambda: True,
) -> list[Task]:
    """`may_give_up` says whether `worker` has watched long enough to call a handler missing."""
    settings, unknown_jobs = conf.settings(), rescue.UnknownJobs(worker, may_give_up)
    return [
        *schedule_tasks(JobSchedule.objects.all(), heartbeat),
        Task("promote", promote.promote_due, _once_due("next_scheduled_job")),
        Task("expire", expire.expire_batch, _if("has_pending_jobs"), settings.poll_interval),
        Task(
            "fail_unknown",
            unknown_jobs.review,
            _if("has_pending_jobs"),
            settings.heartbeat_interval,
        ),
        Task(
            "unblock",
            partial(unblock.follow_changed_limits, worker),
            _if("has_pending_jobs"),
            settings.heartbeat_interval,
        ),
        Task("families", _follow_up_on_families, interval=settings.heartbeat_interval),
        Task("clear_lateness", lateness.clear_met_times, interval=settings.heartbeat_interval),
    ]


def schedule_tasks(
    schedules: QuerySet[JobSchedule], heartbeat: Heartbeat = no_heartbeat
) -> list[Task]:
    """The tasks that turn these schedules' due times into jobs."""
    return [
        Task("end_pauses", partial(arm.end_pauses, schedules), _once_due("next_end_of_pause")),
        Task("arm", partial(arm.arm_batch, schedules), _if("has_unarmed_schedules")),
        Task("fire", partial(fire.fire_batch, schedules, heartbeat), _once_due("next_firing")),
        Task("catch_up", partial(catch_up.start_next, schedules), _if("can_catch_up")),
    ]


def run_until_done(chosen: Iterable[Task], now: datetime) -> Counter[str]:
    """Run each task until it has nothing left. Returns how many rows each changed, by name."""
    changed: Counter[str] = Counter()
    for task in chosen:
        while count := task.run(now):
            changed[task.name] += count
    return changed


def fire_due(schedules: QuerySet[JobSchedule], now: datetime | None = None) -> int:
    """Fire all that is due, as a worker that had just started would. Returns how many fired."""
    now = clock.now() if now is None else clock.to_utc("now", now)
    for step in *arm.corrections(schedules), *rearm.steps(schedules):
        step()
    return run_until_done(schedule_tasks(schedules), now)["fire"]


def _follow_up_on_families(now: datetime) -> int:
    cancelled, ready = family.awaiting_follow_up(Job.objects.all())
    return cancel.cancel_remaining_children(cancelled) or family.wake(Job.objects.all(), ready, now)


def _if(flag: str) -> Callable[[Poll, datetime], bool]:
    return lambda poll, now: bool(getattr(poll, flag))


def _once_due(time: str) -> Callable[[Poll, datetime], bool]:
    return lambda poll, now: (due := getattr(poll, time)) is not None and due <= now
