"""The output of `manage.py jobs`, as text or as JSON, and its exit codes."""

import json
import time
import unicodedata
from collections.abc import Iterable, Sequence
from datetime import datetime
from enum import IntEnum
from typing import Any

from django.core.management import CommandError
from django.core.management.base import OutputWrapper

from ..util.text import one_line, without_colours

PROGRESS_INTERVAL = 1


class Exit(IntEnum):
    FAILED = 1  # The job did not complete, or health is down.
    BAD_INPUT = 2  # The same code as argparse uses.
    REFUSED = 3  # Another job conflicts, or the current state does not allow the action.
    NO_DATABASE = 4
    STILL_WAITING = 5
    INTERRUPTED = 130

    def because(self, reason: object) -> CommandError:
        return CommandError(one_line(str(reason)), returncode=self.value)


class Console:
    """Results go to stdout, as text or as one JSON document. Notes go to stderr."""

    def __init__(
        self, stdout: OutputWrapper, stderr: OutputWrapper, *, as_json: bool, verbosity: int
    ) -> None:
        self._stdout, self._stderr = stdout, stderr
        self._as_json, self._verbosity = as_json, verbosity
        self._progress_due = time.monotonic() + PROGRESS_INTERVAL

    def document(self, document: Any) -> None:
        if self._as_json:
            self._stdout.write(json.dumps(document, indent=2))

    def line(self, text: str = "") -> None:
        if not self._as_json:
            self._stdout.write(one_line(text))

    def block(self, text: str, indent: str = "") -> None:
        """Print a job's output line by line, without its terminal control codes."""
        for line in without_colours(text).expandtabs().splitlines():
            self.line(indent + line)

    def table(self, rows: Iterable[Sequence[object]]) -> None:
        cells = [[one_line(_cell(value)) for value in row] for row in rows]
        widths = [max(map(_width, column)) for column in zip(*cells, strict=True)]
        for row in cells:
            padded = (text + " " * (w - _width(text)) for text, w in zip(row, widths, strict=True))
            self.line("  ".join(padded).rstrip())

    def note(self, text: str) -> None:
        if self._verbosity:
            self._stderr.write(one_line(text), style_func=str)

    def progress(self, text: str) -> None:
        """Print a note at most once an interval, so that quick work prints none."""
        if time.monotonic() >= self._progress_due:
            self._progress_due = time.monotonic() + PROGRESS_INTERVAL
            self.note(text)


def time_text(instant: datetime) -> str:
    return f"{instant:%a %Y-%m-%d %H:%M:%S %Z}"


def _cell(value: object) -> str:
    if isinstance(value, datetime):
        return time_text(value)
    return "-" if value is None else str(value)


def _width(text: str) -> int:
    """The columns that a terminal gives to `text`."""
    if text.isascii():
        return len(text)
    visible = [each for each in text if not unicodedata.combining(each)]
    return len(visible) + sum(unicodedata.east_asian_width(each) in "WF" for each in visible)
