"""What every worker does for the whole fleet: rescues, deploys, alerts and pruning."""

import time
from collections.abc import Iterator
from datetime import datetime

from django import db

from ..engine import workers
from ..engine.jobs import prune, rescue
from ..engine.schedules import deploy
from ..models import Worker
from ..monitoring import alerts
from ..util import clock, conf, logs
from .lease import Lease

logger = logs.get_logger("worker")

_LONGEST_PRUNE_INTERVAL = 3600


class Maintainer:
    def __init__(self, lease: Lease, *, once: bool) -> None:
        self.suspects: list[str] = []  # Silent workers that it is too early to declare lost.
        self._lease, self._once = lease, once
        self._alerts = alerts.Alerts(lease.worker.name)
        self._reviewed_at: datetime | None = None
        self._fleet_as_reconciled: object = None
        self._reconciliation = deploy.Reconciliation([], {})
        self.fleet_size = 1
        self._pruning: Iterator[int] | None = None
        self._prune_at = 0.0

    @property
    def is_pruning(self) -> bool:
        return self._pruning is not None

    @property
    def is_deploying(self) -> bool:
        return bool(self._reconciliation.steps)

    def review(self) -> None:
        """Once for each heartbeat: rescue lost workers' jobs, follow deploys, and raise alerts."""
        # Judge other leases as of our own heartbeat, when the database is known to have worked.
        now = self._lease.last_heartbeat
        if now == self._reviewed_at:
            if self.is_deploying:
                self.follow_deploys()
            return
        self.suspects = list(Worker.objects.silent(now).values_list("name", flat=True))
        # After an outage or a fresh start, give the others a whole lease in which to report.
        if self._lease.steady_for >= conf.settings().worker_timeout:
            workers.declare_lost(self.suspects, now)
            self.suspects = []
        rescue.rescue_orphans(now)
        # Retry only here, so that firing does not wait for that lock.
        if self._reconciliation.was_locked_out and not self.is_deploying:
            self._fleet_as_reconciled = None
        self.follow_deploys()
        self.raise_alerts()
        self._reviewed_at = now

    def may_give_up_on_handlers(self) -> bool:
        """Not just after an outage, when the worker that has a handler may be about to return."""
        settings = conf.settings()
        long_enough = min(settings.worker_timeout, settings.unknown_job_grace)
        return self._once or self._lease.steady_for >= long_enough

    def raise_alerts(self, *, is_leaving: bool = False) -> None:
        self._alerts.review(clock.now(), is_leaving=is_leaving)

    def wait_for_mail(self, seconds: float) -> None:
        """Call it before leaving. If a mail takes longer, a later worker sends it again."""
        self._alerts.wait_for_mail(seconds)

    def follow_deploys(self) -> bool:
        """Reconcile the schedules with code if any worker has come or gone since the last time.

        It does one slice of that, and returns whether it has finished.
        """
        started_at = self._lease.worker.started_at
        rows = list(Worker.objects.values_list("id", "state", "expires_at"))
        # A worker that has fallen silent since we started counts until it is declared lost.
        fleet = {
            pk
            for pk, state, expires_at in rows
            if state == Worker.State.RUNNING and expires_at > started_at
        }
        newest = max((pk for pk, _, _ in rows), default=None)
        if (fleet, newest) != self._fleet_as_reconciled:
            running = Worker.objects.filter(state=Worker.State.RUNNING, expires_at__gt=started_at)
            self._reconciliation = deploy.plan(running, self._lease.worker)
            workers.note_disputes(self._lease.worker, self._reconciliation.disputed)
            self._fleet_as_reconciled, self.fleet_size = (fleet, newest), max(len(fleet), 1)
        self._reconciliation.go_on()
        return not self.is_deploying

    def prune(self) -> None:
        """Delete one batch in each tick, so that a backlog delays nothing else."""
        if self._pruning is None and time.monotonic() >= self._prune_at:
            self._pruning = prune.prune_briefly(self._lease.worker) if self._once else prune.prune()
        if self._pruning is None:
            return
        batches, self._pruning = self._pruning, None  # After an error, begin again.
        try:
            if next(batches, None) is not None:
                self._pruning = batches
                return
        except db.Error:
            raise
        except Exception:  # One of the project's delete receivers has raised.
            logger.exception("Old jobs could not be pruned. That is tried again later")
        settings = conf.settings()
        interval = max(settings.keep_finished / 10, settings.heartbeat_interval)
        self._prune_at = time.monotonic() + min(interval, _LONGEST_PRUNE_INTERVAL)
