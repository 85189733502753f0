"""Telling people about trouble: once for the whole fleet, however much of it there is."""

import threading
import time
from datetime import datetime, timedelta

from django import db
from django.core.mail import mail_admins

from .. import signals
from ..core import conf, logs
from ..models import Alert
from .troubles import TROUBLES, Story, Trouble

logger = logs.get_logger("alerts")

_FIRST_MAIL_RETRY = timedelta(minutes=5)


class Alerts:
    """One worker's part. Each looks, and the one that wins the alert's swap speaks for all."""

    def __init__(self, worker_name: str) -> None:
        self._worker_name = worker_name
        self._deliveries: list[threading.Thread] = []

    def review(self, now: datetime, *, is_leaving: bool = False) -> None:
        """A worker that is leaving lets no mail gather, since it may be the last."""
        window = timedelta(seconds=conf.settings().worker_timeout)
        # Read before the troubles are, so that a swap never replaces newer findings with older.
        alerts = {alert.kind: alert for alert in Alert.objects.all()}
        for trouble in TROUBLES:
            alert = alerts.get(trouble.kind) or Alert(kind=trouble.kind)
            if self._update(trouble, alert, now, window):
                self._mail_if_due(trouble, alert, now, now + window * is_leaving)

    def wait_for_mail(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        for delivery in self._deliveries:
            delivery.join(max(0, deadline - time.monotonic()))
            if delivery.is_alive():
                logger.warning("The mail server is slow, so an alert's mail is left for later")

    def _update(self, trouble: Trouble, alert: Alert, now: datetime, window: timedelta) -> bool:
        """Returns whether the alert stands, and no other worker has changed it meanwhile."""
        names = trouble.find()
        told = alert.names_told(unless_recorded=names) if trouble.subject else set(alert.subjects)
        new = [name for name in names if name not in told]
        subjects = [trouble.subject] if trouble.subject and names else names
        age = now - (alert.raised_at or now)
        if not (new or (names and age.total_seconds() >= conf.settings().alert_reminder_interval)):
            details = alert.details_of(names, alert.unmailed, alert.raised_at)
            if (subjects, details) == (alert.subjects, alert.details):
                return bool(names)
            has_swapped = Alert.objects.swap(alert, subjects=subjects, details=details)
            if has_swapped and not names:
                logger.info("The alert %s has cleared", alert.kind, extra={"alert": alert.kind})
            return has_swapped and bool(names)

        story = _story(trouble, new, names)  # First, so that no query can fail after the swap.
        gathers = new and (trouble.is_gradual or (alert.subjects and age < window))
        mail_at = now + window if gathers else now
        if alert.subjects and alert.mail_again_at:
            mail_at = min(mail_at, alert.mail_again_at)
        details = alert.details_of(names, alert.unmailed + new, now)
        if not Alert.objects.swap(
            alert, subjects=subjects, details=details, raised_at=now, mail_again_at=mail_at
        ):
            return False
        words = story.headline, "; ".join(story.causes), story.advice
        # The kind is in the template, because error trackers group events by that.
        logger.error(f"Alert {alert.kind}: %s (%s). %s", *words, extra={"alert": alert.kind})
        signals.alert_raised.announce(
            Alert,
            kind=alert.kind,
            subjects=subjects if trouble.subject else new or names,
            names=new or names,
            message=str(story),
            reminder=not new,
        )
        return True

    def _mail_if_due(self, trouble: Trouble, alert: Alert, now: datetime, by: datetime) -> None:
        if not (alert.raised_at and alert.mail_again_at and alert.mail_again_at <= by):
            return
        story = _story(trouble, alert.unmailed, (alert.details or {})["names"])
        wait = max(now - alert.raised_at, _FIRST_MAIL_RETRY)  # So it doubles.
        if Alert.objects.swap(alert, mail_again_at=now + wait):
            self._mail(story, alert.kind, alert.raised_at)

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


def _story(trouble: Trouble, new: list[str], names: list[str]) -> Story:
    story = trouble.tell(new or names)
    return story if new else story._replace(headline=f"Reminder: {story.headline}")
