"""How many children there are: they start as work needs them, and leave when it does not."""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from selectors import EVENT_READ, EVENT_WRITE, BaseSelector

from ...handlers.attempts import Claim, Report
from ...util import logs
from .forking import Template
from .slot import Slot
from .start_method import Launcher

logger = logs.get_logger("worker")

LONGEST_IDLE = 20
_TIDY_INTERVAL = 0.5
_EXIT_POLL_INTERVAL = 0.002
_TRIES_TO_START = 3
_LONGEST_PAUSE_AFTER_A_FAILED_START = 30


class Children:
    """Belongs to the dispatcher's thread, and registers its descriptors with that selector."""

    def __init__(
        self,
        size: int,
        launcher: Launcher,
        selector: BaseSelector,
        echo: Callable[[str], None],
        report: Callable[[Report], None],
        wake: Callable[[], None],
    ) -> None:
        self.slots: list[Slot] = []
        self.fatal_error = ""  # Why no child can be started any more, if none can.
        self._size, self._launcher, self._selector = size, launcher, selector
        self._echo, self._report, self._wake = echo, report, wake
        self._dying: set[Slot] = set()
        self._wanted = 0  # Children to start for jobs that are not claimed yet.
        self.failed_starts = 0  # In a row.
        self._start_at = self._tidy_at = 0.0
        self._have_changed_a_process: set[str] = set()
        if isinstance(launcher, Template):
            selector.register(
                launcher.descriptor, EVENT_READ, partial(self._hear_template, launcher)
            )

    def idle(self) -> list[Slot]:
        """The warmest first, so that the others can leave, and an unused one stays so."""
        idle = [slot for slot in self.slots if slot.is_idle]
        return sorted(idle, key=lambda slot: (slot.is_used, slot.idle_since), reverse=True)

    def want(self, count: int) -> None:
        self._wanted = count

    def adjust(self, waiting_jobs: int) -> None:
        """Start a child for each job that has none, and one to stand ready."""
        staying = [slot for slot in self.slots if slot.claim or not slot.is_leaving]
        if len(staying) < self._size and time.monotonic() >= self._start_at:
            free = sum(not slot.claim for slot in staying)
            booting = sum(not slot.has_booted for slot in staying)
            needed = waiting_jobs + max(1, self._wanted) - free
            room = min(self._size - len(staying), self._launcher.starts_at_once - booting)
            for _ in range(min(needed, room)):
                self._start_child()
        self._wanted = 0  # Each child that boots leads to a claim, which asks again.

    def start_job(self, slot: Slot, claim: Claim) -> None:
        slot.start(claim)
        if slot.channel.unsent:
            self._watch(slot, EVENT_READ | EVENT_WRITE)

    def next_deadline(self) -> float:
        if self._dying:
            return time.monotonic() + _EXIT_POLL_INTERVAL
        return min([self._tidy_at, *(slot.deadline for slot in self.slots)])

    def enforce_deadlines(self, now: float) -> None:
        for slot in self.slots:
            if now >= slot.deadline:
                slot.on_deadline()
            if now >= slot.bury_by:
                self._hang_up(slot)
        for slot in [each for each in self._dying if each.is_gone]:
            self._bury(slot)
        if now >= self._tidy_at:
            self._tidy_at = now + _TIDY_INTERVAL
            self._dismiss_the_idle(now)
            if os.getpid() == 1:
                self._reap_orphans()

    def _start_child(self) -> None:
        try:
            # A child that was too slow to load may only have needed longer.
            slot = Slot(self._launcher, self._echo, slowness=1 + self.failed_starts)
        except OSError as error:  # Out of memory, processes or file descriptors.
            self._note_failed_start(f"met {error}")
            return
        self.slots.append(slot)
        self._selector.register(slot.channel.descriptor, EVENT_READ, partial(self._hear, slot))
        self._selector.register(slot.printed, EVENT_READ, partial(self._read, slot))

    def _watch(self, slot: Slot, events: int) -> None:
        self._selector.modify(slot.channel.descriptor, events, partial(self._hear, slot))

    def _hear(self, slot: Slot, events: int) -> None:
        if events & EVENT_WRITE:
            slot.send_more()
            if not slot.channel.unsent:
                self._watch(slot, EVENT_READ)
        if not events & EVENT_READ:
            return
        had_booted = slot.has_booted
        try:
            report = slot.receive()
        except (EOFError, OSError):
            self._hang_up(slot)
            return
        if report:
            self._note_change(report.claim.name, slot.changed)
            self._report(report)
        elif slot.has_booted and not had_booted:
            self.failed_starts, self._start_at = 0, 0
            self._wake()

    def _read(self, slot: Slot, events: int) -> None:
        if not slot.read_output():
            self._selector.unregister(slot.printed)

    def _hear_template(self, template: Template, events: int) -> None:
        template.hear()
        if template.has_died:
            self._selector.unregister(template.descriptor)
            self._give_up("The process from which children are forked has died.")

    def _hang_up(self, slot: Slot) -> None:
        if slot not in self._dying:
            self._dying.add(slot)
            self._selector.unregister(slot.channel.descriptor)
            slot.kill()

    def _bury(self, slot: Slot) -> None:
        self._dying.remove(slot)
        with suppress(KeyError):
            self._selector.unregister(slot.printed)
        ending, report = slot.bury()
        self.slots.remove(slot)
        if report:
            self._report(report)
        if not (slot.has_booted or slot.was_dismissed):
            self._note_failed_start(ending)

    def _dismiss_the_idle(self, now: float) -> None:
        idle = self.idle()
        stays_ready = next((slot for slot in idle if not slot.is_tainted), None)
        for slot in idle:
            longest = _TIDY_INTERVAL if slot.is_tainted else LONGEST_IDLE
            if slot is not stays_ready and now - slot.idle_since > longest:
                slot.dismiss()

    def _reap_orphans(self) -> None:
        """As a container's first process, we inherit whatever a job has left behind."""
        ours = {slot.process.pid for slot in self.slots}
        with suppress(ChildProcessError, ProcessLookupError):
            while zombie := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                # One in our own session was started by a receiver, which is about to wait for it.
                if zombie.si_pid in ours or os.getsid(zombie.si_pid) == os.getsid(0):
                    return
                os.waitpid(zombie.si_pid, 0)

    def _note_change(self, handler: str, changed: str) -> None:
        if changed and handler not in self._have_changed_a_process:
            self._have_changed_a_process.add(handler)
            logger.warning(
                "Job %s changed %s, so its process is replaced after each run", handler, changed
            )

    def _note_failed_start(self, ending: str) -> None:
        logger.warning("A child process %s while it was starting", ending)
        self.failed_starts += 1
        pause = min(self.failed_starts, _LONGEST_PAUSE_AFTER_A_FAILED_START)
        self._start_at = time.monotonic() + pause
        if self.failed_starts >= _TRIES_TO_START and not self.slots:
            self._give_up("No child process can start. Their output is above.")

    def _give_up(self, fatal_error: str) -> None:
        self.fatal_error = self.fatal_error or fatal_error
        self._wake()
