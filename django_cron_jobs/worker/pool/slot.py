"""One child process, as the supervisor sees it."""

import math
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from datetime import datetime
from multiprocessing import Pipe

from django.db import connections

from ...core import clock
from ...core.output import Output
from ...core.runs import Claim, Failure, Report
from ...core.states import Outcome
from . import lifeline
from .child import LAST_WORDS, Inheritance

# A fresh interpreter: a fork would share the supervisor's connections and locks.
_BOOTSTRAP = (
    "import sys; from multiprocessing.connection import Connection; "
    "pipe = Connection(int(sys.argv[1])); sys.path[:] = pipe.recv(); "
    "from django_cron_jobs.worker.pool.child import main; main(pipe)"
)
_SECONDS_FOR_LAST_WORDS = 0.5
_SECONDS_TO_EXIT = 3
_READ_SIZE = 1024 * 1024
_LONGEST_HELD_LINE = 8192


class Slot:
    def __init__(self, echo: Callable[[str], None]) -> None:
        self.has_booted = False
        self.is_leaving = False
        self.claim: Claim | None = None
        self.started_at: datetime | None = None
        self.deadline = math.inf
        self._stopped_for: tuple[Outcome, str, str] | None = None
        self._output = Output()
        self._unfinished_line = b""
        self._echo = echo
        self._spawn()

    def _spawn(self) -> None:
        with ExitStack() as ours, ExitStack() as theirs:
            self.pipe, far_end = Pipe()
            ours.enter_context(self.pipe)
            theirs.enter_context(far_end)
            self.printed, stdout = _pipe(reader=ours, writer=theirs)
            os.set_blocking(self.printed, False)
            lifeline_ends = _pipe(reader=ours, writer=ours)
            self._stack_file = ours.enter_context(tempfile.TemporaryFile(buffering=0))
            console = os.dup(2)
            theirs.callback(os.close, console)

            descriptors = lifeline_ends[0], self._stack_file.fileno(), console
            names = {alias: database["NAME"] for alias, database in connections.settings.items()}
            self.pipe.send(sys.path)
            self.pipe.send(Inheritance(sys.argv, names, *descriptors))
            self._process = subprocess.Popen(
                [sys.executable, "-u", "-P", "-c", _BOOTSTRAP, str(far_end.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stdout,
                pass_fds=[far_end.fileno(), *descriptors],
                start_new_session=True,  # Out of reach of Ctrl-C, and killable as a group.
            )
            lifeline.tie(lifeline_ends, group=self._process.pid)
            self._open_files = ours.pop_all()

    @property
    def is_in_service(self) -> bool:
        return self.has_booted and not self.is_leaving

    def start(self, claim: Claim) -> None:
        """Hand the child a job. Raises OSError, with nothing begun, if the child has died."""
        self.read_output()
        self.pipe.send((claim, clock.offset))
        self.claim, self.started_at, self._output = claim, clock.now(), Output()
        self.deadline = time.monotonic() + (claim.options.timeout or math.inf)

    def receive(self) -> Report | None:
        """Read the child's next message. Raises EOFError or OSError if it has died."""
        message = self.pipe.recv()
        if self.claim is None:
            self.has_booted = True
            return None
        ending, retiring = message
        if self._stopped_for:
            return None  # Our signal may have cut a wait short, so its word cannot be trusted.
        self.deadline = math.inf
        if retiring:
            self.dismiss()
        return self._conclude(Report(self.claim, *ending))

    def read_output(self) -> bool:
        """Keep and show what the child has printed. Returns whether more can come."""
        try:
            data = os.read(self.printed, _READ_SIZE)
        except BlockingIOError:
            return True
        self._output.write(data)
        # Whole lines only, so that jobs running side by side do not garble each other's.
        lines, newline, self._unfinished_line = (self._unfinished_line + data).rpartition(b"\n")
        if newline:
            self._echo((lines + newline).decode(errors="replace"))
        if len(self._unfinished_line) > _LONGEST_HELD_LINE:
            self._end_line()
        return bool(data)

    def _end_line(self) -> None:
        if self._unfinished_line:
            self._echo(self._unfinished_line.decode(errors="replace") + "\n")
            self._unfinished_line = b""

    def on_deadline(self) -> None:
        if self.claim and not self.is_leaving:
            self.stop(
                Outcome.TIMEOUT, "Timeout", f"timed out after {self.claim.options.timeout:g} s"
            )
        else:
            self._kill()

    def stop(self, outcome: Outcome, error_type: str, message: str) -> None:
        """End the running job, after giving it a moment to say where it is."""
        if self.claim and not self.is_leaving:
            self._stopped_for, self.is_leaving = (outcome, error_type, message), True
            os.kill(self._process.pid, LAST_WORDS)
            self.deadline = time.monotonic() + _SECONDS_FOR_LAST_WORDS

    def dismiss(self) -> None:
        """Let an idle child exit in good order, so that an error tracker can send what it holds."""
        if not self.is_leaving:
            self.is_leaving = True
            self.deadline = time.monotonic() + (_SECONDS_TO_EXIT if self.has_booted else 0)
            with suppress(OSError):
                self.pipe.send(None)

    def _kill(self) -> None:
        self.deadline = math.inf
        with suppress(ProcessLookupError, PermissionError):  # macOS says EPERM of a zombie.
            os.killpg(self._process.pid, signal.SIGKILL)

    def reap(self) -> tuple[str, Report | None]:
        """Clear up after a child. Returns how it ended, and a report if it had a job."""
        self._kill()  # What it started. Before wait(), while the group's id cannot be reused.
        ending = _describe_exit(self._process.wait())
        self._stack_file.seek(0)
        stack = self._stack_file.read().decode(errors="replace").strip()
        report = None
        if self.claim:
            crash = Outcome.CRASHED, "Crash", f"the job's process {ending}"
            outcome, error_type, message = self._stopped_for or crash
            details = f"{error_type}: {message}\n\n{stack}".strip()
            failure = Failure(error_type, message, traceback=details)
            report = self._conclude(
                Report(self.claim, clock.now(), outcome, self.started_at, failure=failure)
            )
        self.read_output()
        self._end_line()
        self._open_files.close()
        return ending, report

    def _conclude(self, report: Report) -> Report:
        self.read_output()  # All that it printed was in the pipe before it answered or died.
        self._end_line()
        report.output, self.claim = self._output.text(), None
        return report


def _pipe(*, reader: ExitStack, writer: ExitStack) -> tuple[int, int]:
    """A pipe, each end of which closes with its owner."""
    read_end, write_end = os.pipe()
    reader.callback(os.close, read_end)
    writer.callback(os.close, write_end)
    return read_end, write_end


def _describe_exit(status: int) -> str:
    if status >= 0:
        return f"exited with status {status}"
    names = {member.value: member.name for member in signal.Signals}
    hint = ", perhaps for lack of memory" if status == -signal.SIGKILL else ""
    return f"was killed by {names.get(-status, 'a signal')} (signal {-status}){hint}"
