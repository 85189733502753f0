"""Announcing problems by signal, log and mail, once for the whole fleet.

Every worker runs the checks. Each change to an alert's row is a compare-and-swap on its version,
and only the worker that wins it makes the announcement.
"""

import threading
import time
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from django import db
from django.core.mail import mail_admins

from .. import signals
from ..models import Alert
from ..util import background, clock, conf, logs
from ..util.text import clip, one_line
from .alert_rules import AlertRule
from .checks import CHECKS, Check
from .fleet import Fleet

logger = logs.get_logger("alerts")

_FIRST_RETRY = timedelta(minutes=5)


class AlertMessage(NamedTuple):
    headline: str
    causes: list[str]
    advice: str

    def __str__(self) -> str:
        causes = "\n".join(f"- {one_line(clip(cause, 500))}" for cause in self.causes)
        return f"{self.headline}.\n\n{causes}\n\n{self.advice}"


class Alerts:
    """Runs the checks for one worker, and keeps track of the mails that it is sending."""

    def __init__(self, worker_name: str) -> None:
        self._worker_name = worker_name
        self._deliveries: list[threading.Thread] = []
        self._next_slow_review = clock.EARLIEST

    def review(self, now: datetime, *, is_leaving: bool = False) -> None:
        """A worker that is leaving sends delayed mail at once, since it may be the last worker."""
        # Read the rows before running the checks, so that a swap cannot overwrite newer findings.
        alerts, fleet = {alert.kind: alert for alert in Alert.objects.all()}, Fleet()
        mail_due_by = now + _mail_delay() * is_leaving
        # A worker that has signed off sees an incomplete fleet, so it leaves the slow checks alone.
        if runs_slow_checks := now >= self._next_slow_review and not is_leaving:
            self._next_slow_review = now + _mail_delay()
        for check in CHECKS:
            if not (rule := check.alert):
                continue
            alert = alerts.get(check.kind) or Alert(str(check.kind))
            if rule.patience is None or runs_slow_checks:
                names = [] if (found := check.find(fleet)) is False else rule.names(found)
                lasting = _that_have_lasted(alert, names, rule.patience, now)
                if lasting is None or not _update(check, rule, alert, lasting, now):
                    continue
            if alert.names:
                _signal_again_if_due(check, rule, alert, now)
                self._mail_if_due(check, rule, alert, now, mail_due_by)

    def wait_for_mail(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        for delivery in self._deliveries:
            delivery.join(max(0, deadline - time.monotonic()))
            if delivery.is_alive():
                logger.warning("The mail server is slow, so an alert's mail is left for later")

    def _mail_if_due(
        self, check: Check, rule: AlertRule, alert: Alert, now: datetime, due_by: datetime
    ) -> None:
        if not (alert.raised_at and alert.mail_again_at and alert.mail_again_at <= due_by):
            return
        message = _message(check, rule, alert.unmailed, alert.names)
        if _swap(alert, mail_again_at=_next_retry(alert, now)):
            self.mail(message, alert.kind, alert.raised_at)

    def mail(self, message: AlertMessage, kind: str, raised_at: datetime) -> None:
        def deliver() -> None:
            try:
                body = f"{message}\n\nNoticed by worker {self._worker_name}.\n"
                mail_admins(message.headline, body)
                Alert.objects.filter(kind=kind, raised_at=raised_at).update(mail_again_at=None)
            except Exception as error:  # Mail backends share no base class for their errors.
                logger.warning("Mailing the alert %s failed, and is tried again: %s", kind, error)
            finally:
                db.connections.close_all()

        delivery = threading.Thread(target=deliver, name="cron-jobs-mail", daemon=True)
        delivery.start()
        self._deliveries = [*filter(threading.Thread.is_alive, self._deliveries), delivery]


def _that_have_lasted(
    alert: Alert, names: list[str], patience: int | None, now: datetime
) -> list[str] | None:
    """Note when each name was first found. Returns None if another worker has changed the alert."""
    if not patience:
        return names
    first_seen = {name: alert.first_seen.get(name, now.timestamp()) for name in names}
    if first_seen != alert.first_seen and not _swap(alert, first_seen=first_seen):
        return None
    cutoff = now.timestamp() - patience * conf.settings().worker_timeout
    return [name for name in names if first_seen[name] <= cutoff]


def _update(check: Check, rule: AlertRule, alert: Alert, names: list[str], now: datetime) -> bool:
    """Bring the alert in line with `names`. Returns False if another worker has changed it."""
    announced = set(alert.names)
    new = [name for name in names if name not in announced]
    awaiting_mail = set(alert.unmailed if alert.names and alert.mail_again_at else ())
    unmailed = [name for name in names if name in awaiting_mail or name not in announced]
    age = (now - (alert.raised_at or now)).total_seconds()
    if new or (names and age >= conf.settings().alert_reminder_interval):
        message = _message(check, rule, new, names)  # First, so that no query fails after the swap.
        mail_at = _when_to_mail(alert, now, may_wait=bool(new), is_gradual=rule.is_gradual)
        # If the last signal may not have arrived, this one covers its names too.
        told = names if alert.names and alert.signal_again_at else new or names
        signal_at = now + _FIRST_RETRY if signals.alert_raised.has_listeners(Alert) else None
        times = {"raised_at": now, "mail_again_at": mail_at, "signal_again_at": signal_at}
        if not _swap(alert, names=names, unmailed=unmailed, **times):
            return False
        _announce(alert, rule, message, told, is_reminder=not new)
    elif names != alert.names:
        # Drop a delayed mail if everything that it was about has cleared.
        again_at = None if awaiting_mail and not unmailed else alert.mail_again_at
        if not _swap(alert, names=names, unmailed=unmailed, mail_again_at=again_at):
            return False
        if not names:
            logger.info("The alert %s has cleared", alert.kind, extra={"alert": alert.kind})
    return True


def _when_to_mail(alert: Alert, now: datetime, *, may_wait: bool, is_gradual: bool) -> datetime:
    """A mail waits if more names are likely to follow, so that one mail covers them all."""
    follows_closely = alert.names and now - (alert.raised_at or now) < _mail_delay()
    mail_at = now + _mail_delay() if may_wait and (is_gradual or follows_closely) else now
    return min(mail_at, (alert.names and alert.mail_again_at) or mail_at)


def _mail_delay() -> timedelta:
    return timedelta(seconds=conf.settings().worker_timeout)


def _announce(
    alert: Alert, rule: AlertRule, message: AlertMessage, names: list[str], *, is_reminder: bool
) -> None:
    words = message.headline, "; ".join(message.causes), message.advice
    # The kind is part of the template, because error trackers group events by the template.
    logger.error(f"Alert {alert.kind}: %s (%s). %s", *words, extra={"alert": alert.kind})
    _signal(alert, rule, message, names, is_reminder=is_reminder)


def _signal_again_if_due(check: Check, rule: AlertRule, alert: Alert, now: datetime) -> None:
    if alert.signal_again_at and alert.signal_again_at <= now:
        message = _message(check, rule, alert.names, alert.names)
        if _swap(alert, signal_again_at=_next_retry(alert, now)):
            _signal(alert, rule, message, alert.names, is_reminder=False)


def _signal(
    alert: Alert, rule: AlertRule, message: AlertMessage, names: list[str], *, is_reminder: bool
) -> None:
    unchanged = Alert.objects.filter(kind=alert.kind, signal_again_at=alert.signal_again_at)
    subjects = [rule.subject] if rule.subject else names
    arguments = {"names": names, "subjects": subjects, "message": str(message)}

    def deliver() -> None:
        answers = signals.alert_raised.send_robust(
            Alert, kind=alert.kind, reminder=is_reminder, **arguments
        )
        if not any(isinstance(answer, Exception) for _, answer in answers):
            with suppress(db.Error):  # Then it is sent again, which is better than not at all.
                unchanged.update(signal_again_at=None)

    if alert.signal_again_at:
        background.receivers.call(deliver)


def _next_retry(alert: Alert, now: datetime) -> datetime:
    """The wait doubles with each retry."""
    return now + max(now - (alert.raised_at or now), _FIRST_RETRY)


def _message(check: Check, rule: AlertRule, new: list[str], names: list[str]) -> AlertMessage:
    """About the new names or, if there are none, a reminder of them all."""
    headline = ("" if new else "Reminder: ") + check.headline_for(rule.total(new or names))
    return AlertMessage(headline, rule.causes(new or names), str(check.advice))


def _swap(alert: Alert, **changes: Any) -> bool:
    """Change an alert, unless another worker has since it was read. Returns whether it did."""
    if alert._state.adding:
        Alert.objects.bulk_create([Alert(kind=alert.kind)], ignore_conflicts=True)
    changes["version"] = alert.version + 1
    if not Alert.objects.filter(kind=alert.kind, version=alert.version).update(**changes):
        return False
    vars(alert).update(changes)
    alert._state.adding = False
    return True
