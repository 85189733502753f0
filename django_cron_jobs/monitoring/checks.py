"""The one table of what can be wrong. Health, alerts and the dashboard's notices all read it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import StrEnum
from functools import cached_property
from typing import Any, NamedTuple

from django.db.models import QuerySet
from django.utils.translation import gettext_lazy as _
from django.utils.translation import ngettext_lazy

from ..db import pending
from ..db.dialects import dialect_of
from ..models import DeadLetter, Job, JobSchedule, QueuePause, Worker
from ..models.job import IS_EXPIRED, jobs_db
from ..models.schedule import IS_ACTIVE
from ..util import clock, conf
from . import alert_rules, backlogs, late_schedules, schedule_states, stats, stuck, trends
from .alert_rules import AlertRule

# What a check has found: the rows, queues or job names that are affected, or just whether it fails.
Found = QuerySet[Any] | Sequence[Any] | bool

_LONGEST_DEPLOY = 10  # In WORKER_TIMEOUTs. Old and new workers may disagree for this long.


class Health(StrEnum):
    OK = "ok"
    DEGRADED = "degraded"
    DOWN = "down"


class Kind(StrEnum):
    """The codes that health gives as its reasons."""

    DATABASE_UNREACHABLE = "database_unreachable"
    NO_WORKER = "no_worker"
    OVERDUE_SCHEDULES = "overdue_schedules"
    DEAD_LETTERS = "dead_letters"
    BROKEN_SCHEDULES = "broken_schedules"
    UNSERVED_QUEUES = "unserved_queues"
    STALLED_WORKERS = "stalled_workers"
    LATE_SCHEDULES = "late_schedules"
    UNKNOWN_JOBS = "unknown_jobs"
    LAGGING_QUEUES = "lagging_queues"
    DRAINING = "draining"
    HELD_JOBS = "held_jobs"
    DISPUTED_SCHEDULES = "disputed_schedules"
    THROTTLED_WORKERS = "throttled_workers"
    MISSING_CALENDARS = "missing_calendars"


class Fleet:
    """The reads that several checks share. Each is made at most once."""

    @cached_property
    def workers(self) -> list[Worker]:
        return stats.live_workers()

    @cached_property
    def queues(self) -> list[backlogs.Queue]:
        return backlogs.queues(self.workers)

    @cached_property
    def has_old_jobs(self) -> bool:
        """Whether any pending job is older than MAX_QUEUE_LAG, while some worker is alive."""
        tolerated = conf.settings().max_queue_lag
        return bool(self.workers and tolerated and backlogs.longest_wait() > tolerated)

    @property
    def running(self) -> list[Worker]:
        return stats.running_among(self.workers)

    @property
    def can_work(self) -> bool:
        return any(not worker.stall for worker in self.workers)


@dataclass(frozen=True)
class Check:
    kind: str
    find: Callable[[Fleet], Found]
    headline: Any  # It may have %(count)s. It becomes a mail's subject, so it names nothing.
    advice: Any = ""  # Backticks mark code.
    health: Health = Health.DEGRADED  # OK for a check that health leaves out.
    is_down_if: Callable[[Fleet], bool] = lambda fleet: False
    has_notice: bool = True  # Whether the dashboard shows it.
    model: type[Any] | None = None  # If set, only a user who may view this model sees the notice.
    detail: Callable[[Any], str] = lambda item: ""  # Follows each name in a message.
    alert: AlertRule | None = None

    def status(self, fleet: Fleet) -> Health:
        return Health.DOWN if self.is_down_if(fleet) else self.health

    def headline_for(self, count: stats.Count) -> str:
        return str(self.headline % {"count": count, "number": count.value})


def has_found(found: Found) -> bool:
    # Not exists(), which drops the ordering that holds the planner to an index.
    return bool(found.values("pk")[:1] if isinstance(found, QuerySet) else found)


def _too_many_dead_letters(fleet: Fleet) -> Found:
    tolerated, letters = conf.settings().dlq_alert_threshold, stats.unresolved_dead_letters()
    is_over = letters.values("pk")[tolerated : tolerated + 1]
    return letters.defer(*Job.LARGE_COLUMNS) if is_over else False


def _unserved_queues(fleet: Fleet) -> Found:
    if not fleet.workers or any(not worker.queues for worker in fleet.running):
        return False
    return [queue for queue in fleet.queues if not queue.served]


def _unknown_job_names(fleet: Fleet) -> Found:
    if not (workers := fleet.workers):
        return False
    dialect = dialect_of(jobs_db())
    in_use = dialect.distinct(JobSchedule._meta.db_table, "job_name")
    missing = [name for name in in_use if not any(each.has_handler(name) for each in workers)]
    scheduled = JobSchedule.objects.filter(IS_ACTIVE, job_name__in=missing, finished=False)
    # Where nobody serves the queue, any worker's handler counts: that is an unserved queue instead.
    unrunnable = [
        (queue, name)
        for queue, name in pending.partitions(dialect)
        if not any(
            worker.has_handler(name)
            for worker in [each for each in workers if each.serves(queue)] or workers
        )
    ]
    paused = pending.PausedQueues.read(dialect) if unrunnable else pending.PausedQueues()
    waiting = {name for queue, name in unrunnable if not paused.covers(queue)}
    return sorted({*scheduled.values_list("job_name", flat=True), *waiting})


def _missing_calendars(fleet: Fleet) -> Found:
    if not (workers := fleet.running):
        return False
    in_use = JobSchedule.objects.filter(calendar__gt="", retired_at=None).exclude(enabled=False)
    names = in_use.order_by("calendar").values_list("calendar", flat=True).distinct()
    return [name for name in names if not all(each.has_calendar(name) for each in workers)]


def _lagging_queues(fleet: Fleet) -> Found:
    tolerated = conf.settings().max_queue_lag
    if not fleet.has_old_jobs:
        return False
    return [queue for queue in fleet.queues if queue.lag > tolerated]


def _held_too_long(fleet: Fleet) -> Found:
    tolerated = conf.settings().max_queue_lag
    if not fleet.has_old_jobs:
        return False
    return stuck.held_since(clock.now() - timedelta(seconds=tolerated), fleet.workers)


class _Dispute(NamedTuple):
    name: str
    fields: str


def _lasting_disputes(fleet: Fleet) -> Found:
    cutoff = clock.now() - timedelta(seconds=_LONGEST_DEPLOY * conf.settings().worker_timeout)
    lasting = [
        worker.disputed["fields"]
        for worker in fleet.running
        if worker.disputed and datetime.fromisoformat(worker.disputed["since"]) < cutoff
    ]
    return sorted({_Dispute(name, ", ".join(each[name])) for each in lasting for name in each})


def _recently_expired(fleet: Fleet) -> Found:
    since = clock.now() - timedelta(days=1)
    expired = Job.objects.filter(IS_EXPIRED, resolved_at=None, finished_at__gt=since)
    return expired.defer(*Job.LARGE_COLUMNS).order_by("-finished_at")


def _counted(one: str, many: str) -> Any:
    return ngettext_lazy(one, many, "number")


DATABASE_UNREACHABLE = Check(
    Kind.DATABASE_UNREACHABLE,
    lambda fleet: False,  # It shows as an error from the other checks.
    _("The database cannot be used"),
    health=Health.DOWN,
)
NO_WORKER = Check(
    Kind.NO_WORKER,
    lambda fleet: not fleet.workers,
    _("No worker is running"),
    _("Nothing fires or runs until you start one: `python manage.py runjobs`"),
    health=Health.DOWN,
)

# The checks that can make health `down` come first, so that a probe can stop at the first problem.
CHECKS = (
    NO_WORKER,
    Check(
        Kind.OVERDUE_SCHEDULES,
        # With no working worker, overdue schedules would only repeat that problem.
        lambda fleet: fleet.can_work and schedule_states.overdue(),
        _counted("%(count)s schedule is overdue", "%(count)s schedules are overdue"),
        _("Look in the workers' logs, and for a transaction that has been left open."),
        health=Health.DOWN,
        model=JobSchedule,
        alert=alert_rules.IF_IT_LASTS,
    ),
    Check(
        Kind.STALLED_WORKERS,
        lambda fleet: [worker for worker in fleet.workers if worker.stall],
        _counted("%(count)s worker is stalled", "%(count)s workers are stalled"),
        _("The worker's log says more. To see who is working: `python manage.py jobs health`"),
        is_down_if=lambda fleet: not fleet.can_work,
        detail=lambda worker: str(worker.get_stall_display()),
        alert=alert_rules.STALLED_WORKERS,
    ),
    Check(
        "paused_queues",
        lambda fleet: list(QueuePause.objects.in_force()),
        _counted("%(count)s pause is in force", "%(count)s pauses are in force"),
        health=Health.OK,
    ),
    Check(
        Kind.LATE_SCHEDULES,
        lambda fleet: late_schedules.late(),
        _counted("%(count)s schedule is late", "%(count)s schedules are late"),
        _("To see why, run `python manage.py jobs show NAME`."),
        model=JobSchedule,
        alert=alert_rules.LATE_SCHEDULES,
    ),
    Check(
        Kind.DEAD_LETTERS,
        _too_many_dead_letters,
        _counted("%(count)s dead letter is unresolved", "%(count)s dead letters are unresolved"),
        _("Replay or resolve them in the admin, or start from `python manage.py jobs dlq`."),
        has_notice=False,  # The dashboard has the next check, which ignores the threshold.
        alert=alert_rules.DEAD_LETTERS,
    ),
    Check(
        Kind.BROKEN_SCHEDULES,
        lambda fleet: schedule_states.broken(),
        _counted("%(count)s schedule is broken", "%(count)s schedules are broken"),
        _("Each stays off until it is corrected. `python manage.py jobs list` shows them all."),
        model=JobSchedule,
        alert=alert_rules.BROKEN_SCHEDULES,
    ),
    Check(
        "failing_schedules",
        lambda fleet: schedule_states.keep_failing(),
        _counted("%(count)s schedule keeps failing", "%(count)s schedules keep failing"),
        health=Health.OK,
        model=JobSchedule,
        detail=lambda schedule: _("%d in a row") % schedule.consecutive_failures,
    ),
    Check(
        "near_timeout",
        lambda fleet: trends.near_timeout(),
        _counted(
            "%(count)s schedule is near its timeout", "%(count)s schedules are near their timeouts"
        ),
        _("Raise the timeout, or make the job quicker, before a run is stopped."),
        health=Health.OK,
        model=JobSchedule,
        detail=trends.share_of_timeout,
    ),
    Check(
        Kind.DRAINING,
        lambda fleet: bool(fleet.workers) and not fleet.running,
        _("Every worker is stopping"),
        _("Unless a deploy is under way, start one: `python manage.py runjobs`"),
    ),
    Check(
        Kind.THROTTLED_WORKERS,
        lambda fleet: [worker for worker in fleet.running if worker.throttled_to],
        _counted(
            "%(count)s worker runs fewer jobs for lack of database connections",
            "%(count)s workers run fewer jobs for lack of database connections",
        ),
        _("Allow more connections, put a pooler in front, or lower `--concurrency`."),
        detail=lambda worker: f"{worker.throttled_to} / {worker.concurrency}",
        alert=alert_rules.IF_IT_LASTS,
    ),
    Check(
        Kind.UNSERVED_QUEUES,
        _unserved_queues,
        _counted(
            "Jobs are waiting in %(count)s queue that no worker serves",
            "Jobs are waiting in %(count)s queues that no worker serves",
        ),
        _("A worker that is started without `--queue` serves every queue."),
        model=Job,
        alert=alert_rules.IF_IT_LASTS,
    ),
    Check(
        Kind.UNKNOWN_JOBS,
        _unknown_job_names,
        _counted(
            "No live worker has a handler for %(count)s job name",
            "No live worker has a handler for %(count)s job names",
        ),
        _("Restart the workers if it is new, or correct the name if it has changed."),
        model=Job,
        alert=alert_rules.IF_IT_LASTS,
    ),
    Check(
        Kind.MISSING_CALENDARS,
        _missing_calendars,
        _counted("A worker lacks %(count)s calendar", "Workers lack %(count)s calendars"),
        _(
            "Only a worker that has a calendar fires its schedules. Install the `holidays` "
            "package or call `register_calendar`, and restart the workers."
        ),
        model=JobSchedule,
        alert=alert_rules.IF_IT_LASTS,
    ),
    Check(
        Kind.LAGGING_QUEUES,
        _lagging_queues,
        _counted(
            "Jobs have waited too long in %(count)s queue",
            "Jobs have waited too long in %(count)s queues",
        ),
        _("Add workers, or raise their `--concurrency`."),
        model=Job,
        alert=alert_rules.HAS_LASTED,
    ),
    Check(
        Kind.HELD_JOBS,
        _held_too_long,
        _counted(
            "Jobs have been held too long by %(count)s pause or limit",
            "Jobs have been held too long by %(count)s pauses or limits",
        ),
        _("Resume the queue or give its pause an end, or see what is using the limit."),
        model=Job,
        detail=lambda each: str(each.cause),
        alert=alert_rules.HAS_LASTED,
    ),
    Check(
        Kind.DISPUTED_SCHEDULES,
        _lasting_disputes,
        _counted(
            "Workers declare %(count)s schedule differently",
            "Workers declare %(count)s schedules differently",
        ),
        _(
            "Those fields keep their old values. Stop any worker that has old code, and declare "
            "constants only, not a value such as `now()`."
        ),
        detail=lambda dispute: str(dispute.fields),
        model=JobSchedule,
        alert=alert_rules.HAS_LASTED,
    ),
    Check(
        "expired_jobs",
        _recently_expired,
        _counted(
            "%(count)s job expired in the last day, before it could start",
            "%(count)s jobs expired in the last day, before they could start",
        ),
        _("To run one after all, open it and choose Replay."),
        health=Health.OK,
        model=Job,
    ),
    Check(
        "unresolved_dead_letters",
        lambda fleet: stats.unresolved_dead_letters().defer(*Job.LARGE_COLUMNS),
        _counted("%(count)s dead letter is unresolved", "%(count)s dead letters are unresolved"),
        health=Health.OK,
        model=DeadLetter,
    ),
    Check(
        "lost_workers",
        lambda fleet: Worker.objects.filter(state=Worker.State.LOST).order_by("-pk"),
        _counted("%(count)s worker was found dead", "%(count)s workers were found dead"),
        _(
            "Their jobs were rescued. Look in the host's logs for a kill, a lack of memory or a "
            "lost network. To see who is left: `python manage.py jobs health`"
        ),
        health=Health.OK,
        has_notice=False,
        alert=alert_rules.LOST_WORKERS,
    ),
)
