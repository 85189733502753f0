"""One child process, as the supervisor sees it."""

import math
import os
import signal
import socket
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from datetime import datetime
from typing import Any, NamedTuple

from ...handlers.attempts import Claim, Failure, LiveOutput, Report
from ...states import Outcome
from ...util import clock, conf
from ...util.masking import Secrets
from . import stacks, statements, subprocesses
from .backlog import Waiting
from .batch import Followers, GiveBack
from .channel import (
    Assigned,
    Channel,
    Connected,
    Ended,
    MoreSecrets,
    Progressed,
    Ready,
    Refused,
    Stepped,
    Used,
)
from .child import STOP_JOB, STOPPING, Descriptors
from .leftovers import Left
from .output_pipe import OutputPipe
from .template import Template

SECONDS_TO_EXIT = 2.5
_SECONDS_TO_END_STATEMENTS = 2
_LEAST_SECONDS_TO_RESPOND = 10


class Stop(NamedTuple):
    reason: str  # What the handler sees in JobStopped.
    outcome: Outcome
    error_type: str
    message: str


class Slot:
    def __init__(
        self,
        template: Template,
        echo: Callable[[str], None],
        give_back: GiveBack,
        boot_time_factor: int,
    ) -> None:
        self.has_booted = self.is_exiting = self.is_used = self.was_retired = False
        self.claim: Claim | None = None
        self._previous: Claim | None = None
        self.followers = Followers(give_back)
        self.started_at: datetime | None = None
        # These four times are on the monotonic clock.
        self.idle_since = self.reap_by = self._times_out_at = math.inf
        self.deadline = time.monotonic() + seconds_to_respond() * boot_time_factor
        self.changed = self._step = ""
        self._knows_of_stop = False
        self.is_connected = self.last_job_was_connected = False
        self.refused_at: float | None = None  # Set until the job gets its connection.
        self._progress: dict[str, Any] | None = None
        self._lowest_raised_attempt = math.inf  # The lowest attempt number that has raised here.
        self._ended: Report | None = None
        self._stop: Stop | None = None
        self._used = Used()
        self._left: Left | None = None
        self._has_overrun = False  # We killed the child because it missed a deadline.
        self._frozen_at: float | None = None
        self._sessions: dict[object, Connected] = {}
        self._ending_statements: threading.Thread | None = None
        self._template = template
        self._launch(echo)

    def _launch(self, echo: Callable[[str], None]) -> None:
        with ExitStack() as ours, ExitStack() as theirs:
            near, far = socket.socketpair()
            self._socket, channel = ours.enter_context(near), theirs.enter_context(far)
            reasons, self._reasons = _pipe(theirs, ours)
            self._stacks, stack_end = _pipe(ours, theirs)
            printed, output = _pipe(ours, theirs)
            self.output = OutputPipe(printed, echo)
            for descriptor in near.fileno(), reasons, self._stacks, stack_end, printed:
                os.set_blocking(descriptor, False)
            theirs.callback(os.close, console := os.dup(2))
            fds = channel.fileno(), reasons, stack_end, output, printed, console, *_pipe(ours, ours)
            self.process = self._template.start(Descriptors(*fds))
            self.channel = Channel(self._socket.fileno())
            self._open_files = ours.pop_all()

    @property
    def is_idle(self) -> bool:
        return self.has_booted and not (self.claim or self.is_exiting)

    @property
    def has_raised(self) -> bool:
        return self._lowest_raised_attempt < math.inf

    def suits(self, claim: Claim) -> bool:
        """Whether the child may run this job.

        A handler that raised may have left the process broken, so no later attempt of any job runs
        there. Attempts with the same number may, so that a wave of failures costs few processes.
        """
        is_too_used = claim.options.fresh_process and self.is_used
        return not is_too_used and claim.attempt <= self._lowest_raised_attempt

    def start(self, batch: Sequence[Waiting]) -> None:
        """Hand the child these jobs. Raises OSError, with nothing begun, if the child has died."""
        self.output.read()  # What the child has printed between jobs belongs to none.
        claims, until = [each.claim for each in batch], Followers.deadline_for(batch)
        self.channel.send(Assigned.of(claims, self._previous, until))
        self._previous = claims[-1]._replace(payload_json="")
        self.followers.hold(batch[1:], until)
        self._begin(claims[0])
        if self.channel.unsent:
            self.deadline = min(self.deadline, time.monotonic() + seconds_to_respond())

    def _begin(self, claim: Claim) -> None:
        self.output.begin_job()
        # Free the payload, which may be large.
        self.claim = claim._replace(payload_json="")
        self.started_at, self._progress, self._step = clock.now(), None, ""
        self.is_used = True
        self.deadline = self._times_out_at = time.monotonic() + (claim.options.timeout or math.inf)

    def send_more(self) -> None:
        with suppress(OSError):  # `receive` will notice that the child has died.
            self.channel.flush()
        if not (self.channel.unsent or self.is_exiting):
            self.deadline = self._times_out_at

    def receive(self) -> Iterator[Report]:
        """Handle the child's messages. Raises EOFError or OSError if the child has exited."""
        while True:
            for message in self.channel.read():
                if isinstance(message, Ready):
                    yield from self._on_ready(message)
                else:
                    self._on_news(message)
            if not (self.followers and self.channel.may_have_more):
                return

    def _on_news(self, message: object) -> None:
        if isinstance(message, Ended) and self.claim:
            self._ended = message.report(self.claim)
            if not (self.claim.options.fresh_process or self.is_exiting):
                self.deadline = time.monotonic() + seconds_to_respond()
        elif isinstance(message, Progressed):
            self._progress, self.output.has_news = message.progress, True
        elif isinstance(message, Stepped):
            self._on_stepped(message)
        elif isinstance(message, Secrets):
            self.output.kept.secrets = message
            if not self.is_exiting:
                self.channel.send(None)
        elif isinstance(message, MoreSecrets):
            self.output.kept.secrets |= message.secrets
        elif isinstance(message, Connected):
            self._on_connected(message)
        elif isinstance(message, Refused):
            self.refused_at = time.monotonic()
        elif isinstance(message, Used):
            self._used = message
        elif isinstance(message, Left):
            self._on_left(message)

    def _on_stepped(self, stepped: Stepped) -> None:
        self.output.has_news |= stepped.step != self._step
        self._step = stepped.step
        if stepped.has_advanced and self.claim and not (self.is_exiting or self._ended):
            since = self._frozen_at or time.monotonic()
            self.deadline = self._times_out_at = since + (self.claim.options.timeout or math.inf)

    def _on_connected(self, connected: Connected) -> None:
        # A thread that connects again is done with its last session, unless it was stopped there.
        key = connected.session if self.is_exiting else (connected.alias, connected.thread)
        if connected.session:
            self._sessions[key] = connected
        self.is_connected, self.refused_at = True, None

    def _on_left(self, left: Left) -> None:
        """The child is exiting, and has until the job's timeout to do so."""
        self._left = left
        if self.claim and not self.claim.options.fresh_process:
            self.changed = f"left {(left.awaited + left.ended)[0]} running"
        if left.awaited:
            self.output.add_note(
                f"Waiting for what the handler left running: {', '.join(left.awaited)}"
            )
        if left.ended:
            self.output.add_note(f"Ending what the handler left running: {', '.join(left.ended)}")
        if not self.is_exiting:
            self.deadline = self._times_out_at

    def _on_ready(self, ready: Ready) -> Iterator[Report]:
        # If the followers were taken back, the child will find that it is too late, and say so.
        if self.is_exiting or (ready.goes_on and not self.followers):
            return
        self.has_booted, self.changed = True, ready.changed
        self.deadline, self.idle_since = math.inf, time.monotonic()
        if ready.needs_replacing:
            self.retire()
        if not ready.goes_on:
            self.output.read()  # The job's output reached the pipe before this message.
            self.followers.take_back()
        # With no `_ended`, the child had announced this job, and then found that it was too late.
        if report := self._ended or (self.claim and Report(self.claim, clock.now())):
            if report.failure:
                self._lowest_raised_attempt = min(self._lowest_raised_attempt, report.claim.attempt)
            self._end_job(report)
            self.followers.learn_from(report, had_secrets=bool(self.output.kept.secrets))
        self.is_connected = ready.is_connected
        if ready.goes_on:
            self._begin(self.followers.next())
        if report:
            yield report

    def live_output(self) -> LiveOutput:
        self.output.has_news = False
        return LiveOutput(self.output.kept.text(), self._progress, self._step)

    def on_deadline(self) -> None:
        if self.claim and not (self.is_exiting or self._ended):
            message = f"timed out after {self.claim.options.timeout:g} s"
            self.stop(Stop("timeout", Outcome.TIMEOUT, "Timeout", message))
        else:
            self._has_overrun = True
            self.kill()

    def freeze(self) -> None:
        """Suspend the job, and its timeout."""
        if self._frozen_at is None and self.process.pid and not self.is_exiting:
            self._frozen_at = time.monotonic()
            subprocesses.signal_tree(self.process.pid, signal.SIGSTOP)

    def thaw(self) -> None:
        if self._frozen_at is not None and self.process.pid and not self.is_exiting:
            lost, self._frozen_at = time.monotonic() - self._frozen_at, None
            self.deadline += lost
            self._times_out_at += lost
            subprocesses.signal_tree(self.process.pid, signal.SIGCONT)

    @property
    def due_at(self) -> float:
        """When `on_deadline` is due."""
        return self.deadline if self._frozen_at is None else math.inf

    def stop_at_next_save(self) -> None:
        if not self._knows_of_stop:
            self._knows_of_stop = True
            with suppress(OSError):
                os.write(self._reasons, STOPPING)

    def stop(self, stop: Stop) -> None:
        """Raise JobStopped in the running job, and kill the child if it does not exit in time."""
        if self.channel.unsent:  # The child has not read its job yet.
            self.kill()
        # With followers, the signal could reach a later job. Callers ask again, and those soon go.
        elif self.claim and not (self.is_exiting or self.followers):
            self._stop = stop
            with suppress(OSError):
                os.write(self._reasons, stop.reason.encode())
                if self.process.pid:
                    os.kill(self.process.pid, STOP_JOB)
            self.retire()

    def retire(self) -> None:
        """Ask the child to exit normally, so that an error tracker can send its queued events."""
        if self._frozen_at is not None:  # Its job's retry may have begun, so it must not wake.
            self.kill()
        elif not self.is_exiting:
            self.is_exiting = self.was_retired = True
            self.deadline = time.monotonic() + (SECONDS_TO_EXIT if self.has_booted else 0)
            with suppress(OSError):
                self._socket.shutdown(socket.SHUT_WR)

    def kill(self) -> None:
        """Kill the child and its process group. The template then kills what has left that."""
        self.is_exiting, self.deadline = True, math.inf
        self.reap_by = min(self.reap_by, time.monotonic() + SECONDS_TO_EXIT)
        # Also kill by id: a child that hangs in a fork hook has no process group of its own yet.
        for kill in os.killpg, os.kill:
            with suppress(ProcessLookupError, PermissionError):  # macOS gives EPERM for a zombie.
                if self.process.pid:
                    kill(self.process.pid, signal.SIGKILL)

    def has_ended(self) -> bool:
        """Whether the child, its subprocesses and its SQL have ended, or have taken too long to.

        Call `kill` first, as polling frees the child's id for reuse.
        """
        is_overdue = time.monotonic() > self.reap_by
        if self._ending_statements:
            return is_overdue or not self._ending_statements.is_alive()
        if self.process.poll() is None and not (is_overdue or self._template.has_died):
            return False
        is_clean_exit = self._ended and not (self._left or self._has_overrun)
        if self.claim and self._sessions and not is_clean_exit:
            self._ending_statements = statements.end(self._sessions.values())
            self.reap_by = time.monotonic() + _SECONDS_TO_END_STATEMENTS
        return not self._ending_statements

    def reap(self) -> tuple[str, Report | None]:
        """Close an exited child's pipes. Returns how it ended, and a report if it had a job."""
        ending, report = _describe_exit(self.process.poll()), self._ended
        if self._has_overrun and not self.has_booted:
            ending = "was killed for taking too long to load the project"
        if report and self._left:
            report.finished_at = clock.now()
            if self._left.awaited and (self._stop or self._has_overrun):
                why = self._stop.message if self._stop else "the job's timeout had passed"
                self.output.add_note(f"Ended what the handler left running: {why}")
        if self.claim and self.channel.unsent:
            report = Report(self.claim, clock.now())
        elif self.claim and not report:
            crash = Stop("", Outcome.CRASHED, "Crash", f"the job's process {ending}")
            _, outcome, error_type, message = self._stop or crash
            details = f"{error_type}: {message}\n\n{stacks.read(self._stacks)}".strip()
            failure = Failure(error_type, message, traceback=details)
            report = Report(self.claim, clock.now(), outcome, self.started_at, failure=failure)
            report.cpu_time, report.peak_memory = self._used
            report.step, report.was_witnessed = (
                self._step,
                bool(self._stop) and self.process.poll() == 0,
            )
        self.output.read()
        self.followers.take_back()
        self._end_job(report)
        self._open_files.close()
        return ending, report

    def _end_job(self, report: Report | None) -> None:
        printed = self.output.end_job()
        if report:
            report.output, report.progress = printed, report.progress or self._progress
            report.was_refused = self.refused_at is not None
        self.claim = self._ended = self.refused_at = None
        self.last_job_was_connected = self.is_connected


def seconds_to_respond() -> float:
    """How long a child may take to load the project, to read a job, or to clean up after one."""
    return max(_LEAST_SECONDS_TO_RESPOND, conf.settings().worker_timeout)


def _pipe(reader: ExitStack, writer: ExitStack) -> tuple[int, int]:
    """Open a pipe, and register each end to be closed with its stack."""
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
