"""Routing a child's stdout and stderr to the running job's output, or to the console."""

import io
import os
import sys
from contextvars import ContextVar
from typing import Any

to_console = ContextVar("django_cron_jobs.to_console", default=False)


def redirect(output: int, console: int) -> None:
    """`console` is the worker's stderr, for text that belongs to no job."""
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)
    for descriptor, stream in (1, sys.__stdout__), (2, sys.__stderr__):
        os.dup2(output, descriptor)
        # Reinitialize in place, because log handlers hold these objects. Without a buffer, a kill
        # loses no output.
        raw = _RoutedOutput(descriptor, console)
        io.TextIOWrapper.__init__(stream, raw, "utf-8", "backslashreplace", write_through=True)  # type: ignore[arg-type]
    os.close(output)


class _RoutedOutput(io.FileIO):
    def __init__(self, descriptor: int, console: int) -> None:
        super().__init__(descriptor, "w", closefd=False)
        self._console = console

    def write(self, data: Any) -> int:
        return os.write(self._console, data) if to_console.get() else super().write(data)
