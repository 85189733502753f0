"""The thread that starts jobs and enforces their deadlines. It never waits on the database."""

import math
import os
import selectors
import threading
import time
from collections import deque
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from functools import partial
from typing import Any

from django.core.management import CommandError

from ...handlers.attempts import Claim, ClaimKey, LiveOutput, Report
from ...states import Outcome
from ...util import clock
from .backlog import Backlog, Waiting
from .children import Children
from .slot import Slot, Stop
from .template import Template

# A job that waits this long for a slot is handed back, so that another worker can take it.
LONGEST_WAIT_FOR_A_SLOT = 0.5
_REPORTS_GATHER_FOR = 0.001  # Or each job of a batch would wake this thread.
_QUICK_JOB = timedelta(seconds=0.5)
_SHUTDOWN = Stop("shutdown", Outcome.INTERRUPTED, "Interrupted", "its worker was shutting down")


class Dispatcher:
    """Public methods need no lock: they only read the thread's state, or queue a command for it."""

    def __init__(
        self, size: int, template: Template, echo: Callable[[str], None], wake: Callable[[], None]
    ) -> None:
        self._backlog = Backlog()
        self._awaiting_new_children = Backlog()  # Jobs that none of the idle children suited.
        self._reports: deque[Report] = deque()
        self._submitted = self._reported = self._announced = 0
        self._thread = threading.Thread(target=self._run, name="cron-jobs-pool", daemon=True)
        self._wake = wake
        self._stop_at = self._lease_ends_at = self._freeze_at = math.inf
        self._is_quitting = False
        self._commands: deque[Callable[[], None]] = deque()
        self._commands_read, self._commands_write = os.pipe()
        os.set_blocking(self._commands_write, False)
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._commands_read, selectors.EVENT_READ, self._run_commands)
        self._children = Children(
            size, template, self._selector, echo, self._report, self._backlog.add, wake
        )

    def __enter__(self) -> None:
        self._thread.start()

    def __exit__(self, *exc_info: object) -> None:
        self._is_quitting = True
        self.wind_down(time.monotonic())
        self._thread.join()
        self._selector.close()
        os.close(self._commands_read)
        os.close(self._commands_write)

    @property
    def size(self) -> int:
        """The most jobs that may run at once."""
        return self._children.size

    def resize(self, size: int) -> None:
        self._children.size = size
        self._enqueue_command(lambda: None)

    @property
    def slots(self) -> list[Slot]:
        """Only to be read."""
        return list(self._children.slots)

    def connects(self, job_name: str) -> bool | None:
        """Whether such a job has used a database connection here. None until one has ended."""
        return self._children.connects.get(job_name)

    @property
    def capacity(self) -> int:
        """How many jobs the booted children can run at once."""
        serving = sum(bool(slot.claim) or slot.is_idle for slot in self.slots)
        return min(self.size, serving + len(self._awaiting_new_children))

    @property
    def load(self) -> int:
        """How many jobs are running, or waiting for a slot."""
        return self._submitted - self._reported

    @property
    def uncollected(self) -> int:
        return len(self._reports)

    @property
    def running(self) -> dict[ClaimKey, datetime]:
        starts = [(slot.claim, slot.started_at) for slot in self.slots]
        return {claim.key: at for claim, at in starts if claim and at}

    @property
    def fatal_error(self) -> str:
        return self._children.fatal_error

    @property
    def cannot_start_children(self) -> bool:
        return bool(self._children.failed_starts) and not self.capacity

    def check(self) -> None:
        if not self._thread.is_alive():
            raise CommandError("The thread that tends the child processes has failed.")

    def submit(self, claims: Sequence[Claim], lease_ends_at: float) -> None:
        """Run these jobs. A job that finds no slot in time is reported as unstarted."""
        # No job may start after the lease ends, because another worker may then have claimed it.
        self._lease_ends_at = lease_ends_at
        if claims:
            self._submitted += len(claims)
            start_by = min(time.monotonic() + LONGEST_WAIT_FOR_A_SLOT, lease_ends_at)
            self._enqueue_command(self._backlog.add, [Waiting(each, start_by) for each in claims])

    def expect(self, jobs: int) -> None:
        """Start children for pending jobs, which the worker claims as each child boots."""
        if jobs:
            self._enqueue_command(setattr, self._children, "wanted", jobs)

    def take_live_output(self) -> dict[ClaimKey, LiveOutput]:
        """The new output of slow jobs. It is read without a lock; the next call corrects a race."""
        since = clock.now() - _QUICK_JOB
        busy = [(slot, slot.claim, slot.started_at) for slot in self.slots]
        latest = [
            (slot, claim, slot.live_output())
            for slot, claim, at in busy
            if claim and at and at < since and slot.output.has_news
        ]
        return {claim.key: each for slot, claim, each in latest if slot.claim is claim}

    def collect(self) -> list[Report]:
        return [self._reports.popleft() for _ in range(len(self._reports))]

    def cancel(self, keys: Collection[ClaimKey], why: str) -> None:
        self._enqueue_command(self._cancel, keys, why)

    def recall(self, is_chosen: Callable[[Claim], bool]) -> None:
        """Report the chosen jobs as unstarted, if they are still waiting for a slot."""
        self._enqueue_command(self._recall, is_chosen)

    def run_exclusive_jobs_until(self, instant: float) -> None:
        """Freeze them then. A later call with a later time thaws them."""
        self._enqueue_command(self._postpone_freezing, instant)

    def wind_down(self, deadline: float) -> None:
        """Start nothing more, and interrupt what still runs at `deadline`."""
        self._stop_at = min(self._stop_at, deadline)
        if self._thread.is_alive():  # After the thread has ended, the command pipe may be closed.
            self._enqueue_command(lambda: None)

    def _enqueue_command(self, method: Callable[..., None], *arguments: Any) -> None:
        """Have the thread call `method`. Safe from any other thread, and in a signal handler."""
        self._commands.append(partial(method, *arguments))
        with suppress(BlockingIOError):
            os.write(self._commands_write, b".")

    # The methods below run in the dispatcher's thread.

    def _run(self) -> None:
        try:
            # Run until told to quit, even with no children, so that a late claim is handed back.
            while self._children.slots or not self._is_quitting:
                if not self._is_stopping:
                    self._children.adjust(len(self._backlog) + len(self._awaiting_new_children))
                self._wait_for_events()
                self._enforce_deadlines()
                self._dispatch()
        finally:
            self._wake()

    def _recall(self, is_chosen: Callable[[Claim], bool]) -> None:
        for queue in self._backlog, self._awaiting_new_children:
            self._hand_back(queue.remove_if(lambda job: is_chosen(job.claim)))

    def _cancel(self, keys: Collection[ClaimKey], why: str) -> None:
        self._recall(lambda claim: claim.key in keys)
        for slot in self._children.slots:
            if slot.claim and slot.claim.key in keys:
                slot.stop(Stop("cancelled", Outcome.CANCELLED, "Cancelled", why))

    def _postpone_freezing(self, instant: float) -> None:
        self._freeze_at = instant
        if time.monotonic() < instant:
            for slot in self._children.slots:
                slot.thaw()

    def _wait_for_events(self) -> None:
        if any(slot.followers for slot in self._children.slots):
            time.sleep(_REPORTS_GATHER_FOR)
        now = time.monotonic()
        deadline = min(self._backlog.deadline, self._children.next_deadline())
        for instant in self._stop_at, self._freeze_at:
            if instant > now:
                deadline = min(deadline, instant)
        for key, events in self._selector.select(max(0, deadline - now)):
            key.data(events)

    def _run_commands(self, events: int) -> None:
        os.read(self._commands_read, 4096)
        while self._commands:
            self._commands.popleft()()

    def _enforce_deadlines(self) -> None:
        now = time.monotonic()
        self._children.take_back_followers(now)
        for queue in self._backlog, self._awaiting_new_children:
            self._hand_back(queue.remove_due_by(math.inf if self._is_stopping else now))
        if self._is_stopping:
            for slot in self._children.slots:
                if not slot.claim:
                    slot.retire()
                elif now >= self._stop_at and not slot.followers:
                    slot.stop(_SHUTDOWN)
                else:
                    slot.stop_at_next_save()  # This also ends its batch.
        if now >= self._freeze_at:
            for slot in self._children.slots:
                if slot.claim and slot.claim.is_exclusive:
                    slot.freeze()
        self._children.enforce_deadlines(now)

    def _dispatch(self) -> None:
        if self._backlog or self._awaiting_new_children:
            idle = self._children.idle()
            while self._awaiting_new_children and self._start_first(
                self._awaiting_new_children, idle
            ):
                pass
            while self._backlog and idle:
                if not self._start_first(self._backlog, idle):
                    idle.pop().retire()  # Make room for a new child.
                    self._awaiting_new_children.add(
                        [Waiting(self._backlog.pop(0).claim, self._lease_ends_at)]
                    )
        # Wake the supervisor only when the backlog is empty, so that it writes reports in batches.
        if self._announced < self._reported and not self._backlog:
            self._announced = self._reported
            self._wake()

    def _start_first(self, queue: Backlog, idle: list[Slot]) -> bool:
        """Start the queue's first job, or drop it if too late. False if no idle child suits it."""
        first, start_by = queue[0]
        # A dead child's followers may have come back since the queue's deadlines were enforced.
        is_too_late = self._is_stopping or time.monotonic() >= start_by
        if is_too_late or (first.expires_at and first.has_expired(clock.now())):
            self._hand_back([queue.pop(0).claim])
            return True
        slot = next((each for each in idle if each.suits(first)), None)
        if slot:
            share = (len(queue) - len(idle)) // self.size  # Leave jobs for the other children.
            batch = queue.next_batch(max(0, min(share, slot.followers.room)))
            idle.remove(slot)
            with suppress(OSError):  # If the child has died, the jobs stay queued for the next.
                self._children.start_batch(slot, batch)
                del queue[: len(batch)]
        return slot is not None

    def _hand_back(self, claims: Iterable[Claim]) -> None:
        for claim in claims:
            self._report(Report(claim, clock.now()))

    def _report(self, report: Report) -> None:
        self._reports.append(report)
        self._reported += 1

    @property
    def _is_stopping(self) -> bool:
        return self._stop_at < math.inf or bool(self._children.fatal_error)
