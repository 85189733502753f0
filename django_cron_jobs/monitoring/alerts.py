"""Telling people about trouble: once for the whole fleet, however much of it there is."""

import threading
import time
from datetime import datetime, timedelta

from django import db
from django.core.mail import mail_admins

from .. import signals
from ..core import conf, logs
from ..models import Alert
from .troubles import TROUBLES, Story, Trouble, dead_letter_names

logger = logs.get_logger("alerts")

_FIRST_MAIL_RETRY = timedelta(minutes=5)


class Alerts:
    """One worker's part. Each looks, and the one that wins the alert's swap speaks for all."""

    def __init__(self, worker_name: str) -> None:
        self._worker_name = worker_name
        self._deliveries: list[threading.Thread] = []

    def review(self, now: datetime, *, is_leaving: bool = False) -> None:
        """A worker that is leaving lets no mail gather, since it may be the last."""
        # Read before the troubles are, so that a swap never replaces newer findings with older.
        alerts = {alert.kind: alert for alert in Alert.objects.all()}
        for trouble in TROUBLES:
            alert = alerts.get(trouble.kind) or Alert(kind=trouble.kind)
            if self._update(trouble, alert, now):
                self._mail_if_due(trouble, alert, now, now + _gathering() * is_leaving)

    def wait_for_mail(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        for delivery in self._deliveries:
            delivery.join(max(0, deadline - time.monotonic()))
            if delivery.is_alive():
                logger.warning("The mail server is slow, so an alert's mail is left for later")

    def _update(self, trouble: Trouble, alert: Alert, now: datetime) -> bool:
        """Returns whether the alert stands, and no other worker has changed it meanwhile."""
        names, told = trouble.find(), set(_told_already(trouble, alert))
        new = [name for name in names if name not in told]
        age = (now - (alert.raised_at or now)).total_seconds()
        if new or (names and age >= conf.settings().alert_reminder_interval):
            return self._raise(trouble, alert, names, new, now)
        return self._note_what_cleared(trouble, alert, names) and bool(names)

    def _note_what_cleared(self, trouble: Trouble, alert: Alert, names: list[str]) -> bool:
        subjects = trouble.subjects_for(names)
        details = alert.details_of(names, alert.unmailed, alert.raised_at)
        if (subjects, details) == (alert.subjects, alert.details):
            return True
        # What was gathering for a mail may have cleared before its turn.
        is_moot = alert.unmailed and not (details and details["unmailed"])
        mail_at = None if is_moot else alert.mail_again_at
        if not Alert.objects.swap(alert, subjects=subjects, details=details, mail_again_at=mail_at):
            return False
        if not names:
            logger.info("The alert %s has cleared", alert.kind, extra={"alert": alert.kind})
        return True

    def _raise(
        self, trouble: Trouble, alert: Alert, names: list[str], new: list[str], now: datetime
    ) -> bool:
        story = _story(trouble, new, names)  # First, so that no query can fail after the swap.
        follows_closely = alert.subjects and now - (alert.raised_at or now) < _gathering()
        mail_at = now + _gathering() if new and (trouble.is_gradual or follows_closely) else now
        if alert.subjects and alert.mail_again_at:
            mail_at = min(mail_at, alert.mail_again_at)
        if not Alert.objects.swap(
            alert,
            subjects=trouble.subjects_for(names),
            details=alert.details_of(names, alert.unmailed + new, now),
            raised_at=now,
            mail_again_at=mail_at,
        ):
            return False
        words = story.headline, "; ".join(story.causes), story.advice
        # The kind is in the template, because error trackers group events by that.
        logger.error(f"Alert {alert.kind}: %s (%s). %s", *words, extra={"alert": alert.kind})
        signals.alert_raised.announce(
            Alert,
            kind=alert.kind,
            subjects=trouble.subjects_for(new or names),
            names=new or names,
            message=str(story),
            reminder=not new,
        )
        return True

    def _mail_if_due(self, trouble: Trouble, alert: Alert, now: datetime, by: datetime) -> None:
        if not (alert.raised_at and alert.mail_again_at and alert.mail_again_at <= by):
            return
        story = _story(trouble, alert.unmailed, alert.names or [])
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


def _gathering() -> timedelta:
    return timedelta(seconds=conf.settings().worker_timeout)


def _told_already(trouble: Trouble, alert: Alert) -> list[str]:
    if not trouble.subject:
        return list(alert.subjects)
    return dead_letter_names(alert.raised_at) if alert.names is None else alert.names


def _story(trouble: Trouble, new: list[str], names: list[str]) -> Story:
    story = trouble.tell(new or names)
    return story if new else story._replace(headline=f"Reminder: {story.headline}")
