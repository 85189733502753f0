"""Messages between the supervisor and a child."""

import os
import pickle
import struct
from contextlib import suppress
from typing import Any, NamedTuple

_LENGTH = struct.Struct("!Q")
_READ_SIZE = 65_536


class Ended(NamedTuple):
    """The handler has returned or raised, and nobody had stopped it."""

    ending: tuple[Any, ...]


class Progressed(NamedTuple):
    progress: dict[str, Any] | None


class Ready(NamedTuple):
    """The child has loaded the project, or cleared up after a job."""

    is_spent: bool = False  # It wants no more jobs.
    changed: str = ""  # What the job did to the process that cannot be undone.


class Channel:
    """Works on a descriptor that does not block too, so a frozen child holds up nothing else."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self.unsent = bytearray()
        self._received = bytearray()

    def add(self, message: object) -> None:
        data = pickle.dumps(message)
        self.unsent += _LENGTH.pack(len(data)) + data

    def flush(self) -> None:
        with suppress(BlockingIOError):
            while self.unsent:
                del self.unsent[: os.write(self.descriptor, self.unsent)]

    def read(self) -> list[Any]:
        """The messages that one read completes. Raises EOFError once the other end has closed."""
        data = os.read(self.descriptor, _READ_SIZE)
        if not data:
            raise EOFError
        self._received += data
        messages = []
        while len(self._received) >= _LENGTH.size:
            end = _LENGTH.size + _LENGTH.unpack_from(self._received)[0]
            if len(self._received) < end:
                break
            messages.append(pickle.loads(self._received[_LENGTH.size : end]))
            del self._received[:end]
        return messages
