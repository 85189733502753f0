"""The process in which handlers run, one job at a time."""

import atexit
import ctypes
import faulthandler
import gc
import io
import os
import resource
import signal
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from types import FrameType
from typing import NamedTuple, NoReturn

from django.core.cache import caches
from django.db import connections

from ...db.dialects import dialect_of
from ...exceptions import JobStopped
from ...handlers import execution
from ...handlers.attempts import Report
from ...handlers.context import JobContext
from ...util import clock, conf, logs
from . import lifeline, stacks
from .channel import Channel, Ended, ProgressRelay, Ready
from .event_loop import EventLoop
from .process_reset import ProcessReset
from .streams import Streams, to_console

# On this signal a child dumps its stacks, and raises JobStopped in the running handler.
STOP_JOB = signal.SIGUSR2
STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)
_forking = threading.local()


class Descriptors(NamedTuple):
    channel: int
    reasons: int  # Carries a stop's reason. A signal handler cannot safely read the channel.
    stacks: int
    output: int
    console: int
    lifeline_read: int
    # Passed for `lifeline.tie`. If the child kept it, the pipe would never close.
    lifeline_write: int


def main(fds: Descriptors, load: Callable[[], None]) -> NoReturn:
    try:
        child = Child(fds)
        load()
        child.serve()
    except BaseException:
        with suppress(Exception):
            traceback.print_exc()
        os._exit(1)  # A normal exit would wait for any threads that a handler left running.
    # Py_Exit runs atexit hooks. sys.exit() would also unwind the caller that started the worker.
    ctypes.pythonapi.Py_Exit(0)
    raise AssertionError("Py_Exit does not return")


def ignore_stop_signals() -> None:
    """Ignore SIGTERM and SIGINT, which systemd sends to every process, so jobs can finish."""
    for signum in STOP_SIGNALS:
        signal.signal(signum, lambda *_: None)  # Subprocesses would inherit SIG_IGN.


def warm_up() -> None:
    # Cache clients live in a context variable. Create them now, or every job would make its own.
    with suppress(Exception):
        caches.all()


class Child:
    def __init__(self, fds: Descriptors) -> None:
        self._fds, self._channel = fds, Channel(fds.channel)
        self._relay = ProgressRelay(self._channel)
        self._loop, self._until_exit = EventLoop(), ExitStack()
        self._job: JobContext | None = None
        self._stop_reason = ""  # A stop can arrive before the child has read its job.
        lifeline.watch(fds.lifeline_read)
        for descriptor in fds.channel, fds.reasons, fds.stacks, fds.console, fds.lifeline_read:
            os.set_inheritable(descriptor, False)
        self._streams = Streams(fds.output, fds.console)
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
        self._streams.note_startup_threads()
        warm_up()
        gc.freeze()  # Keep Django's objects out of garbage collections, which would pause jobs.
        atexit.register(_flush_open_files)
        self._until_exit.enter_context(logs.job_console())  # Exit hooks may log too.
        with suppress(EOFError):
            self._serve(ProcessReset())

    def _serve(self, reset: ProcessReset) -> None:
        settings, memory_at_start = conf.settings(), _peak_memory_mb()
        self._channel.send(Ready())
        for jobs_done in range(1, settings.recycle_after_jobs + 1):
            while not (assignments := self._channel.read()):
                pass
            [(claim, clock.offset)] = assignments
            job = self._job = JobContext(claim, execution.secrets_in(claim), self._loop.run)
            if job.secrets:
                # Wait for an answer, or the supervisor could echo output before it can mask it.
                self._channel.send(job.secrets)
                while not self._channel.read():
                    pass
            if self._stop_reason:
                job.stop_reason = self._stop_reason
            self._streams.begin(job)
            with self._relay.relaying(job):
                report = reset.run(partial(_execute, job))
            if not job.was_stopped:
                self._channel.add(Ended(report.ending()))
            is_last = claim.options.fresh_process or self._stop_reason
            if is_last or self._loop.was_used or reset.may_be_slow_to_restore:
                # Send the report first, so that a hang in clean-up cannot make the job run again.
                self._channel.flush()
            changed = "" if self._loop.cancel_leftovers() else "the event loop"
            changed = reset.restore() or changed
            if is_last:
                return
            has_grown = _peak_memory_mb() - memory_at_start > settings.recycle_after_mb
            needs_replacing = bool(changed) or has_grown or jobs_done == settings.recycle_after_jobs
            self._channel.send(Ready(needs_replacing, changed))

    def _on_stop(self, signum: int, frame: FrameType | None) -> None:
        with suppress(BlockingIOError):  # No reason was sent, so the signal is not the worker's.
            self._stop_reason = os.read(self._fds.reasons, 100).decode()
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


def _execute(job: JobContext) -> Report:
    report, error = execution.execute(job)
    if error and not job.was_stopped:
        to_console.set(True)  # The job's context is discarded next, so this needs no reset.
        with suppress(Exception):  # A broken log handler must not lose the report.
            execution.log_exception(job, error)
    return report


def _flush_open_files() -> None:
    """Flush files left open, which an exit skips for the objects that `gc.freeze` has frozen."""
    for each in gc.get_objects():
        if type(each) in (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom):
            with suppress(AttributeError, OSError, ValueError):
                # Skip sockets and compressors, which another thread may be writing to.
                if isinstance(getattr(each, "buffer", each).raw, io.FileIO) and each.writable():
                    each.flush()


def _peak_memory_mb() -> float:
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 2**20
