"""The process in which handlers run, one job at a time."""

import asyncio
import faulthandler
import gc
import multiprocessing
import os
import select
import signal
import sys
import threading
import time
import traceback
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from types import FrameType
from typing import Any, NamedTuple, NoReturn

from django.core.cache import caches
from django.db import connections

from ... import signals
from ...db.dialects import dialect_of
from ...exceptions import JobStopped
from ...handlers import execution, middleware
from ...handlers.attempts import Claim, Report
from ...handlers.context import JobContext, SavedWork
from ...handlers.usage import Usage
from ...util import clock, conf, logs
from . import exiting, lifeline, stacks, streams, subprocesses, thread_locals
from .channel import Channel, Ended, MoreSecrets, ProgressRelay, Ready, Stepped, Used
from .event_loop import EventLoop
from .leftovers import Leftovers
from .process_reset import ProcessReset

# On this signal a child dumps its stacks, and raises JobStopped in the running handler.
STOP_JOB = signal.SIGUSR2
# Written in place of a reason, and with no signal, it asks a job to stop at its next save.
STOPPING = b"!"
STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)
_forking = threading.local()


class Descriptors(NamedTuple):
    channel: int
    reasons: int  # Carries a stop's reason. A signal handler cannot safely read the channel.
    stacks: int
    output: int
    printed: int  # The other end of `output`, to see whether the supervisor has read it all.
    console: int
    lifeline_read: int
    # Passed for `lifeline.tie`. If the child kept it, the pipe would never close.
    lifeline_write: int


def main(fds: Descriptors, load: Callable[[], None]) -> NoReturn:
    try:
        child = Child(fds)
        load()
        child.serve()
        child.exit()
    except BaseException:
        with suppress(Exception):
            traceback.print_exc()
        os._exit(1)  # A normal exit would wait for any threads that a handler left running.


def ignore_stop_signals() -> None:
    """Ignore SIGTERM and SIGINT, which systemd sends to every process, so jobs can finish."""
    for signum in STOP_SIGNALS:
        signal.signal(signum, lambda *_: None)  # Subprocesses would inherit SIG_IGN.


def warm_up() -> None:
    """Do once what would otherwise count as a job's doing."""
    with suppress(Exception):
        caches.all()  # These clients live in a context variable, so each job would make its own.
    asyncio.new_event_loop().close()  # This makes the thread-local that asyncio.run() changes.
    if sys.platform == "linux":
        # From Python 3.14, a pool's processes would import the handler without setting Django up.
        # This is only the default, so a job can still call set_start_method().
        context: Any = multiprocessing.context
        context._default_context._default_context = multiprocessing.get_context("fork")
    thread_locals.discover()


