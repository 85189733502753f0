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
from .channel import Channel, Ended, Ready
from .event_loop import EventLoop
from .process_reset import ProcessReset
from .progress_relay import ProgressRelay
from .streams import Streams, to_console

# Has a child write down where it is, and raise JobStopped with the reason that it was sent.
STOP_JOB = signal.SIGUSR2
STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)
_forking = threading.local()


class Descriptors(NamedTuple):
    channel: int
    reasons: int  # For a stop. Apart from the channel, because a signal handler reads it.
    stacks: int
    output: int
    console: int
    lifeline_read: int
    lifeline_write: int  # Only to be tied. The child must not keep it.


def main(ends: Descriptors, load: Callable[[], None]) -> NoReturn:
    try:
        child = Child(ends)
        load()
        child.serve()
    except BaseException:
        with suppress(Exception):
            traceback.print_exc()
        os._exit(1)  # An orderly exit would wait for whatever threads a handler has left.
    # A normal exit, with atexit. sys.exit() would also unwind the program that started the worker.
    ctypes.pythonapi.Py_Exit(0)
    raise AssertionError("Py_Exit does not return")


def ignore_stop_signals() -> None:
    """systemd signals every process of a service, but only the supervisor may end a job."""
    for signum in STOP_SIGNALS:
        signal.signal(signum, lambda *_: None)  # Not SIG_IGN, which subprocesses would inherit.


def warm_up() -> None:
    # Cache clients live in a context variable. Made before the jobs, they are shared by them.
    with suppress(Exception):
        caches.all()


class Child:
    def __init__(self, ends: Descriptors) -> None:
        self._ends, self._channel = ends, Channel(ends.channel)
        self._relay = ProgressRelay(self._channel)
        self._loop, self._until_exit = EventLoop(), ExitStack()
        self._job: JobContext | None = None
        self._stop_reason = ""  # Kept here too, since a stop can come before its job is read.
        lifeline.watch(ends.lifeline_read)
        for descriptor in ends.channel, ends.reasons, ends.stacks, ends.console, ends.lifeline_read:
            os.set_inheritable(descriptor, False)
        self._streams = Streams(ends.output, ends.console)
        ignore_stop_signals()

    def serve(self) -> None:
        os.register_at_fork(
            before=_hold_stop_signals,
            after_in_parent=_release_stop_signals,
            after_in_child=self._become_ordinary,
        )
        signal.signal(STOP_JOB, self._on_stop)
        faulthandler.register(STOP_JOB, self._ends.stacks, chain=True)
        faulthandler.enable(self._ends.stacks)
        self._streams.note_first_threads()
        warm_up()
        gc.freeze()  # Or each full collection pauses a job to walk all of Django.
        atexit.register(_flush_open_files)
        self._until_exit.enter_context(logs.job_console())  # What runs at exit may log too.
        with suppress(EOFError):
            self._serve(ProcessReset())

    def _serve(self, reset: ProcessReset) -> None:
        settings, memory_at_start = conf.settings(), _peak_memory_mb()
        self._send(Ready())
        for jobs_done in range(1, settings.recycle_after_jobs + 1):
            while not (assignments := self._channel.read()):
                pass
            [(claim, clock.offset)] = assignments
            job = self._job = JobContext(claim, self._loop.run)
            if self._stop_reason:
                job.stop_reason = self._stop_reason
            self._streams.begin(job)
            with self._relay.relaying(job):
                report = reset.run(partial(_execute, job))
            if not job.was_stopped:
                self._channel.add(Ended(report.ending()))
            is_last = claim.options.fresh_process or self._stop_reason
            if is_last or self._loop.was_used or reset.may_be_slow_to_restore:
                self._channel.flush()  # Now nothing that follows can make the job run again.
            changed = "" if self._loop.cancel_leftovers() else "the event loop"
            changed = reset.restore() or changed
            if is_last:
                return
            has_grown = _peak_memory_mb() - memory_at_start > settings.recycle_after_mb
            is_spent = bool(changed) or has_grown or jobs_done == settings.recycle_after_jobs
            self._send(Ready(is_spent, changed))

    def _send(self, message: Ready) -> None:
        self._channel.add(message)
        self._channel.flush()

    def _on_stop(self, signum: int, frame: FrameType | None) -> None:
        with suppress(BlockingIOError):  # Somebody else has sent this signal.
            self._stop_reason = os.read(self._ends.reasons, 100).decode()
        if not ((job := self._job) and self._stop_reason):
            return
        job.stop_reason = self._stop_reason
        if job.was_stopped or not job.is_in_handler:
            return
        job.was_stopped = True
        if awaitable := self._loop.awaitable:
            with suppress(BlockingIOError):
                os.write(self._ends.stacks, stacks.of_awaitable(awaitable))
        # An async handler is cancelled. What it has passed to `sync_to_async` runs in this thread.
        callers = {each.f_code.co_name for each, _ in traceback.walk_stack(frame)}
        if not self._loop.cancel_handler() or "thread_handler" in callers:
            for connection in connections.all(initialized_only=True):
                dialect_of(connection).abandon_statement()
            raise JobStopped(job.stop_reason)

    def _become_ordinary(self) -> None:
        """In a process that a handler has forked, for instance for a pool."""
        if self._channel.descriptor != -1:
            os.close(self._channel.descriptor)
            self._channel.descriptor = -1
        for signum in STOP_SIGNALS:
            signal.signal(signum, signal.SIG_DFL)
        _release_stop_signals()


def _hold_stop_signals() -> None:
    """Or a fork that is terminated at once would still ignore that, and be waited for for ever."""
    _forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)


def _release_stop_signals() -> None:
    signal.pthread_sigmask(signal.SIG_SETMASK, _forking.mask)


def _execute(job: JobContext) -> Report:
    report, error = execution.execute(job)
    if error and not job.was_stopped:
        with to_console(), suppress(Exception):  # The report already has the traceback.
            execution.log_exception(job.claim, error)
    return report


def _flush_open_files() -> None:
    """An exit frees nothing that frozen objects hold. Thawing them would take far longer."""
    for each in gc.get_objects():
        if type(each) in (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom):
            with suppress(AttributeError, OSError, ValueError):
                # Not a socket or a compressor, which another thread may be in the middle of.
                if isinstance(getattr(each, "buffer", each).raw, io.FileIO) and each.writable():
                    each.flush()


def _peak_memory_mb() -> float:
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 2**20
