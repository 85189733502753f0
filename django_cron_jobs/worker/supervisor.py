"""The loop of `runjobs`. Start at `Supervisor.tick`."""

import gc
import math
import time
from collections.abc import Callable, Iterable, Sequence
from itertools import takewhile

from django.core.management import CommandError
from django.db import router

from .. import signals
from ..cron import zone_names
from ..db.transactions import autocommitting
from ..engine import upkeep, workers
from ..engine.schedules import deploy
from ..handlers import middleware
from ..models import Job, Worker
from ..models.worker import Stall
from ..util import background, clock, conf, logs
from . import banner, callback_threads
from .claimer import Claimer
from .completer import Completer, LiveOutputWriter
from .database import Database
from .lease import Lease, Stalls
from .maintainer import Maintainer
from .pinger import Pinger
from .pool.dispatcher import Dispatcher
from .pool.template import Template
from .throttle import Throttle
from .upkeep_runner import UpkeepRunner
from .wakeup import StopRequests, Waker, listening

logger = logs.get_logger("worker")

_BATCHING_PAUSE = 0.05  # While claimed jobs wait for slots, reports are gathered for this long.
_LAST_TRY_TO_RECORD = 4  # Seconds after the grace. With its default, that is within Kubernetes' 30.


class Supervisor:
    def __init__(
        self,
        *,
        concurrency: int,
        queues: Sequence[str],
        once: bool,
        template: Template,
        stop_requests: StopRequests,
        echo: Callable[[str], None],
    ) -> None:
        self.once, self.stop_requests, self.echo = once, stop_requests, callback_threads.Echo(echo)
        self.worker = workers.for_this_process(concurrency, queues)
        self.worker.runs_once = once
        self.template, self.waker = template, Waker()
        self.alias = router.db_for_write(Job)
        self.database = Database(self.alias)
        self.pool = Dispatcher(concurrency, template, self.echo, self.waker.wake)
        self.lease = Lease(self.worker, self.pool.run_exclusive_jobs_until)
        self.completer = Completer(self.worker.name)
        self.claimer = Claimer(self.lease, self.pool, self.completer)
        self.maintainer = Maintainer(self.lease, once=once)
        may_give_up = self.maintainer.may_give_up_on_handlers
        tasks = upkeep.tasks(self.worker, self.lease.renew_if_due, may_give_up)
        # Follow deploys before firing, or a schedule that has just left the code could fire again.
        self.upkeep = UpkeepRunner(tasks, self.maintainer.follow_deploys, once=once)
        self.live_output, self.stalls = LiveOutputWriter(self.pool), Stalls()
        self.pinger, self.throttle = Pinger(self.lease, self.pool), Throttle(self.lease, self.pool)
        self.found_no_work = self.is_refused_claims = False
        self.grace_ends_at = math.inf

    def run(self) -> None:
        with (
            clock.running_from(None),
            autocommitting(self.alias),
            self.stop_requests.calling(self.on_stop_request),  # Outlives the callback threads.
            callback_threads.running(lambda: self.grace_ends_at + _LAST_TRY_TO_RECORD),
            self.database,
            self.pool,
        ):
            middleware.methods("run")  # An error tracker's must be in place before we log.
            self.start()
            zone_names()  # Read from disk now, and not when the first schedule is due.
            gc.freeze()  # Otherwise each full collection pauses the loop to walk all of Django.
            gc.set_threshold(20_000)  # High enough that a batch is freed without a collection.
            with listening(self.alias, self.on_new_work):
                self.work()
            self.drain()
            self.leave()
        if self.pool.fatal_error:
            raise CommandError(self.pool.fatal_error)

    def start(self) -> None:
        """Join the fleet, as soon as the database answers."""
        while self.should_go_on() and not self.database.attempt(self.join):
            self.waker.sleep(self.database.end_round())

    def join(self) -> None:
        if deploy.has_unapplied_migrations(self.alias):
            raise CommandError(banner.migration_hint(self.alias))
        self.lease.renew_if_due()
        self.maintainer.follow_deploys()
        self.adjust_throttle()
        self.echo(banner.describe(self.worker, self.template.description))
        signals.worker_started.announce(Worker)

    def work(self) -> None:
        while self.should_go_on():
            pause = self.tick()
            if self.once and self.has_nothing_left():
                self.database.attempt(self.upkeep.extend_for_families)
                if self.has_nothing_left():
                    return
            if not (self.database.is_failing or background.is_behind()):
                next_due = 0 if self.maintainer.is_deploying else self.upkeep.seconds_to_next_due()
                pause = min(pause, next_due, self.claimer.seconds_to_next_try())
            self.waker.sleep(pause)

    def tick(self) -> float:
        """Do each step once, and return how long to sleep."""
        steps: list[Callable[[], None]] = [
            self.collect,
            *([] if self.once else [self.claimer.refill]),
            self.completer.record,
            self.claimer.audit,
            self.maintainer.review,
            lambda: self.upkeep.poll(assume_pending_jobs=self.claimer.reads_slowly),
            *self.upkeep.steps_before_claim,
            self.claim,
            self.adjust_throttle,
            *self.upkeep.steps_after_claim,
            self.live_output.write,
            self.pinger.ping,
            self.maintainer.prune,
        ]
        return self.run_steps(takewhile(lambda _: not self.stop_requests.count, steps))

    def collect(self) -> None:
        reports = self.pool.collect()
        self.claimer.begin_tick(reports)
        self.completer.reports += reports

    def claim(self) -> None:
        poll = self.upkeep.last_poll
        if poll.has_paused_queues:
            self.claimer.recall_paused()
        may_find_work = poll.has_pending_jobs or self.upkeep.has_made_work
        self.is_refused_claims = True  # This stays true if `fill` raises.
        self.claimer.expect(self.upkeep.just_fired)
        found_none = not may_find_work or self.claimer.fill(self.upkeep.due_by) == 0
        self.is_refused_claims = False
        self.found_no_work = found_none and not self.claimer.has_more_limited_jobs

    def adjust_throttle(self) -> None:
        self.throttle.adjust(self.maintainer.fleet_size)

    def drain(self) -> None:
        """Keep the lease until our jobs have ended and, if the grace allows, are recorded."""
        if self.pool.load:
            grace = conf.settings().shutdown_grace
            if self.pool.fatal_error:
                logger.error("%s Stopping once the running jobs have ended", self.pool.fatal_error)
            else:
                message = (
                    "Stopping: running jobs have %g s to finish. A second signal ends the wait"
                )
                logger.info(message, grace)
            self.lease.start_draining()
        while self.pool.load or (self.completer.held and time.monotonic() < self.grace_ends_at):
            self.pool.check()
            steps = self.collect, self.completer.record, self.claimer.audit, self.live_output.write
            pause = self.run_steps(steps)
            self.waker.sleep(pause if self.completer.held else 0)

    def leave(self) -> None:
        """Write the last reports and sign off. This raises only if a report cannot be written."""
        give_up_at = min(time.monotonic(), self.grace_ends_at) + _LAST_TRY_TO_RECORD
        give_up_at = max(give_up_at, time.monotonic() + 1)
        while self.lease.was_granted and time.monotonic() < give_up_at:
            self.collect()
            is_recorded = self.database.attempt(self.completer.record) and not self.completer.held
            if is_recorded and self.database.attempt(self.sign_off):
                break
            self.waker.sleep(self.database.end_round() or _BATCHING_PAUSE)
        self.maintainer.wait_for_mail(max(give_up_at - time.monotonic(), 0.25))
        self.pinger.wait(give_up_at - time.monotonic())
        if self.completer.held:
            raise self.database.fatal_error(self.completer.last_error)

    def sign_off(self) -> None:
        self.claimer.release_unknown_claims()
        self.lease.give_up()
        self.maintainer.raise_alerts(is_leaving=True)  # The last jobs may have called for one.

    def run_steps(self, steps: Iterable[Callable[[], None]]) -> float:
        """Run each step, even if the database fails another. Returns how long to sleep."""
        self.worker.stall = self.stalls.update(
            {
                Stall.RECORDING: self.completer.last_error is not None,
                Stall.CLAIMING: self.is_refused_claims,
                Stall.CHILDREN: self.pool.cannot_start_children,
                Stall.RECEIVERS: background.receivers.is_behind,
                Stall.CONSOLE: background.console.is_behind,
            }
        )
        is_reachable = True
        for step in steps:
            # Renew before every step, because several that wait for locks could outlast the lease.
            is_reachable = is_reachable and self.database.attempt(self.lease.renew_if_due)
            self.database.attempt(step)
        self.is_refused_claims &= is_reachable  # An outage is not a stall.
        return self.database.end_round() or self.idle_pause()

    def idle_pause(self) -> float:
        pause = min(
            conf.settings().poll_interval,
            self.lease.seconds_to_renewal,
            self.live_output.seconds_to_next,
            self.completer.seconds_to_retry(),
            self.throttle.seconds_to_next,
        )
        is_batching = (
            self.pool.load > self.pool.capacity
            or self.maintainer.is_pruning
            or background.is_behind()
        )
        return min(pause, _BATCHING_PAUSE) if is_batching else pause

    def should_go_on(self) -> bool:
        self.pool.check()
        patience = conf.settings().worker_timeout
        is_stuck = self.database.failing_for > patience or self.worker.stall == Stall.RECORDING
        if self.once and is_stuck and not self.pool.load:
            raise self.database.fatal_error(self.completer.last_error)
        return not (self.stop_requests.count or self.pool.fatal_error)

    def has_nothing_left(self) -> bool:
        is_busy = self.completer.held or self.maintainer.is_pruning or self.maintainer.suspects
        is_behind = self.upkeep.has_made_work or background.is_behind() or self.database.is_failing
        is_behind = is_behind or self.maintainer.is_deploying
        return self.found_no_work and not (is_busy or is_behind or self.pinger.has_yet_to_check)

    def on_new_work(self) -> None:
        if self.pool.load < self.pool.capacity:  # Otherwise the next report wakes us.
            self.claimer.was_notified = True
            self.waker.wake()

    def on_stop_request(self) -> None:
        """Runs in a signal handler, so the grace starts without waiting for the loop."""
        grace = conf.settings().shutdown_grace if self.stop_requests.count == 1 else 0
        self.grace_ends_at = time.monotonic() + grace
        self.pool.wind_down(self.grace_ends_at)
        self.waker.wake()
