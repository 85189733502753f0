"""The set of child processes: starting them for work, and retiring them when idle."""

import os
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from selectors import EVENT_READ, EVENT_WRITE, BaseSelector

from ...handlers.attempts import Report
from ...states import SUCCESSFUL
from ...util import logs
from .backlog import Waiting
from .batch import GiveBack
from .slot import Slot
from .template import Template

logger = logs.get_logger("worker")

LONGEST_IDLE = 20
_SWEEP_INTERVAL = 0.5
_EXIT_POLL_INTERVAL = 0.002
_TRIES_TO_START = 3
_LONGEST_PAUSE_AFTER_A_FAILED_START = 30


class Children:
    """Used by the dispatcher's thread, whose selector watches the children's descriptors."""

    def __init__(
        self,
        size: int,
        template: Template,
        selector: BaseSelector,
        echo: Callable[[str], None],
        report: Callable[[Report], None],
        give_back: GiveBack,
        wake: Callable[[], None],
    ) -> None:
        self.slots: list[Slot] = []
        self.fatal_error = ""  # Set once no child can be started any more.
        self.size, self._template, self._selector = size, template, selector
        self.connects: dict[str, bool] = {}  # By job name: whether any run here has connected.
        self._echo, self._report, self._give_back, self._wake = echo, report, give_back, wake
        self._killed: set[Slot] = set()
        self.wanted = 0  # Children to start for jobs that are not claimed yet.
        self.failed_starts = 0  # Consecutive failures only.
        self._start_at = self._sweep_at = 0.0
        self._warned_about: set[str] = set()
        selector.register(template.descriptor, EVENT_READ, self._on_template_event)

    def idle(self) -> list[Slot]:
        """The idle children that may have a job, last used first, so that the rest can retire."""
        return self._all_idle()[: max(0, self.size - sum(bool(slot.claim) for slot in self.slots))]

    def _all_idle(self) -> list[Slot]:
        idle = [slot for slot in self.slots if slot.is_idle]
        return sorted(idle, key=lambda slot: (slot.is_used, slot.idle_since), reverse=True)

    def adjust(self, waiting_jobs: int) -> None:
        """Start a child for each job that has none, and one spare."""
        staying = [slot for slot in self.slots if slot.claim or not slot.is_exiting]
        if len(staying) < self.size and time.monotonic() >= self._start_at:
            free = sum(not slot.claim for slot in staying)
            booting = sum(not slot.has_booted for slot in staying)
            needed = waiting_jobs + max(1, self.wanted) - free
            room = min(self.size - len(staying), self._template.starts_at_once - booting)
            for _ in range(min(needed, room)):
                self._start_child()
        self.wanted = 0  # The claim that follows each child's boot sets this again.

    def start_batch(self, slot: Slot, batch: Sequence[Waiting]) -> None:
        slot.start(batch)
        if slot.channel.unsent:
            self._watch(slot, EVENT_READ | EVENT_WRITE)

    def next_deadline(self) -> float:
        if self._killed:
            return time.monotonic() + _EXIT_POLL_INTERVAL
        return min(
            [self._sweep_at, *(min(each.due_at, each.followers.deadline) for each in self.slots)]
        )

    def take_back_followers(self, now: float) -> None:
        for slot in self.slots:
            if now >= slot.followers.deadline:
                self._receive(slot)  # This has every start that the child announced in time.
                slot.followers.take_back()

    def enforce_deadlines(self, now: float) -> None:
        for slot in self.slots:
            if now >= slot.due_at:
                slot.on_deadline()
            if now >= slot.reap_by:
                self._kill(slot)
        for slot in [each for each in self._killed if each.has_ended()]:
            self._reap(slot)
        if now >= self._sweep_at:
            self._sweep_at = now + _SWEEP_INTERVAL
            self._retire_idle(now)
            if os.getpid() == 1:
                self._reap_orphans()

    def _start_child(self) -> None:
        try:
            # Allow more time after each failed start, in case the project is slow to load.
            slot = Slot(self._template, self._echo, self._give_back, 1 + self.failed_starts)
        except OSError as error:  # Out of memory, processes or file descriptors.
            self._note_failed_start(f"met {error}")
            return
        self.slots.append(slot)
        self._selector.register(
            slot.channel.descriptor, EVENT_READ, partial(self._on_channel_event, slot)
        )
        self._selector.register(slot.output.descriptor, EVENT_READ, partial(self._on_output, slot))

    def _watch(self, slot: Slot, events: int) -> None:
        self._selector.modify(
            slot.channel.descriptor, events, partial(self._on_channel_event, slot)
        )

    def _on_channel_event(self, slot: Slot, events: int) -> None:
        if events & EVENT_WRITE:
            slot.send_more()
            if not slot.channel.unsent:
                self._watch(slot, EVENT_READ)
        if events & EVENT_READ:
            self._receive(slot)

    def _receive(self, slot: Slot) -> None:
        had_booted = slot.has_booted
        try:
            for report in slot.receive():
                self._on_report(slot, report)
        except (EOFError, OSError):
            self._kill(slot)
        if slot.has_booted and not had_booted:
            self.failed_starts, self._start_at = 0, 0
            self._wake()

    def _on_output(self, slot: Slot, events: int) -> None:
        if slot.followers:
            self._receive(slot)  # Learn which job has printed. The child goes no further meanwhile.
        if not slot.output.read():
            self._selector.unregister(slot.output.descriptor)

    def _on_template_event(self, events: int) -> None:
        self._template.read_answers()
        if self._template.has_died:
            self._selector.unregister(self._template.descriptor)
            self._fail("The process that starts the children has died.")

    def _kill(self, slot: Slot) -> None:
        if slot not in self._killed:
            self._killed.add(slot)
            self._selector.unregister(slot.channel.descriptor)
            slot.kill()

    def _reap(self, slot: Slot) -> None:
        self._killed.remove(slot)
        with suppress(KeyError):
            self._selector.unregister(slot.output.descriptor)
        ending, report = slot.reap()
        self.slots.remove(slot)
        if report:
            self._on_report(slot, report)
        if not (slot.has_booted or slot.was_retired):
            self._note_failed_start(ending)

    def _retire_idle(self, now: float) -> None:
        idle, usable = self._all_idle(), self.idle()
        spare = next((slot for slot in idle if not slot.has_raised), None)
        for slot in idle:
            longest = _SWEEP_INTERVAL if slot.has_raised else LONGEST_IDLE
            is_surplus = slot.is_connected and slot not in usable  # The pool has been made smaller.
            if is_surplus or (slot is not spare and now - slot.idle_since > longest):
                slot.retire()

    def _reap_orphans(self) -> None:
        """Reap the orphans that PID 1 inherits in a container, such as those of a health probe."""
        ours = {self._template.pid, *(slot.process.pid for slot in self.slots)}
        with suppress(ChildProcessError, ProcessLookupError):
            while zombie := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                # A signal receiver started any zombie in our session, and will wait for it.
                if zombie.si_pid in ours or os.getsid(zombie.si_pid) == os.getsid(0):
                    return
                os.waitpid(zombie.si_pid, 0)

    def _on_report(self, slot: Slot, report: Report) -> None:
        handler, changed = report.claim.name, slot.changed
        if slot.last_job_was_connected or report.outcome in SUCCESSFUL:
            self.connects[handler] = slot.last_job_was_connected or self.connects.get(
                handler, False
            )
        self._report(report)
        if changed and handler not in self._warned_about:
            self._warned_about.add(handler)
            logger.warning("Job %s %s, so its process is replaced after each run", handler, changed)

    def _note_failed_start(self, ending: str) -> None:
        logger.warning("A child process %s while it was starting", ending)
        self.failed_starts += 1
        pause = min(self.failed_starts, _LONGEST_PAUSE_AFTER_A_FAILED_START)
        self._start_at = time.monotonic() + pause
        if self.failed_starts >= _TRIES_TO_START and not self.slots:
            self._fail("No child process can start. Their output is above.")

    def _fail(self, fatal_error: str) -> None:
        self.fatal_error = self.fatal_error or fatal_error
        self._wake()
