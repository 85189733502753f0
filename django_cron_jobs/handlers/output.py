"""What a job printed or logged."""

import re

from ..util.masking import NO_SECRETS
from ..util.text import UNSTORABLE, escape

KEPT_BYTES = 32 * 1024  # At each end.
_LONGEST_REDRAWN_LINE = 8192
_OVERWRITTEN = re.compile(rb"^[^\n]*\r(?=[^\r\n])", re.MULTILINE)


class Output:
    """Keeps the start and the end of a stream. Of a progress bar it keeps only the last state."""

    def __init__(self) -> None:
        self.secrets = NO_SECRETS
        self._head = bytearray()
        self._tail = bytearray()
        self._size = 0
        self._line = b""  # Unfinished, so it may yet be redrawn.

    def write(self, data: bytes) -> None:
        data = self._line + data
        if b"\r" in data:
            data = _OVERWRITTEN.sub(b"", data)
        end = data.rfind(b"\n") + 1
        if len(data) - end > _LONGEST_REDRAWN_LINE:
            end = len(data)
        data, self._line = data[:end], data[end:]
        self._size += len(data)
        room = KEPT_BYTES - len(self._head)
        self._head += data[:room]
        self._tail += data[room:]
        del self._tail[:-KEPT_BYTES]

    def text(self) -> str:
        if not (self._size or self._line):
            return ""
        omitted = self._size - len(self._head) - len(self._tail)
        gap = f"\n[... {omitted:,} bytes omitted ...]\n".encode() if omitted else b""
        kept = self._head + gap + self._tail + self._line
        return self.secrets.hide(escape(UNSTORABLE, kept.decode(errors="replace")), is_excerpt=True)
