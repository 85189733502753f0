"""The process in which handlers run, one job at a time."""

import faulthandler
import gc
import os
import resource
import signal
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import django
from django import db
from django.db.backends.base.base import BaseDatabaseWrapper

from ...core import clock, conf, logs
from ...handlers import execution
from . import lifeline

logger = logs.get_logger("worker")

# Asks a child to write down where it is, and then to die.
LAST_WORDS = signal.SIGUSR2
STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)


class Inheritance(NamedTuple):
    """What a child is given at birth. The numbers are file descriptors."""

    argv: list[str]
    database_names: dict[str, str]
    lifeline: int
    stack_file: int
    console: int


def main(pipe: Connection) -> None:
    try:
        inherited: Inheritance = pipe.recv()
        _prepare_process(pipe, inherited)
        _start_django(inherited)
        _serve(pipe, inherited)
    except BaseException:
        traceback.print_exc()
        os._exit(1)  # An orderly exit would wait for whatever threads a handler has left.


def _serve(pipe: Connection, inherited: Inheritance) -> None:
    settings, memory_at_start = conf.settings(), _peak_memory_mb()
    with logs.job_console():
        pipe.send(None)  # Ready.
        for jobs_done in range(1, settings.recycle_after_jobs + 1):
            if (assignment := pipe.recv()) is None:
                return
            claim, clock.offset = assignment
            report, error = execution.execute(claim)
            _reset_connections()
            if error:
                with _writing_to(inherited.console):  # The report already has the traceback.
                    execution.log_exception(claim, error)
            grown = _peak_memory_mb() - memory_at_start > settings.recycle_after_mb
            retiring = grown or jobs_done == settings.recycle_after_jobs
            pipe.send((report.ending(), retiring))
            if retiring:
                return


def _prepare_process(pipe: Connection, inherited: Inheritance) -> None:
    lifeline.watch(inherited.lifeline)
    for descriptor in pipe.fileno(), inherited.lifeline, inherited.stack_file, inherited.console:
        os.set_inheritable(descriptor, False)
    for stream in sys.stdout, sys.stderr:
        stream.reconfigure(encoding="utf-8", errors="backslashreplace")  # type: ignore[union-attr]

    # systemd signals every process of a service, but when a job ends is for the supervisor to
    # say. Not SIG_IGN, which the handler's subprocesses would inherit.
    for signum in STOP_SIGNALS:
        signal.signal(signum, lambda *_: None)
    os.register_at_fork(after_in_child=lambda: _become_ordinary(pipe))

    # faulthandler works even while a C call holds the GIL. It then chains to the Python handler.
    signal.signal(LAST_WORDS, lambda *_: _die_explaining(inherited.stack_file))
    faulthandler.register(LAST_WORDS, inherited.stack_file, chain=True)
    faulthandler.enable(inherited.stack_file)


def _become_ordinary(pipe: Connection) -> None:
    """In a process that a handler has forked, for instance for a pool."""
    pipe.close()
    for signum in STOP_SIGNALS:
        signal.signal(signum, signal.SIG_DFL)


def _die_explaining(stack_file: int) -> None:
    for awaitable in execution.awaited:
        frames = traceback.StackSummary.extract(_awaiting_frames(awaitable)).format()
        os.write(stack_file, f"\nAwaiting (most recent call last):\n{''.join(frames)}".encode())
    lifeline.kill_own_group()


def _awaiting_frames(awaitable: Any) -> Iterator[tuple[Any, int]]:
    while frame := getattr(awaitable, "cr_frame", None):
        yield frame, frame.f_lineno
        awaitable = awaitable.cr_await


def _start_django(inherited: Inheritance) -> None:
    sys.argv = inherited.argv
    for alias, name in inherited.database_names.items():
        # A test runner renames databases in memory only, and its jobs must not reach the real ones.
        # The health checks replace a kept or pooled connection that has died between two jobs.
        db.connections.settings[alias].update(NAME=name, CONN_HEALTH_CHECKS=True)
    django.setup()
    gc.freeze()  # Or each full collection pauses a job to walk all of Django.
    _reset_connections()


def _reset_connections() -> None:
    """Do what Django does between requests, and end any transaction that was left open."""
    for connection in db.connections.all(initialized_only=True):
        if connection.in_atomic_block or _has_left_autocommit(connection):
            logger.warning(
                "The job left a transaction open on %s; it is rolled back", connection.alias
            )
            connection.close()
            del db.connections[connection.alias]  # It would remember being inside atomic().
        elif connection.connection:
            try:
                connection.rollback()  # Django knows nothing of a BEGIN sent through a cursor.
                connection.close_if_unusable_or_obsolete()
            except db.Error:
                connection.close()
    db.reset_queries()


def _has_left_autocommit(connection: BaseDatabaseWrapper) -> bool:
    is_open = connection.connection is not None
    return is_open and connection.autocommit != connection.settings_dict["AUTOCOMMIT"]


@contextmanager
def _writing_to(console: int) -> Iterator[None]:
    captured = os.dup(1)
    try:
        for descriptor in 1, 2:
            os.dup2(console, descriptor)
        yield
    finally:
        for descriptor in 1, 2:
            os.dup2(captured, descriptor)
        os.close(captured)


def _peak_memory_mb() -> float:
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 2**20
