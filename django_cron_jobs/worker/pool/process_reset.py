"""Restoring a child's process state between jobs, so that one job cannot affect the next."""

import _signal  # type: ignore[import-not-found]
import asyncio
import decimal
import locale
import logging
import os
import signal
import socket
import sys
import time
from collections.abc import Callable
from contextlib import nullcontext
from contextvars import copy_context
from typing import TypeVar

from . import thread_locals
from .channel import Channel
from .connections import Connections

T = TypeVar("T")

_SIGNALS = [int(each) for each in signal.valid_signals()]


def _umask() -> int:
    os.umask(mask := os.umask(0o077))
    return mask


# State that is compared but never restored, because a module that the job imported may rely on the
# change. The first two use private APIs, as the public ones are ten times slower on every job.
_UNRESTORABLE: dict[str, Callable[[], object]] = {
    "the environment": lambda: os.environ._data.copy(),  # type: ignore[attr-defined]
    "a signal handler": lambda: list(map(_signal.getsignal, _SIGNALS)),
    "the working directory": os.getcwd,
    "the umask": _umask,
    "sys.argv": lambda: list(sys.argv),
    "the locale": lambda: locale.setlocale(locale.LC_ALL),
    "the default socket timeout": socket.getdefaulttimeout,
    "the root logger": lambda: (
        *logging.root.handlers,
        logging.root.level,
        logging.root.manager.disable,
    ),
    # dictConfig() empties this list, and disables every logger that it does not name.
    "the logging configuration": lambda: logging._handlerList[:1],  # type: ignore[attr-defined]
    "the standard library, as gevent does": lambda: (socket.socket, time.sleep, os.fork),
    "the running event loop, as Playwright does": asyncio._get_running_loop,
    "the standard streams": lambda: [
        os.fstat(each.fileno())[1:3] for each in (sys.__stdout__, sys.__stderr__) if each
    ],
}


class ProcessReset:
    def __init__(self, channel: Channel) -> None:
        self.connections = Connections(channel)
        self._context = copy_context()
        self._streams = sys.stdin, sys.stdout, sys.stderr
        self._thread_locals = thread_locals.Snapshot()
        self._searched_after = set[tuple[str, int]]()
        self._unrestorable = {what: read() for what, read in _UNRESTORABLE.items()}

    def run(self, job: Callable[[], T]) -> T:
        """Call `job` in a fresh context, so that its language and time zone do not outlast it."""
        return self._context.copy().run(_with_own_scopes, job)

    def find_new_thread_locals(self, handler: str) -> None:
        """The search is slow, so it follows only an import, or a handler's first run here."""
        if (occasion := (handler, len(sys.modules))) not in self._searched_after:
            self._searched_after.add(occasion)
            thread_locals.discover()

    def restore(self) -> str:
        """Restore the process. Returns the name of any state that cannot be restored."""
        signal.setitimer(signal.ITIMER_REAL, 0)
        sys.stdin, sys.stdout, sys.stderr = self._streams
        what = "a database connection"
        try:
            self.connections.restore()
            what = thread_locals.LATE
            if not self._thread_locals.restore():
                return what
            for what, read in _UNRESTORABLE.items():
                if read() != self._unrestorable[what]:
                    return what
        except Exception:  # The job may have deleted the working directory, or closed a stream.
            return what
        return ""


def _with_own_scopes(job: Callable[[], T]) -> T:
    """Give the job its own Sentry scope and decimal context, which a copied context would share."""
    sentry_scope = getattr(sys.modules.get("sentry_sdk"), "isolation_scope", nullcontext)
    with sentry_scope(), decimal.localcontext():
        return job()
