"""The thread that starts jobs and enforces their deadlines. It never waits on the database."""

import math
import os
import selectors
import threading
import time
from collections import deque
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from datetime import datetime
from functools import partial
from typing import Any

from django.core.management import CommandError

from ...core import clock, logs
from ...core.runs import Claim, Failure, Report
from ...core.states import Outcome
from .backlog import Backlog
from .slot import Slot

logger = logs.get_logger("worker")

_PAUSE_AFTER_A_FAILED_START = 2
_LONGEST_WAIT = 3600


class Dispatcher:
    """Public methods only read the thread's state, or leave it an order, so they need no lock."""

    def __init__(self, size: int, echo: Callable[[str], None], wake: Callable[[], None]) -> None:
        self.has_given_up = False  # No child is left, and new ones keep dying as they start.
        self.slots: list[Slot] = []
        self.backlog = Backlog()
        self.reports: deque[Report] = deque()
        self.submitted = self.reported = self._announced = 0
        self._thread = threading.Thread(target=self._run, name="cron-jobs-pool", daemon=True)
        self._size, self._echo, self._wake = size, echo, wake
        self._failed_starts = 0  # In a row.
        self._spawn_at = 0.0
        self._stop_at = math.inf
        self._is_quitting = False
        self._orders: deque[Callable[[], None]] = deque()
        self._orders_signal, self._orders_trigger = os.pipe()
        os.set_blocking(self._orders_trigger, False)
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._orders_signal, selectors.EVENT_READ, self._run_orders)

    def __enter__(self) -> None:
        self._thread.start()

    def __exit__(self, *exc_info: object) -> None:
        self._is_quitting = True
        self.wind_down(time.monotonic())
        self._thread.join()
        self._selector.close()
        os.close(self._orders_signal)
        os.close(self._orders_trigger)

    @property
    def capacity(self) -> int:
        return sum(slot.is_in_service for slot in list(self.slots))

    @property
    def load(self) -> int:
        """The jobs that are running or waiting here."""
        return self.submitted - self.reported

    @property
    def running(self) -> dict[tuple[int, str], datetime]:
        starts = [(slot.claim, slot.started_at) for slot in list(self.slots)]
        return {claim.key: at for claim, at in starts if claim and at}

    def check(self) -> None:
        if not self._thread.is_alive():
            raise CommandError("The thread that tends the child processes has failed.")

    def submit(self, claims: Sequence[Claim], start_by: float) -> None:
        """Run these jobs. Any that has no slot by `start_by` is reported unstarted."""
        if claims:
            self.submitted += len(claims)
            self._order(self.backlog.add, claims, start_by)

    def collect(self) -> list[Report]:
        return [self.reports.popleft() for _ in range(len(self.reports))]

    def cancel(self, keys: Collection[tuple[int, str]], why: str) -> None:
        self._order(self._cancel, keys, why)

    def wind_down(self, deadline: float) -> None:
        """Start nothing more, and interrupt what still runs at `deadline`."""
        self._stop_at = min(self._stop_at, deadline)
        self._order(lambda: None)

    def _order(self, method: Callable[..., None], *arguments: Any) -> None:
        """Have the thread call `method`. Safe from any other thread, and in a signal handler."""
        self._orders.append(partial(method, *arguments))
        with suppress(BlockingIOError):
            os.write(self._orders_trigger, b".")

    # The thread.

    def _run(self) -> None:
        try:
            # Even with no child left: a claim that was under way at a stop must be handed back.
            while self.slots or not self._is_quitting:
                self._replenish()
                self._wait_for_events()
                self._enforce_deadlines()
                self._dispatch()
        finally:
            self._wake()

    def _cancel(self, keys: Collection[tuple[int, str]], why: str) -> None:
        self._hand_back(self.backlog.remove_if(lambda claim, _: claim.key in keys))
        for slot in self.slots:
            if slot.claim and slot.claim.key in keys:
                slot.stop(Outcome.CANCELLED, "Cancelled", why)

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
            if self._selector.get_map().get(key.fd) is key:  # An earlier event may have closed it.
                key.data()

    def _enforce_deadlines(self) -> None:
        now = time.monotonic()
        if self._is_stopping:
            for slot in self.slots:
                if not slot.claim:
                    slot.dismiss()
                elif now >= self._stop_at:
                    slot.stop(Outcome.INTERRUPTED, "Interrupted", "its worker was shutting down")
        self._hand_back(self.backlog.remove_due_by(math.inf if self._is_stopping else now))
        for slot in self.slots:
            if now >= slot.deadline:
                slot.on_deadline()

    def _dispatch(self) -> None:
        for slot in self.slots:
            if self.backlog and slot.is_in_service and not slot.claim:
                with suppress(OSError):  # It has died, and is about to be buried.
                    self._start(self.backlog.first, slot)
                    del self.backlog[0]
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

    def _run_orders(self) -> None:
        os.read(self._orders_signal, 4096)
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
