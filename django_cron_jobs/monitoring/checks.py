"""The one table of what can be wrong. Health, alerts and the dashboard's notices all read it."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum
from functools import partial
from typing import Any

from django.utils.translation import gettext_lazy as _
from django.utils.translation import ngettext_lazy

from ..models import DeadLetter, Job, JobSchedule, QueuePause, Worker
from . import alert_rules, late_schedules, schedule_states, stats, trends
from .alert_rules import AlertRule
from .fleet import Fleet, Found

ngettext = partial(ngettext_lazy, number="number")  # `makemessages` finds messages by this name.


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
        ngettext("%(count)s schedule is overdue", "%(count)s schedules are overdue"),
        _("Look in the workers' logs, and for a transaction that has been left open."),
        health=Health.DOWN,
        model=JobSchedule,
        alert=alert_rules.IF_IT_LASTS,
    ),
    Check(
        Kind.STALLED_WORKERS,
        lambda fleet: [worker for worker in fleet.workers if worker.stall],
        ngettext("%(count)s worker is stalled", "%(count)s workers are stalled"),
        _("The worker's log says more. To see who is working: `python manage.py jobs health`"),
        is_down_if=lambda fleet: not fleet.can_work,
        detail=lambda worker: str(worker.get_stall_display()),
        alert=alert_rules.STALLED_WORKERS,
    ),
    Check(
        "paused_queues",
        lambda fleet: list(QueuePause.objects.in_force()),
        ngettext("%(count)s pause is in force", "%(count)s pauses are in force"),
        health=Health.OK,
    ),
    Check(
        Kind.LATE_SCHEDULES,
        lambda fleet: late_schedules.late(),
        ngettext("%(count)s schedule is late", "%(count)s schedules are late"),
        _("To see why, run `python manage.py jobs show NAME`."),
        model=JobSchedule,
        alert=alert_rules.LATE_SCHEDULES,
    ),
    Check(
        Kind.DEAD_LETTERS,
        Fleet.too_many_dead_letters,
        ngettext("%(count)s dead letter is unresolved", "%(count)s dead letters are unresolved"),
        _("Replay or resolve them in the admin, or start from `python manage.py jobs dlq`."),
        has_notice=False,  # The dashboard has the next check, which ignores the threshold.
        alert=alert_rules.DEAD_LETTERS,
    ),
    Check(
        Kind.BROKEN_SCHEDULES,
        lambda fleet: schedule_states.broken(),
        ngettext("%(count)s schedule is broken", "%(count)s schedules are broken"),
        _("Each stays off until it is corrected. `python manage.py jobs list` shows them all."),
        model=JobSchedule,
        alert=alert_rules.BROKEN_SCHEDULES,
    ),
    Check(
        "failing_schedules",
        lambda fleet: schedule_states.keep_failing(),
        ngettext("%(count)s schedule keeps failing", "%(count)s schedules keep failing"),
        health=Health.OK,
        model=JobSchedule,
        detail=lambda schedule: _("%d in a row") % schedule.consecutive_failures,
    ),
    Check(
        "near_timeout",
        lambda fleet: trends.near_timeout(),
        ngettext(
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
        ngettext(
            "%(count)s worker runs fewer jobs for lack of database connections",
            "%(count)s workers run fewer jobs for lack of database connections",
        ),
        _("Allow more connections, put a pooler in front, or lower `--concurrency`."),
        detail=lambda worker: f"{worker.throttled_to} / {worker.concurrency}",
        alert=alert_rules.IF_IT_LASTS,
    ),
    Check(
        Kind.UNSERVED_QUEUES,
        Fleet.unserved_queues,
        ngettext(
            "Jobs are waiting in %(count)s queue that no worker serves",
            "Jobs are waiting in %(count)s queues that no worker serves",
        ),
        _("A worker that is started without `--queue` serves every queue."),
        model=Job,
        alert=alert_rules.IF_IT_LASTS,
    ),
    Check(
        Kind.UNKNOWN_JOBS,
        Fleet.unknown_job_names,
        ngettext(
            "No live worker has a handler for %(count)s job name",
            "No live worker has a handler for %(count)s job names",
        ),
        _("Restart the workers if it is new, or correct the name if it has changed."),
        model=Job,
        alert=alert_rules.IF_IT_LASTS,
    ),
    Check(
        Kind.MISSING_CALENDARS,
        Fleet.missing_calendars,
        ngettext("A worker lacks %(count)s calendar", "Workers lack %(count)s calendars"),
        _(
            "Only a worker that has a calendar fires its schedules. Install the `holidays` "
            "package or call `register_calendar`, and restart the workers."
        ),
        model=JobSchedule,
        alert=alert_rules.IF_IT_LASTS,
    ),
    Check(
        Kind.LAGGING_QUEUES,
        Fleet.lagging_queues,
        ngettext(
            "Jobs have waited too long in %(count)s queue",
            "Jobs have waited too long in %(count)s queues",
        ),
        _("Add workers, or raise their `--concurrency`."),
        model=Job,
        alert=alert_rules.HAS_LASTED,
    ),
    Check(
        Kind.HELD_JOBS,
        Fleet.held_too_long,
        ngettext(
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
        Fleet.lasting_disputes,
        ngettext(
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
        Fleet.recently_expired,
        ngettext(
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
        ngettext("%(count)s dead letter is unresolved", "%(count)s dead letters are unresolved"),
        health=Health.OK,
        model=DeadLetter,
    ),
    Check(
        "lost_workers",
        lambda fleet: Worker.objects.filter(state=Worker.State.LOST).order_by("-pk"),
        ngettext("%(count)s worker was found dead", "%(count)s workers were found dead"),
        _(
            "Their jobs were rescued. Look in the host's logs for a kill, a lack of memory or a "
            "lost network. To see who is left: `python manage.py jobs health`"
        ),
        health=Health.OK,
        has_notice=False,
        alert=alert_rules.LOST_WORKERS,
    ),
)
