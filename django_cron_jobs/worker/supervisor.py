"""The loop of `runjobs`."""

import gc
import math
import time
from collections.abc import Callable, Iterable, Sequence
from itertools import takewhile

from django.core.management import CommandError
from django.db import router

from .. import signals
from ..core import background, clock, conf, logs
from ..cron import zone_names
from ..db.transactions import autocommitting
from ..maintenance import deploys
from ..models import Job, Worker
from ..models.worker import Stall
from . import banner, couriers
from .claimer import Claimer
from .completer import Completer
from .database import Database
from .lease import Lease
from .maintainer import Maintainer
from .pinger import Pinger
from .pool.dispatcher import Dispatcher
from .pool.start_method import Launcher
from .publisher import Publisher
from .scheduler import Scheduler
from .stalls import Stalls
from .wakeup import Alarm, StopRequests, listening

logger = logs.get_logger("worker")

_BATCHING_PAUSE = 0.05  # While jobs wait here, reports gather for this long.
_LAST_TRY_TO_RECORD = 4  # Seconds after the grace, which by default is inside Kubernetes' 30.


class Supervisor:
    def __init__(
        self,
        *,
        concurrency: int,
        queues: Sequence[str],
        once: bool,
        launcher: Launcher,
        stop_requests: StopRequests,
        echo: Callable[[str], None],
    ) -> None:
        self.once, self.stop_requests, self.echo = once, stop_requests, couriers.Echo(echo)
        self.worker = Worker.for_this_process(concurrency, queues)
        self.launcher, self.alarm = launcher, Alarm()
        self.alias = router.db_for_write(Job)
        self.database = Database(self.alias)
        self.pool = Dispatcher(concurrency, launcher, self.echo, self.alarm.ring)
        self.lease = Lease(self.worker)
        self.completer = Completer(self.worker.name)
        self.claimer = Claimer(self.lease, self.pool, self.completer)
        self.maintainer = Maintainer(self.lease, once=once)
        # Deploys are followed before firing, or what has just left the code could fire again.
        self.scheduler = Scheduler(self.maintainer.follow_deploys, self.lease.renew_if_due)
        self.publisher, self.stalls = Publisher(self.pool), Stalls()
        self.pinger = Pinger(self.lease, self.pool)
        self.found_no_work = self.is_refused_claims = False
        self.grace_ends_at = math.inf

    def run(self) -> None:
        with (
            clock.running_from(None),
            autocommitting(self.alias),
            self.stop_requests.calling(self.on_stop_request),  # Also while the couriers finish.
            couriers.running(lambda: self.grace_ends_at + _LAST_TRY_TO_RECORD),
            self.database,
            self.pool,
        ):
            self.start()
            zone_names()  # Read from disk now, and not when the first schedule is due.
            gc.freeze()  # Or each full collection pauses the loop to walk all of Django.
            gc.set_threshold(20_000)  # A batch's objects are freed by then, with no collection.
            with listening(self.alias, self.on_new_work):
                self.work()
            self.drain()
            self.leave()
        if self.pool.trouble:
            raise CommandError(self.pool.trouble)

    def start(self) -> None:
        """Join the fleet, as soon as the database answers."""
        while self.should_go_on() and not self.database.attempt(self.join):
            self.alarm.sleep(self.database.end_round())

    def join(self) -> None:
        if deploys.has_unapplied_migrations(self.alias):
            raise CommandError(banner.migration_hint(self.alias))
        self.lease.renew_if_due()
        self.maintainer.follow_deploys()
        self.echo(banner.describe(self.worker, self.launcher.description))
        signals.worker_started.announce(Worker)

    def work(self) -> None:
        while self.should_go_on():
            pause = self.tick()
            if self.once and self.has_nothing_left():
                return
            if not (self.database.is_failing or background.is_behind()):
                next_due = self.scheduler.seconds_to_next_due()
                pause = min(pause, next_due, self.claimer.seconds_to_next_look())
            self.alarm.sleep(pause)

    def tick(self) -> float:
        steps = [
            self.collect,
            *([] if self.once else [self.claimer.refill]),
            self.completer.record,
            self.claimer.audit,
            self.maintainer.review,
            self.scheduler.poll,
            # Before claiming, so that this tick can run what it fires.
            self.scheduler.fire_once if self.once else self.scheduler.fire,
            self.scheduler.take_turns,
            self.scheduler.promote,
            self.claim,
            lambda: self.maintainer.expire(self.scheduler.last_poll.has_pending_jobs),
            self.publisher.publish,
            self.pinger.ping,
            self.maintainer.credit_successes,
            self.maintainer.prune,
        ]
        return self.do(takewhile(lambda _: not self.stop_requests.count, steps))

    def collect(self) -> None:
        reports = self.pool.collect()
        self.claimer.observe(reports)
        self.completer.reports += reports

    def claim(self) -> None:
        scheduler = self.scheduler
        if scheduler.last_poll.has_paused_queues:
            self.claimer.recall_paused()
        may_find_work = scheduler.last_poll.has_pending_jobs or scheduler.has_made_work
        self.is_refused_claims = True  # Unless the next line returns.
        found_none = not may_find_work or self.claimer.fill(scheduler.stopped_at) == 0
        self.is_refused_claims = False
        self.found_no_work = found_none and not (
            scheduler.has_made_work or self.claimer.is_unsettled
        )

    def drain(self) -> None:
        """Keep the lease until our jobs have ended and, if the grace allows, are on record."""
        if self.pool.load:
            grace = conf.settings().shutdown_grace
            if self.pool.trouble:
                logger.error("%s Stopping once the running jobs have ended", self.pool.trouble)
            else:
                message = (
                    "Stopping: running jobs have %g s to finish. A second signal ends the wait"
                )
                logger.info(message, grace)
            self.lease.start_draining()
        while self.pool.load or (self.completer.held and time.monotonic() < self.grace_ends_at):
            self.pool.check()
            steps = self.collect, self.completer.record, self.claimer.audit, self.publisher.publish
            pause = self.do(steps)
            self.alarm.sleep(pause if self.completer.held else 0)

    def leave(self) -> None:
        """Write the last reports and sign off. Only a report that is lost makes this fail."""
        give_up_at = min(time.monotonic(), self.grace_ends_at) + _LAST_TRY_TO_RECORD
        give_up_at = max(give_up_at, time.monotonic() + 1)
        while self.lease.was_granted and time.monotonic() < give_up_at:
            self.collect()
            is_recorded = self.database.attempt(self.completer.record) and not self.completer.held
            if is_recorded and self.database.attempt(self.sign_off):
                break
            self.alarm.sleep(self.database.end_round() or _BATCHING_PAUSE)
        self.maintainer.wait_for_mail(max(give_up_at - time.monotonic(), 0.25))
        self.pinger.wait(give_up_at - time.monotonic())
        if self.completer.held:
            raise self.database.give_up(self.completer.last_error)

    def sign_off(self) -> None:
        self.claimer.hand_back_strays()
        self.lease.give_up()
        self.maintainer.raise_alerts(is_leaving=True)  # The last jobs may have called for one.

    def do(self, steps: Iterable[Callable[[], None]]) -> float:
        """Try each step, whatever becomes of the others. Returns how long to sleep."""
        self.worker.stall = self.stalls.judge(
            {
                Stall.RECORDING: self.completer.last_error is not None,
                Stall.CLAIMING: self.is_refused_claims,
                Stall.CHILDREN: self.pool.cannot_start_children,
                Stall.RECEIVERS: background.receivers.is_behind,
                Stall.CONSOLE: background.console.is_behind,
            }
        )
        heart_beats = True
        for step in steps:
            # Before every step, because several that each wait for a lock could outlast a lease.
            heart_beats = heart_beats and self.database.attempt(self.lease.renew_if_due)
            self.database.attempt(step)
        self.is_refused_claims &= heart_beats  # Otherwise it is an outage, which shows by itself.
        return self.database.end_round() or self.idle_pause()

    def idle_pause(self) -> float:
        pause = min(
            conf.settings().poll_interval,
            self.lease.seconds_to_renewal,
            self.publisher.seconds_to_next,
            self.completer.seconds_to_retry(),
        )
        is_batching = (
            self.pool.load > self.pool.capacity
            or self.maintainer.has_more_batches
            or background.is_behind()
        )
        return min(pause, _BATCHING_PAUSE) if is_batching else pause

    def should_go_on(self) -> bool:
        self.pool.check()
        patience = conf.settings().worker_timeout
        is_stuck = self.database.failing_for > patience or self.worker.stall == Stall.RECORDING
        if self.once and is_stuck and not self.pool.load:
            raise self.database.give_up(self.completer.last_error)
        return not (self.stop_requests.count or self.pool.trouble)

    def has_nothing_left(self) -> bool:
        is_busy = (
            self.completer.held or self.maintainer.has_more_batches or self.maintainer.suspects
        )
        is_behind = self.scheduler.is_firing_once or self.database.is_failing
        return self.found_no_work and not (is_busy or is_behind or self.pinger.awaits_first_turn)

    def on_new_work(self) -> None:
        if self.pool.load < self.pool.capacity:  # Otherwise the next report wakes us.
            self.claimer.was_notified = True
            self.alarm.ring()

    def on_stop_request(self) -> None:
        """Runs in a signal handler, so the grace starts without waiting for the loop."""
        grace = conf.settings().shutdown_grace if self.stop_requests.count == 1 else 0
        self.grace_ends_at = time.monotonic() + grace
        self.pool.wind_down(self.grace_ends_at)
        self.alarm.ring()
