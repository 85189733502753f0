"""Routing a child's stdout and stderr to the running job's output, or to the console."""

import io
import os
import sys
import threading
from contextvars import ContextVar
from typing import Any

from ...handlers.context import JobContext, current

to_console = ContextVar("django_cron_jobs.to_console", default=False)


class Streams:
    def __init__(self, output: int, console: int) -> None:
        self.console = console  # The worker's stderr, for text that belongs to no job.
        self._job: JobContext | None = None
        self._startup_threads: set[threading.Thread] = set()
        self._leftover_threads: set[threading.Thread] = set()
        with open(os.devnull) as nothing:
            os.dup2(nothing.fileno(), 0)
        for descriptor, stream in (1, sys.__stdout__), (2, sys.__stderr__):
            os.dup2(output, descriptor)
            # Reinitialize in place, because log handlers hold these objects. Without a buffer, a
            # kill loses no output.
            raw = _RoutedOutput(descriptor, self)
            io.TextIOWrapper.__init__(stream, raw, "utf-8", "backslashreplace", write_through=True)  # type: ignore[arg-type]
        os.close(output)

    def note_startup_threads(self) -> None:
        """Record the threads that serve every job, such as a QueueListener started in settings."""
        self._startup_threads = set(threading.enumerate())

    def begin(self, job: JobContext) -> None:
        self._job, self._leftover_threads = job, set(threading.enumerate()) - self._startup_threads
        if self._leftover_threads:
            # An idle executor thread is no leftover: any work that it gets next is this job's.
            frames = sys._current_frames().items()
            idle = {ident for ident, frame in frames if frame.f_code.co_name == "_worker"}
            self._leftover_threads = {
                thread for thread in self._leftover_threads if thread.ident not in idle
            }

    def is_for_the_console(self) -> bool:
        is_leftover = (
            self._leftover_threads and threading.current_thread() in self._leftover_threads
        )
        return to_console.get() or (bool(is_leftover) and current.get() is not self._job)


class _RoutedOutput(io.FileIO):
    """Diverts the writes of an earlier job's leftover threads to the console."""

    def __init__(self, descriptor: int, streams: Streams) -> None:
        super().__init__(descriptor, "w", closefd=False)
        self._streams = streams

    def write(self, data: Any) -> int:
        if self._streams.is_for_the_console():
            return os.write(self._streams.console, data)
        return super().write(data)
