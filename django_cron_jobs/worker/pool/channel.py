"""The messages between the supervisor and a child, and the socket that carries them."""

import os
import pickle
import struct
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import fields
from datetime import datetime
from functools import partial
from operator import attrgetter
from typing import Any, NamedTuple

from ...handlers.attempts import Claim, Report
from ...handlers.context import JobContext
from ...states import Outcome
from ...util import clock
from ...util.masking import Secrets

_LENGTH = struct.Struct("!Q")
READ_SIZE = 65_536
_PROGRESS_INTERVAL = 0.25
_OPTIONS = Claim._fields.index("options")
_TIMES_OF_A_CLAIM = [
    Claim._fields.index(name) for name in ("created_at", "run_at", "scheduled_for", "expires_at")
]
_rest_of = attrgetter(*(each.name for each in fields(Report)[4:]))  # Those after `started_at`.


class Assigned(NamedTuple):
    """A batch of claims for a child. They are plain values, because classes are slow to pickle."""

    rows: list[list[Any]]
    start_by: float  # On the monotonic clock. After this, only the first job may start.
    clock_offset: float | None

    @classmethod
    def of(cls, claims: Iterable[Claim], previous: Claim | None, start_by: float) -> "Assigned":
        rows = []
        for claim in claims:
            rows.append(row := list[Any](claim))
            for place in _TIMES_OF_A_CLAIM:
                row[place] = row[place] and row[place].isoformat()
            if previous and previous.options == claim.options:
                row[_OPTIONS] = None
            previous = claim
        return cls(rows, start_by, clock.offset)

    def claims(self, previous: Claim | None) -> list[Claim]:
        claims = []
        for row in self.rows:
            for place in _TIMES_OF_A_CLAIM:
                row[place] = row[place] and datetime.fromisoformat(row[place])
            row[_OPTIONS] = row[_OPTIONS] or (previous and previous.options)
            claims.append(previous := Claim._make(row))
        return claims


class Ended(NamedTuple):
    """The handler returned or raised without being stopped. The supervisor has the claim."""

    finished_at: str
    outcome: str
    started_at: str
    rest: tuple[Any, ...]

    @classmethod
    def of(cls, report: Report) -> "Ended":
        times = str(report.finished_at), str(report.outcome), str(report.started_at)
        return cls(*times, _rest_of(report))

    def report(self, claim: Claim) -> Report:
        finished_at, started_at = map(datetime.fromisoformat, (self.finished_at, self.started_at))
        return Report(claim, finished_at, Outcome(self.outcome), started_at, *self.rest)


class Used(NamedTuple):
    """What a job that was stopped had used. It has no `Ended` to carry this."""

    cpu_time: float | None = None
    peak_memory: int | None = None


class Progressed(NamedTuple):
    progress: dict[str, Any] | None


class Stepped(NamedTuple):
    step: str
    has_advanced: bool  # The job has made progress, so its timeout begins again.


class MoreSecrets(NamedTuple):
    secrets: Secrets


class Ready(NamedTuple):
    """The child has loaded the project, or has cleaned up after a job."""

    needs_replacing: bool = False  # The child must be replaced instead of getting another job.
    changed: str = ""  # What the job did that the child cannot undo, such as "changed the umask".
    is_connected: bool = False  # It keeps a database connection for its next job.
    goes_on: bool = False  # It means to start the next job of its batch. See batch.py.


class Connected(NamedTuple):
    """A thread of the child has connected to a database, which knows it as `session`."""

    alias: str
    thread: int
    session: str | None


class Refused(NamedTuple):
    """A database had no room for the job's connection."""


# These are sent for every job, so each goes as a plain tuple after its number here.
_FREQUENT: list[Any] = [Assigned, Ended, Ready, Stepped]


class Channel:
    """Pickled messages on a socket. The supervisor's end never blocks, even on a frozen child."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self.unsent = bytearray()
        self.may_have_more = False  # The last read filled its buffer.
        self._received = bytearray()
        self._sending = threading.Lock()  # Any thread of a job may send `Connected`.

    def add(self, message: Any) -> None:
        kind = type(message)
        data = pickle.dumps((_FREQUENT.index(kind), *message) if kind in _FREQUENT else message)
        with self._sending:
            self.unsent += _LENGTH.pack(len(data)) + data

    def send(self, message: object) -> None:
        self.add(message)
        self.flush()

    def tell(self, message: object) -> None:
        """`send`, for a job's own code, which may be in a process that the job has forked."""
        if self.descriptor != -1:
            self.send(message)

    def flush(self) -> None:
        with self._sending, suppress(BlockingIOError):
            while self.unsent:
                del self.unsent[: os.write(self.descriptor, self.unsent)]

    def read(self) -> list[Any]:
        """Read once, and return any whole messages. Raises EOFError if the other end has closed."""
        try:
            data = os.read(self.descriptor, READ_SIZE)
        except BlockingIOError:
            self.may_have_more = False
            return []
        if not data:
            raise EOFError
        self.may_have_more = len(data) == READ_SIZE
        self._received += data
        messages = []
        while len(self._received) >= _LENGTH.size:
            end = _LENGTH.size + _LENGTH.unpack_from(self._received)[0]
            if len(self._received) < end:
                break
            sent = pickle.loads(self._received[_LENGTH.size : end])
            messages.append(_FREQUENT[sent[0]]._make(sent[1:]) if type(sent) is tuple else sent)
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
