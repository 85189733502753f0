"""The messages between the supervisor and a child, and the socket that carries them."""

import os
import pickle
import struct
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, NamedTuple

from ...handlers.context import JobContext

_LENGTH = struct.Struct("!Q")
READ_SIZE = 65_536
_PROGRESS_INTERVAL = 0.25


class Ended(NamedTuple):
    """The handler returned or raised without being stopped. Holds `Report.ending()`."""

    ending: tuple[Any, ...]


class Progressed(NamedTuple):
    progress: dict[str, Any] | None


class Stepped(NamedTuple):
    step: str
    has_advanced: bool  # The job has made progress, so its timeout begins again.


class Ready(NamedTuple):
    """The child has loaded the project, or has cleaned up after a job."""

    needs_replacing: bool = False  # The child must be replaced instead of getting another job.
    changed: str = ""  # What the job did that the child cannot undo, such as "changed the umask".
    is_connected: bool = False  # It keeps a database connection for its next job.


class Connected(NamedTuple):
    """A thread of the child has connected to a database, which knows it as `session`."""

    alias: str
    thread: int
    session: str | None


class Refused(NamedTuple):
    """A database had no room for the job's connection."""


class Channel:
    """Pickled messages on a socket. The supervisor's end never blocks, even on a frozen child."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self.unsent = bytearray()
        self._received = bytearray()
        self._sending = threading.Lock()  # Any thread of a job may send `Connected`.

    def add(self, message: object) -> None:
        data = pickle.dumps(message)
        with self._sending:
            self.unsent += _LENGTH.pack(len(data)) + data

    def send(self, message: object) -> None:
        self.add(message)
        self.flush()

    def flush(self) -> None:
        with self._sending, suppress(BlockingIOError):
            while self.unsent:
                del self.unsent[: os.write(self.descriptor, self.unsent)]

    def read(self) -> list[Any]:
        """Read once, and return any whole messages. Raises EOFError if the other end has closed."""
        data = os.read(self.descriptor, READ_SIZE)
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


class ProgressRelay:
    """Sends a job's progress to the supervisor from a thread, so that the handler never waits.

    The thread starts at the job's first `progress()`, and ends with the job.
    """

    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._thread: threading.Thread | None = None
        self._has_ended = threading.Event()

    @contextmanager
    def relaying(self, job: JobContext) -> Iterator[None]:
        job.on_first_progress = partial(self._start, job)
        yield
        # A thread left over from the job must not restart the relay.
        job.on_first_progress = lambda: None
        if self._thread:
            self._has_ended.set()
            self._thread.join()
            self._thread = None
            self._has_ended.clear()

    def _start(self, job: JobContext) -> None:
        if self._thread is None and self._channel.descriptor != -1:
            thread = threading.Thread(
                target=self._relay, args=[job], name="cron-jobs-progress", daemon=True
            )
            thread.start()
            self._thread = thread

    def _relay(self, job: JobContext) -> None:
        sent = None
        while True:
            if (latest := job.progress) != sent:
                self._channel.send(Progressed(sent := latest))
            if self._has_ended.wait(_PROGRESS_INTERVAL):
                return
