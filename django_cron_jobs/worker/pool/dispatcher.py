"""The thread that starts jobs and enforces their deadlines. It never waits on the database."""

import math
import os
import selectors
import time
from collections import deque
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from functools import partial
from typing import Any

from ...core import clock, logs
from ...core.runs import Claim, Failure, Report
from ...core.states import Outcome
from .backlog import Backlog
from .slot import Slot

logger = logs.get_logger("worker")

_PAUSE_AFTER_A_FAILED_START = 2
_LONGEST_WAIT = 3600


class Dispatcher:
    def __init__(self, size: int, echo: Callable[[str], None], wake: Callable[[], None]) -> None:
        self.slots: list[Slot] = []
        self.backlog = Backlog()
        self.reports: deque[Report] = deque()
        self.reported = self._announced = 0
        self.has_given_up = False  # No child is left, and new ones keep dying as they start.
        self._size, self._echo, self._wake = size, echo, wake
        self._failed_starts = 0  # In a row.
        self._spawn_at = 0.0
        self._stop_at = math.inf
        self._is_quitting = False
        self._orders: deque[Callable[[], None]] = deque()
        self._doorbell, self._button = os.pipe()
        os.set_blocking(self._button, False)
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._doorbell, selectors.EVENT_READ, self._obey)

    def order(self, method: Callable[..., None], *arguments: Any) -> None:
        """Have the thread call `method`. Safe from any other thread, and in a signal handler."""
        self._orders.append(partial(method, *arguments))
        with suppress(BlockingIOError):
            os.write(self._button, b".")

    def run(self) -> None:
        try:
            # Even with no child left: a claim that was under way at a stop must be handed back.
            while self.slots or not self._is_quitting:
                self._replenish()
                self._wait_for_events()
                self._enforce_deadlines()
                self._dispatch()
        finally:
            self._wake()

    def close(self) -> None:
        self._selector.close()
        os.close(self._doorbell)
        os.close(self._button)

    # Orders.

    def cancel(self, keys: Collection[tuple[int, str]], why: str) -> None:
        self._hand_back(self.backlog.remove(keys))
        for slot in self.slots:
            if slot.claim and slot.claim.key in keys:
                slot.stop(Outcome.CANCELLED, "Cancelled", why)

    def stop_by(self, deadline: float) -> None:
        self._stop_at = min(self._stop_at, deadline)

    def quit(self) -> None:
        self._stop_at, self._is_quitting = time.monotonic(), True

    # The steps of the loop.

    def _replenish(self) -> None:
        while self._is_short_handed and time.monotonic() >= self._spawn_at:
            try:
                slot = Slot(self._echo)
            except OSError as error:  # Out of memory, processes or file descriptors.
                self._note_failed_start(f"met {error}")
                continue
            self.slots.append(slot)
            self._selector.register(slot.pipe, selectors.EVENT_READ, partial(self._hear, slot))
            self._selector.register(slot.printed, selectors.EVENT_READ, partial(self._read, slot))

    def _wait_for_events(self) -> None:
        now = time.monotonic()
        deadlines = [now + _LONGEST_WAIT, self.backlog.deadline]
        deadlines += [slot.deadline for slot in self.slots]
        if self._is_short_handed:
            deadlines.append(self._spawn_at)
        if self._is_stopping and any(slot.is_in_service for slot in self.slots):
            deadlines.append(self._stop_at)
        for key, _ in self._selector.select(max(0, min(deadlines) - now)):
            if self._selector.get_map().get(key.fd) is key:  # Not buried just now.
                key.data()

    def _enforce_deadlines(self) -> None:
        now = time.monotonic()
        if self._is_stopping:
            self._hand_back(self.backlog.remove_all())
            for slot in self.slots:
                if not slot.claim:
                    slot.dismiss()
                elif now >= self._stop_at:
                    slot.stop(Outcome.INTERRUPTED, "Interrupted", "its worker was shutting down")
        self._hand_back(self.backlog.remove_overdue(now))
        for slot in self.slots:
            if now >= slot.deadline:
                slot.on_deadline()

    def _dispatch(self) -> None:
        for slot in self.slots:
            if self.backlog and slot.is_in_service and not slot.claim:
                with suppress(OSError):  # It has died, and is about to be buried.
                    self._start(self.backlog.first, slot)
                    self.backlog.remove_first()
        # While there is work in hand, reports pile up, to be written together.
        if self._announced < self.reported and not self.backlog:
            self._announced = self.reported
            self._wake()

    def _start(self, claim: Claim, slot: Slot) -> None:
        try:
            slot.start(claim)
        except RecursionError:  # Only SQL can have stored such a payload.
            failure = Failure("InvalidPayload", "it is nested too deeply", permanent=True)
            self._report(Report(claim, clock.now(), failure=failure))

    # Events.

    def _obey(self) -> None:
        os.read(self._doorbell, 4096)
        while self._orders:
            self._orders.popleft()()

    def _hear(self, slot: Slot) -> None:
        try:
            report = slot.receive()
        except (EOFError, OSError):
            report = self._bury(slot)
        else:
            self._failed_starts = 0
        if report:
            self._report(report)
        else:
            self._wake()  # A child has come or gone.

    def _read(self, slot: Slot) -> None:
        if not slot.read_output():
            self._selector.unregister(slot.printed)

    def _bury(self, slot: Slot) -> Report | None:
        self.slots.remove(slot)
        self._selector.unregister(slot.pipe)
        with suppress(KeyError):
            self._selector.unregister(slot.printed)
        ending, report = slot.reap()
        if not (slot.has_booted or self._is_stopping):
            self._note_failed_start(ending)
        return report

    def _note_failed_start(self, ending: str) -> None:
        logger.warning("A child process %s while it was starting", ending)
        self._failed_starts += 1
        self._spawn_at = time.monotonic() + _PAUSE_AFTER_A_FAILED_START
        self.has_given_up = self._failed_starts > self._size and not self.slots
        self._wake()

    def _hand_back(self, claims: Iterable[Claim]) -> None:
        for claim in claims:
            self._report(Report(claim, clock.now()))

    def _report(self, report: Report) -> None:
        self.reports.append(report)
        self.reported += 1

    @property
    def _is_stopping(self) -> bool:
        return self._stop_at < math.inf

    @property
    def _is_short_handed(self) -> bool:
        return len(self.slots) < self._size and not (self._is_stopping or self.has_given_up)