class Child:
    def __init__(self, fds: Descriptors) -> None:
        self._fds, self._channel = fds, Channel(fds.channel)
        self._relay = ProgressRelay(self._channel)
        self._loop, self._until_exit = EventLoop(), ExitStack()
        self._job: JobContext | None = None
        self._last_assigned: Claim | None = None
        self._stop_reason = ""  # A stop can arrive before the child has read its job.
        self._awaits_subprocesses = False
        self._batch, self._start_by = deque[Claim](), 0.0
        self._unread = select.poll()
        for descriptor in fds.printed, fds.reasons:
            self._unread.register(descriptor, select.POLLIN)
        lifeline.watch(fds.lifeline_read)
        for descriptor in set(fds) - {fds.output, fds.lifeline_write}:
            os.set_inheritable(descriptor, False)
        streams.redirect(fds.output, fds.console)
        subprocesses.adopt_orphans()
        ignore_stop_signals()

    def serve(self) -> None:
        os.register_at_fork(
            before=_block_stop_signals,
            after_in_parent=_unblock_stop_signals,
            after_in_child=self._after_handler_forks,
        )
        signal.signal(STOP_JOB, self._on_stop)
        faulthandler.register(STOP_JOB, self._fds.stacks, chain=True)
        faulthandler.enable(self._fds.stacks)
        middleware.methods("run")
        signals.child_started.send_robust(None)
        warm_up()
        gc.freeze()  # Keep Django's objects out of garbage collections, which would pause jobs.
        self._until_exit.enter_context(logs.job_console())  # Exit hooks may log too.
        reset = ProcessReset(self._channel)
        self._leftovers = Leftovers()
        with suppress(EOFError):
            self._serve(reset)

    def exit(self) -> NoReturn:
        exiting.run_hooks()
        own = self._leftovers.subprocesses
        if self._awaits_subprocesses and subprocesses.are_running(besides=own):
            for descriptor in self._fds.channel, self._fds.lifeline_read:
                os.set_inheritable(descriptor, True)
            for signum in STOP_SIGNALS:
                signal.signal(signum, signal.SIG_IGN)
            subprocesses.wait_then_exit(besides=own)
        exiting.finalize()

    def _serve(self, reset: ProcessReset) -> None:
        settings, usage = conf.settings(), Usage()
        most_memory = usage.peak_memory + settings.recycle_after_mb * 2**20
        self._channel.send(Ready())
        for jobs_done in range(1, settings.recycle_after_jobs + 1):
            job = self._next_job()
            with self._relay.relaying(job):
                report = reset.run(partial(_execute, job))
            report.cpu_time, report.peak_memory = used = usage.read()
            self._channel.add(Used(*used) if job.was_stopped else Ended.of(report))
            is_last = job.claim.options.fresh_process or self._stop_reason
            if is_last or self._loop.was_used or reset.connections.were_used:
                # Send the report first, so that a hang in clean-up cannot make the job run again.
                self._channel.flush()
            if not is_last:
                reset.find_new_thread_locals(job.claim.name)
            changed = self._loop.restore()
            left = self._leftovers.find(has_failed=bool(report.failure))
            changed = reset.restore() or changed
            if left and not job.was_stopped:
                self._awaits_subprocesses = not report.failure
                self._channel.send(left)
            if is_last or left:
                return
            has_grown = usage.peak_memory > most_memory
            needs_replacing = bool(changed) or has_grown or jobs_done == settings.recycle_after_jobs
            changed = changed and f"changed {changed}"
            self._say_ready(Ready(needs_replacing, changed, reset.connections.are_open))

    def _say_ready(self, ready: Ready) -> None:
        """Announce the next job of the batch, or give the rest of the batch up."""
        # Unread output would be taken for the next job's. An unread reason asks us to stop.
        may_go_on = self._batch and not (ready.needs_replacing or self._unread.poll(0))
        if may_go_on and time.monotonic() < self._start_by:
            self._channel.send(ready._replace(goes_on=True))
            # Look again, because after that time the supervisor takes back what was not announced.
            if time.monotonic() < self._start_by:
                return
        self._batch.clear()
        self._channel.send(ready)

    def _next_job(self) -> JobContext:
        while not self._batch:
            for assigned in self._channel.read():
                self._batch += assigned.claims(self._last_assigned)
                self._last_assigned = self._batch[-1]._replace(payload_json="")
                self._start_by, clock.offset = assigned.start_by, assigned.clock_offset
        claim = self._batch.popleft()
        job = self._job = JobContext(claim, execution.secrets_in(claim), _journal, self._loop.run)
        job.is_worker_stopping = self._is_worker_stopping
        job.relay_step = lambda *step: self._channel.tell(Stepped(*step))
        job.on_secrets = lambda secrets: self._channel.tell(MoreSecrets(secrets))
        if job.secrets:
            # Wait for an answer, or the supervisor could echo output before it can mask it.
            self._channel.send(job.secrets)
            while not self._channel.read():
                pass
        if self._stop_reason:
            job.stop_reason = self._stop_reason
        return job

    def _is_worker_stopping(self) -> bool:
        reasons = select.poll()  # Reading is left to the signal handler.
        reasons.register(self._fds.reasons, select.POLLIN)
        return bool(reasons.poll(0))

    def _on_stop(self, signum: int, frame: FrameType | None) -> None:
        with suppress(BlockingIOError):  # No reason was sent, so the signal is not the worker's.
            self._stop_reason = os.read(self._fds.reasons, 100).strip(STOPPING).decode()
        if not ((job := self._job) and self._stop_reason):
            return
        job.stop_reason = self._stop_reason
        if job.was_stopped or not job.is_in_handler:
            return
        job.was_stopped = True
        if awaitable := self._loop.awaitable:
            with suppress(BlockingIOError):
                os.write(self._fds.stacks, stacks.of_awaitable(awaitable))
        # Cancel an async handler. Raise in a sync one, and in code called through `sync_to_async`
        # (asgiref's `thread_handler`), which runs in this thread and cannot be cancelled.
        callers = {each.f_code.co_name for each, _ in traceback.walk_stack(frame)}
        if not self._loop.cancel_handler() or "thread_handler" in callers:
            for connection in connections.all(initialized_only=True):
                dialect_of(connection).abandon_statement()
            raise JobStopped(job.stop_reason)

    def _after_handler_forks(self) -> None:
        """Give a process that a handler forked the default signal handlers, and no channel."""
        if self._channel.descriptor != -1:
            os.close(self._channel.descriptor)
            self._channel.descriptor = -1
        for signum in STOP_SIGNALS:
            signal.signal(signum, signal.SIG_DFL)
        _unblock_stop_signals()


def _block_stop_signals() -> None:
    """Block stop signals during a fork, so that the new process cannot miss an early SIGTERM."""
    _forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)


def _unblock_stop_signals() -> None:
    signal.pthread_sigmask(signal.SIG_SETMASK, _forking.mask)


def _journal(job: JobContext) -> SavedWork:
    from ...engine.jobs.journal import Journal  # A spawned child imports us before the models.

    return Journal(job)


def _execute(job: JobContext) -> Report:
    report, error = execution.execute(job)
    if error and not (job.was_stopped or job.interruption is error):
        streams.to_console.set(True)  # The job's context is discarded next, so this needs no reset.
        with suppress(Exception):  # A broken log handler must not lose the report.
            execution.log_exception(job, error)
    return report
