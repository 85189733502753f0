"""A child's stdout and stderr, which lead to the running job's output."""

import io
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from ...handlers.context import JobContext, current

_to_console = ContextVar("django_cron_jobs.to_console", default=False)


class Streams:
    def __init__(self, output: int, console: int) -> None:
        self.console = console  # The worker's own, for what is no job's output.
        self._job: JobContext | None = None
        self._first_threads: set[threading.Thread] = set()
        self._strays: set[threading.Thread] = set()
        with open(os.devnull) as nothing:
            os.dup2(nothing.fileno(), 0)
        for descriptor, stream in (1, sys.__stdout__), (2, sys.__stderr__):
            os.dup2(output, descriptor)
            # In place, because log handlers hold these objects. Unbuffered: a kill loses nothing.
            raw = _Switch(descriptor, self)
            io.TextIOWrapper.__init__(stream, raw, "utf-8", "backslashreplace", write_through=True)  # type: ignore[arg-type]
        os.close(output)

    def note_first_threads(self) -> None:
        """Those that the project started as it loaded, such as a QueueListener, serve every job."""
        self._first_threads = set(threading.enumerate())

    def begin(self, job: JobContext) -> None:
        self._job, self._strays = job, set(threading.enumerate()) - self._first_threads
        if self._strays:
            # An executor's idle thread will next work for this job, if for any.
            frames = sys._current_frames().items()
            idle = {ident for ident, frame in frames if frame.f_code.co_name == "_worker"}
            self._strays = {thread for thread in self._strays if thread.ident not in idle}

    def is_for_the_console(self) -> bool:
        is_stray = self._strays and threading.current_thread() in self._strays
        return _to_console.get() or (bool(is_stray) and current.get() is not self._job)


@contextmanager
def to_console() -> Iterator[None]:
    token = _to_console.set(True)
    try:
        yield
    finally:
        _to_console.reset(token)


class _Switch(io.FileIO):
    """Sends what a thread left over from an earlier job writes to the console instead."""

    def __init__(self, descriptor: int, streams: Streams) -> None:
        super().__init__(descriptor, "w", closefd=False)
        self._streams = streams

    def write(self, data: Any) -> int:
        if self._streams.is_for_the_console():
            return os.write(self._streams.console, data)
        return super().write(data)
