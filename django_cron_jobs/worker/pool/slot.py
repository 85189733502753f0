"""One child process, as the supervisor sees it."""

import math
import os
import signal
import socket
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from datetime import datetime
from typing import Any, NamedTuple

from ...handlers.attempts import Claim, Failure, LiveOutput, Report
from ...handlers.output import Output
from ...states import Outcome
from ...util import clock, conf
from . import stacks
from .channel import Channel, Ended, Progressed, Ready
from .child import STOP_JOB, Descriptors
from .start_method import Launcher

SECONDS_TO_EXIT = 2.5
_LEAST_SECONDS_TO_RESPOND = 10
_READ_SIZE = 65_536
_LONGEST_HELD_LINE = 8192


class Stop(NamedTuple):
    reason: str  # For the handler.
    outcome: Outcome
    error_type: str
    message: str


class Slot:
    def __init__(self, launcher: Launcher, echo: Callable[[str], None], slowness: int) -> None:
        self.has_booted = self.is_leaving = self.is_used = self.was_dismissed = False
        self.claim: Claim | None = None
        self.started_at: datetime | None = None
        # These are on the monotonic clock.
        self.idle_since = self.bury_by = self._times_out_at = math.inf
        self.deadline = time.monotonic() + seconds_to_respond() * slowness
        self.changed = ""
        self.has_new_output = False  # It has printed or progressed since the last `live_output`.
        self._progress: dict[str, Any] | None = None
        self._first_to_raise = math.inf  # The lowest attempt number that has raised here.
        self._ended: Report | None = None
        self._stop: Stop | None = None
        self._output, self._unfinished_line, self._echo = Output(), b"", echo
        self._launcher = launcher
        self._launch()

    def _launch(self) -> None:
        with ExitStack() as ours, ExitStack() as theirs:
            near, far = socket.socketpair()
            self._socket, channel = ours.enter_context(near), theirs.enter_context(far)
            reasons, self._reasons = _pipe(theirs, ours)
            self._stacks, stack_end = _pipe(ours, theirs)
            self.printed, output = _pipe(ours, theirs)
            for descriptor in near.fileno(), reasons, self._stacks, stack_end, self.printed:
                os.set_blocking(descriptor, False)
            theirs.callback(os.close, console := os.dup(2))
            ends = channel.fileno(), reasons, stack_end, output, console, *_pipe(ours, ours)
            self.process = self._launcher.start(Descriptors(*ends))
            self.channel = Channel(self._socket.fileno())
            self._open_files = ours.pop_all()

    @property
    def is_idle(self) -> bool:
        return self.has_booted and not (self.claim or self.is_leaving)

    @property
    def is_tainted(self) -> bool:
        return self._first_to_raise < math.inf

    def suits(self, claim: Claim) -> bool:
        """A retry never meets what an earlier attempt, of any job, may have broken as it raised.

        Attempts of one number do share a process, so a wave of failures costs few processes.
        """
        is_too_used = claim.options.fresh_process and self.is_used
        return not is_too_used and claim.attempt <= self._first_to_raise

    def start(self, claim: Claim) -> None:
        """Hand the child a job. Raises OSError, with nothing begun, if the child has died."""
        self.read_output()
        self.channel.add((claim, clock.offset))
        self.channel.flush()
        self.claim = claim._replace(payload_json="")  # It may be large, and the job long.
        self.started_at, self._output = clock.now(), Output()
        self._progress, self.has_new_output = None, False
        self.is_used = True
        self._times_out_at = time.monotonic() + (claim.options.timeout or math.inf)
        self.deadline = self._times_out_at
        if self.channel.unsent:
            self.deadline = min(self.deadline, time.monotonic() + seconds_to_respond())

    def send_more(self) -> None:
        with suppress(OSError):  # It has died, as `receive` is about to find.
            self.channel.flush()
        if not (self.channel.unsent or self.is_leaving):
            self.deadline = self._times_out_at

    def receive(self) -> Report | None:
        """Read what the child says. Raises EOFError or OSError if it has gone."""
        for message in self.channel.read():
            if isinstance(message, Progressed):
                self._progress, self.has_new_output = message.progress, True
            elif isinstance(message, Ended) and self.claim:
                self._ended = Report(self.claim, *message.ending)
                if not (self.claim.options.fresh_process or self.is_leaving):
                    self.deadline = time.monotonic() + seconds_to_respond()
            elif not self.is_leaving:
                return self._on_ready(message)
        return None

    def _on_ready(self, ready: Ready) -> Report | None:
        self.has_booted, self.changed = True, ready.changed
        self.deadline, self.idle_since = math.inf, time.monotonic()
        if ready.is_spent:
            self.dismiss()
        if self._ended and self._ended.failure:
            self._first_to_raise = min(self._first_to_raise, self._ended.claim.attempt)
        return self._ended and self._conclude(self._ended)

    def read_output(self) -> bool:
        """Keep and show what the child has printed. Returns whether more can come."""
        try:
            data = os.read(self.printed, _READ_SIZE)
        except BlockingIOError:
            return True
        self._output.write(data)
        self.has_new_output |= bool(data)
        # Whole lines only, so that jobs running side by side do not garble each other's.
        lines, newline, self._unfinished_line = (self._unfinished_line + data).rpartition(b"\n")
        if newline:
            self._echo((lines + newline).decode(errors="replace"))
        if len(self._unfinished_line) > _LONGEST_HELD_LINE:
            self._end_line()
        return bool(data)

    def live_output(self) -> LiveOutput:
        self.has_new_output = False
        return LiveOutput(self._output.text(), self._progress)

    def _end_line(self) -> None:
        if self._unfinished_line:
            self._echo(self._unfinished_line.decode(errors="replace") + "\n")
            self._unfinished_line = b""

    def on_deadline(self) -> None:
        if self.claim and not (self.is_leaving or self._ended):
            message = f"timed out after {self.claim.options.timeout:g} s"
            self.stop(Stop("timeout", Outcome.TIMEOUT, "Timeout", message))
        else:
            self.kill()

    def stop(self, stop: Stop) -> None:
        """Raise JobStopped in the running job, and kill it if it is not gone a moment later."""
        if self.channel.unsent:  # It has not even read its job.
            self.kill()
        elif self.claim and not self.is_leaving:
            self._stop = stop
            with suppress(OSError):
                os.write(self._reasons, stop.reason.encode())
                if self.process.pid:
                    os.kill(self.process.pid, STOP_JOB)
            self.dismiss()

    def dismiss(self) -> None:
        """Let the child exit in good order, so that an error tracker can send what it holds."""
        if not self.is_leaving:
            self.is_leaving = self.was_dismissed = True
            self.deadline = time.monotonic() + (SECONDS_TO_EXIT if self.has_booted else 0)
            with suppress(OSError):
                self._socket.shutdown(socket.SHUT_WR)

    def kill(self) -> None:
        """The child and all that it has started."""
        self.is_leaving, self.deadline = True, math.inf
        self.bury_by = min(self.bury_by, time.monotonic() + SECONDS_TO_EXIT)
        # A child that hangs in one of the project's fork hooks has no group of its own yet.
        for kill in os.killpg, os.kill:
            with suppress(ProcessLookupError, PermissionError):  # macOS gives EPERM for a zombie.
                if self.process.pid:
                    kill(self.process.pid, signal.SIGKILL)

    @property
    def is_gone(self) -> bool:
        """Asked only after `kill`, since the group's id is free for reuse once it is waited for."""
        is_past_waiting_for = self._launcher.has_died or time.monotonic() > self.bury_by
        return self.process.poll() is not None or is_past_waiting_for

    def bury(self) -> tuple[str, Report | None]:
        """Clear up after a child. Returns how it ended, and a report if it had a job."""
        ending, report = _describe_exit(self.process.poll()), self._ended
        if self.claim and self.channel.unsent:
            report = Report(self.claim, clock.now())
        elif self.claim and not report:
            crash = Stop("", Outcome.CRASHED, "Crash", f"the job's process {ending}")
            _, outcome, error_type, message = self._stop or crash
            details = f"{error_type}: {message}\n\n{self._last_words()}".strip()
            failure = Failure(error_type, message, traceback=details)
            report = Report(self.claim, clock.now(), outcome, self.started_at, failure=failure)
        self._conclude(report)
        self._open_files.close()
        return ending, report

    def _last_words(self) -> str:
        try:
            return stacks.as_tracebacks(os.read(self._stacks, _READ_SIZE).decode(errors="replace"))
        except OSError:
            return ""

    def _conclude(self, report: Report | None) -> Report | None:
        self.read_output()  # All that it printed was in the pipe before it answered or died.
        self._end_line()
        if report:
            report.output, report.progress = self._output.text(), report.progress or self._progress
        self.claim = self._ended = None
        return report


def seconds_to_respond() -> float:
    """How long a child may take over what is not its job: loading, reading, clearing up."""
    return max(_LEAST_SECONDS_TO_RESPOND, conf.settings().worker_timeout)


def _pipe(reader: ExitStack, writer: ExitStack) -> tuple[int, int]:
    """A pipe, each end of which closes with its owner."""
    read_end, write_end = os.pipe()
    reader.callback(os.close, read_end)
    writer.callback(os.close, write_end)
    return read_end, write_end


def _describe_exit(status: int | None) -> str:
    if status is None:
        return "ended for an unknown reason"
    if status >= 0:
        return f"exited with status {status}"
    names = {member.value: member.name for member in signal.Signals}
    hint = ", perhaps for lack of memory" if status == -signal.SIGKILL else ""
    return f"was killed by {names.get(-status, 'a signal')} (signal {-status}){hint}"
