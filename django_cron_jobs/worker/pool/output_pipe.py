"""Reading what a child prints, for its job's attempt and for the worker's console."""

import os
from collections.abc import Callable

from ...handlers.output import Output
from .channel import READ_SIZE

_LONGEST_HELD_LINE = 8192


class OutputPipe:
    def __init__(self, descriptor: int, echo: Callable[[str], None]) -> None:
        self.descriptor, self._echo = descriptor, echo
        self.kept, self.has_news = Output(), False
        self._unfinished_line = b""

    def begin_job(self) -> None:
        self.kept, self.has_news = Output(), False

    def read(self) -> bool:
        """Keep and echo what the child has printed. Returns False once the pipe has closed."""
        try:
            data = os.read(self.descriptor, READ_SIZE)
        except BlockingIOError:
            return True
        self.kept.write(data)
        self.has_news |= bool(data)
        # Echo whole lines only, so that the output of concurrent jobs is not mixed within a line.
        lines, newline, self._unfinished_line = (self._unfinished_line + data).rpartition(b"\n")
        if newline:
            self._echo_lines(lines)
        if len(self._unfinished_line) > _LONGEST_HELD_LINE:
            self._end_line()
        return bool(data)

    def add_note(self, text: str) -> None:
        """Add a line of the worker's own to the attempt's output."""
        self.read()
        line_break = "\n" if self._unfinished_line else ""
        self.kept.write(f"{line_break}[{text}]\n".encode())
        self.has_news = True

    def end_job(self) -> str:
        self._end_line()
        return self.kept.text()

    def _end_line(self) -> None:
        if self._unfinished_line:
            self._echo_lines(self._unfinished_line)
            self._unfinished_line = b""

    def _echo_lines(self, lines: bytes) -> None:
        text = self.kept.secrets.hide(lines.decode(errors="replace"), is_excerpt=True)
        self._echo(f"{text}\n")
