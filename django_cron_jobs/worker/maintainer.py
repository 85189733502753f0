"""The upkeep that every worker does for the fleet. None of it needs a leader."""

import math
import time
from collections.abc import Iterator
from datetime import datetime

from django import db

from ..core import clock, conf, logs
from ..db.bulk import BATCH_SIZE
from ..maintenance import deploys, expiry, pruning, rescue
from ..models import JobSchedule, Worker
from ..monitoring import alerts
from .lease import Lease

logger = logs.get_logger("worker")

_LONGEST_PRUNE_INTERVAL = 3600
_PRUNING_PATIENCE = 10  # For --once, which may be started every minute.


class Maintainer:
    def __init__(self, lease: Lease, *, once: bool) -> None:
        self.suspects: list[str] = []  # Silent workers that it is too early to declare lost.
        self._lease, self._once = lease, once
        self._unknown_jobs = rescue.UnknownJobs(lease.worker)
        self._alerts = alerts.Alerts(lease.worker.name)
        self._reviewed_at: datetime | None = None
        self._credited_at: datetime | None = None
        self._fleet_as_reconciled: object = None
        self._was_locked_out = False
        self._pruning: Iterator[int] | None = None
        self._prune_at = self._expire_at = 0.0
        self._is_expiring = False

    @property
    def has_more_batches(self) -> bool:
        return self._pruning is not None or self._is_expiring

    def review(self) -> None:
        """Once for each heartbeat. Leases are judged as of then, when the database was working."""
        now, settings = self._lease.last_heartbeat, conf.settings()
        if now == self._reviewed_at:
            return
        # After an outage, or a fresh start, the others get a whole lease in which to report in.
        steady_for = self._lease.steady_for
        self.suspects = list(Worker.objects.silent(now).values_list("name", flat=True))
        if steady_for >= settings.worker_timeout:
            rescue.declare_lost(self.suspects, now)
            self.suspects = []
        rescue.rescue_orphans(now)
        if self._was_locked_out:  # Not before each firing, which would then wait for the lock.
            self._fleet_as_reconciled = None
        self.follow_deploys()
        patience = min(settings.worker_timeout, settings.unknown_job_grace)
        self._unknown_jobs.review(now, give_up=self._once or steady_for >= patience)
        self.raise_alerts()
        self._reviewed_at = now

    def raise_alerts(self, *, is_leaving: bool = False) -> None:
        self._alerts.review(clock.now(), is_leaving=is_leaving)

    def credit_successes(self) -> None:
        """After each heartbeat, one batch a tick. It keeps the search for late schedules short."""
        if (
            self._credited_at != self._lease.last_heartbeat
            and JobSchedule.objects.credit_successes() < BATCH_SIZE
        ):
            self._credited_at = self._lease.last_heartbeat

    def expire(self, has_pending_jobs: bool) -> None:
        """Once a poll, or less often if a large backlog makes the search slow."""
        self._is_expiring = False
        if has_pending_jobs and (began := time.monotonic()) >= self._expire_at:
            self._is_expiring = len(expiry.expire_batch(clock.now())) == BATCH_SIZE
            pause = max(conf.settings().poll_interval, 20 * (time.monotonic() - began))
            self._expire_at = began if self._is_expiring else began + pause

    def wait_for_mail(self, seconds: float) -> None:
        """Before leaving. A mail that takes longer is sent again by a later worker."""
        self._alerts.wait_for_mail(seconds)

    def follow_deploys(self) -> None:
        """Reconcile the schedules with code if any worker has come or gone since the last time."""
        started_at = self._lease.worker.started_at
        workers = list(Worker.objects.values_list("id", "state", "expires_at"))
        # A worker that has fallen silent since we started counts until it is declared lost.
        fleet = {
            pk
            for pk, state, expires_at in workers
            if state == Worker.State.RUNNING and expires_at > started_at
        }
        newest = max((pk for pk, _, _ in workers), default=None)
        if (fleet, newest) != self._fleet_as_reconciled:
            running = Worker.objects.filter(state=Worker.State.RUNNING, expires_at__gt=started_at)
            self._was_locked_out = not deploys.reconcile(running, self._lease.renew_if_due)
            self._fleet_as_reconciled = fleet, newest

    def prune(self) -> None:
        """One batch a tick, so that a backlog delays nothing else."""
        if self._pruning is None and time.monotonic() >= self._prune_at:
            self._pruning = pruning.prune(patience=_PRUNING_PATIENCE if self._once else math.inf)
        if self._pruning is None:
            return
        batches, self._pruning = self._pruning, None  # After an error, begin again.
        try:
            if next(batches, None) is not None:
                self._pruning = batches
                return
        except db.Error:
            raise
        except Exception:  # Deleting calls the project's receivers.
            logger.exception("Old jobs could not be pruned. That is tried again later")
        settings = conf.settings()
        interval = max(settings.keep_finished / 10, settings.heartbeat_interval)
        self._prune_at = time.monotonic() + min(interval, _LONGEST_PRUNE_INTERVAL)
