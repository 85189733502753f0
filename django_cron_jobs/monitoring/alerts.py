"""Telling people about trouble: once for the whole fleet, however much of it there is."""

import threading
import time
from collections import Counter
from collections.abc import Callable
from datetime import datetime, timedelta
from typing import NamedTuple

from django import db
from django.core.mail import mail_admins

from .. import signals
from ..core import conf, logs
from ..core.text import clip, one_line
from ..models import Alert, JobSchedule, Worker
from . import health, schedule_states, stats

logger = logs.get_logger("alerts")

_MOST_SUBJECTS = 500
_DEAD_LETTERS_SAMPLED = 200
_FIRST_MAIL_RETRY = timedelta(minutes=5)


class Story(NamedTuple):
    headline: str  # It becomes a mail's subject, so it quotes nobody's text.
    causes: list[str]
    advice: str

    def __str__(self) -> str:
        causes = "\n".join(f"- {one_line(clip(cause, 500))}" for cause in self.causes)
        return f"{self.headline}.\n\n{causes}\n\n{self.advice}"


class Trouble(NamedTuple):
    kind: str
    find: Callable[[], list[str]]  # One statement, because it is asked at each heartbeat.
    tell: Callable[[list[str]], Story]


def _find_dead_letters() -> list[str]:
    return ["dead letter queue"] if health.has_too_many_dead_letters() else []


def _tell_of_dead_letters(subjects: list[str]) -> Story:
    unresolved = stats.unresolved_dead_letters()
    newest = unresolved.reverse().values_list("name", "error_type", "id", "last_error")
    sample = list(newest[:_DEAD_LETTERS_SAMPLED])
    examples = {row[:2]: row[2:] for row in reversed(sample)}
    commonest = Counter(row[:2] for row in sample).most_common(stats.MOST_NAMED)
    return Story(
        f"{stats.count(unresolved)} job(s) failed for good, and are in the dead letter queue",
        ["{} #{}: {}".format(cause[0], *examples[cause]) for cause, _ in commonest],
        "Replay or resolve them under Cron jobs > Dead letters in the admin, or start from: "
        "python manage.py jobs dlq",
    )


def _find_broken_schedules() -> list[str]:
    newest = schedule_states.broken().order_by("next_run_at", "-pk")
    return list(newest.values_list("name", flat=True)[:_MOST_SUBJECTS])


def _tell_of_broken_schedules(names: list[str]) -> Story:
    named = JobSchedule.objects.filter(name__in=names[: stats.MOST_NAMED])
    return Story(
        f"{len(names)} schedule(s) disabled by an error",
        [f"{name}: {error}" for name, error in named.values_list("name", "last_error")],
        "Nothing runs for them until they are corrected. See Cron jobs > Schedules in the admin, "
        "or: python manage.py jobs list",
    )


def _find_lost_workers() -> list[str]:
    lost = Worker.objects.filter(state=Worker.State.LOST).order_by("-pk")
    return list(lost.values_list("name", flat=True)[:_MOST_SUBJECTS])


def _tell_of_lost_workers(names: list[str]) -> Story:
    named = Worker.objects.filter(name__in=names[: stats.MOST_NAMED])
    return Story(
        f"{len(names)} worker(s) found dead",
        [
            f"{name}: no heartbeat since {heartbeat_at:%Y-%m-%d %H:%M:%S} UTC"
            for name, heartbeat_at in named.values_list("name", "heartbeat_at")
        ],
        "Their jobs were rescued. Look in the host's logs for a kill, a lack of memory or a lost "
        "network. To see who is left: python manage.py jobs health",
    )


TROUBLES = (
    Trouble("dead_letters", _find_dead_letters, _tell_of_dead_letters),
    Trouble("broken_schedules", _find_broken_schedules, _tell_of_broken_schedules),
    Trouble("lost_workers", _find_lost_workers, _tell_of_lost_workers),
)


class Alerts:
    """One worker's part. Each looks, and the one that wins the alert's swap speaks for all."""

    def __init__(self, worker_name: str) -> None:
        self._worker_name = worker_name
        self._deliveries: list[threading.Thread] = []

    def review(self, now: datetime) -> None:
        # Read before the troubles are, so that a swap never replaces newer findings with older.
        alerts = {alert.kind: alert for alert in Alert.objects.all()}
        for trouble in TROUBLES:
            self._review(trouble, alerts.get(trouble.kind) or Alert(kind=trouble.kind), now)

    def wait_for_mail(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        for delivery in self._deliveries:
            delivery.join(max(0, deadline - time.monotonic()))
            if delivery.is_alive():
                logger.warning("The mail server is slow, so an alert's mail is left for later")

    def _review(self, trouble: Trouble, alert: Alert, now: datetime) -> None:
        subjects = trouble.find()
        new = [subject for subject in subjects if subject not in alert.subjects]
        age = now - (alert.raised_at or now)
        if new or (subjects and age.total_seconds() >= conf.settings().alert_reminder_interval):
            self._raise(trouble, alert, subjects, new, now)
        elif subjects != alert.subjects:
            if Alert.objects.swap(alert, subjects=subjects) and not subjects:
                logger.info("The alert %s has cleared", alert.kind, extra={"alert": alert.kind})
        elif subjects and alert.mail_again_at and alert.mail_again_at <= now:
            story = trouble.tell(subjects)
            if Alert.objects.swap(alert, mail_again_at=now + age):  # The wait doubles.
                self._mail(story, alert.kind, alert.raised_at)

    def _raise(
        self, trouble: Trouble, alert: Alert, subjects: list[str], new: list[str], now: datetime
    ) -> None:
        story = trouble.tell(new or subjects)  # First, so that no query can fail after the swap.
        if not new:
            story = story._replace(headline=f"Reminder: {story.headline}")
        retry_at = now + _FIRST_MAIL_RETRY
        if not Alert.objects.swap(alert, subjects=subjects, raised_at=now, mail_again_at=retry_at):
            return
        self._mail(story, alert.kind, now)
        words = story.headline, "; ".join(story.causes), story.advice
        # The kind is in the template, because error trackers group events by that.
        logger.error(f"Alert {alert.kind}: %s (%s). %s", *words, extra={"alert": alert.kind})
        signals.alert_raised.announce(
            Alert, kind=alert.kind, subjects=new or subjects, message=str(story), reminder=not new
        )

    def _mail(self, story: Story, kind: str, raised_at: datetime) -> None:
        def deliver() -> None:
            try:
                mail_admins(story.headline, f"{story}\n\nNoticed by worker {self._worker_name}.\n")
                Alert.objects.mark_mailed(kind, raised_at)
            except Exception as error:  # Mail backends share no base class for their errors.
                logger.warning("Mailing the alert %s failed, and is tried again: %s", kind, error)
            finally:
                db.connections.close_all()

        delivery = threading.Thread(target=deliver, name="cron-jobs-mail", daemon=True)
        delivery.start()
        self._deliveries = [*filter(threading.Thread.is_alive, self._deliveries), delivery]
