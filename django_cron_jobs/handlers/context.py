"""The context of the running job, and what a handler can call or raise to use it."""

import math
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from datetime import datetime
from functools import cached_property
from inspect import isawaitable
from typing import Any, Protocol

from asgiref.sync import async_to_sync
from django.db import connections

from ..db.dialects import dialect_of
from ..exceptions import InvalidInputError
from ..util import clock, values
from ..util.masking import Secrets
from ..util.text import abridged, clip
from .attempts import Claim, Run

_LONGEST_MESSAGE = 200


@async_to_sync
async def _run_in_new_loop(awaitable: Awaitable[Any]) -> Any:
    return await awaitable


class Suspended(BaseException):
    """Leaves a handler that is going to be called again at `until`, and then resume."""

    def __init__(self, until: datetime) -> None:
        super().__init__(until)
        self.until = until


class SavedWork(Protocol):
    """What this layer needs of the Journal in engine/jobs/journal.py."""

    @property
    def state(self) -> Any: ...

    def run_atomically(self, handler: Callable[[], Any]) -> Any: ...


class CurrentJob(Run):
    """What `current_job()` returns."""

    __slots__ = ("_context",)
    _context: "JobContext"

    @property
    def payload(self) -> Any:
        return self._context.claim.read_typed_payload()

    @property
    def state(self) -> Any:
        """What the last `checkpoint` saved, or None."""
        return self._context.journal.state


class JobContext:
    """The state of one attempt. A worker's child makes one for each job, as does the test kit."""

    def __init__(
        self,
        claim: Claim,
        secrets: Secrets,
        open_journal: Callable[["JobContext"], SavedWork],
        run_async: Callable[[Awaitable[Any]], Any] = _run_in_new_loop,
    ) -> None:
        self.claim, self.secrets, self._open_journal = claim, secrets or Secrets(), open_journal
        self.on_secrets: Callable[[Secrets], None] = lambda secrets: None  # Those of a step.
        self.stop_reason = ""  # Set when the worker asks the job to stop.
        self.is_in_handler = False  # JobStopped may be raised only while this is true.
        self.was_stopped = False  # JobStopped was raised, so the handler's own outcome is ignored.
        self.on_first_progress: Callable[[], None] = lambda: None
        self.step, self.has_advanced = "", False
        # Told of each change of step, and whether the job has made progress since the last call.
        self.relay_step: Callable[[str, bool], None] = lambda step, has_advanced: None
        self.advanced_at: datetime | None = None  # When its timeout last began.
        self.longest_stretch: float | None = None  # The most seconds that went by without progress.
        self.is_worker_stopping: Callable[[], bool] = lambda: False
        self.interrupts_on_progress = False  # For the test kit.
        # What a save or a wait has raised to leave the handler. Catching it changes no outcome.
        self.interruption: BaseException | None = None
        # While `gather` calls its function: the columns for new jobs, and the ids that they got.
        self.gathering: tuple[dict[str, Any], list[int]] | None = None
        self.outer_transactions: dict[str, int] = {}  # How deep a test's are, by alias.
        self._progress: tuple[float, float | None, str] | None = None
        self._run_async = run_async

    @cached_property
    def run(self) -> CurrentJob:
        run = self.claim.as_run(CurrentJob)
        object.__setattr__(run, "_context", self)
        return run

    @cached_property
    def journal(self) -> SavedWork:
        return self._open_journal(self)

    def show_step(self, step: str) -> None:
        self.step = step
        self.relay_step(step, False)

    def advance(self) -> None:
        """Begin the timeout afresh, because the job has made progress."""
        self.has_advanced = True
        self.end_stretch(clock.now())
        self.relay_step(self.step, True)

    def end_stretch(self, now: datetime) -> None:
        seconds = (now - (self.advanced_at or now)).total_seconds()
        self.advanced_at, self.longest_stretch = now, max(seconds, self.longest_stretch or 0)

    def open_transactions(self) -> list[str]:
        """The aliases on which the handler has begun a transaction through Django."""
        return [
            each.alias
            for each in connections.all(initialized_only=True)
            if len(each.atomic_blocks) > self.outer_transactions.get(each.alias, 0)
            or (
                each.connection
                and not (each.autocommit or each.in_atomic_block)
                and dialect_of(each).is_in_transaction()
            )
        ]

    def wait_for(self, returned: object) -> Any:
        """The value that a handler returned, awaited if the handler is async."""
        return self._run_async(returned) if isawaitable(returned) else returned

    def set_progress(self, done: float, total: float | None, message: str) -> None:
        is_first, self._progress = self._progress is None, (done, total, message)
        if is_first:
            self.on_first_progress()

    @property
    def progress(self) -> dict[str, Any] | None:
        # Formatted on reading, so that progress() stays cheap inside a tight loop.
        if (latest := self._progress) is None:
            return None
        done, total, message = latest
        return {
            "done": done,
            "total": total,
            "message": clip(self.secrets.hide(message), _LONGEST_MESSAGE),
        }


current: ContextVar[JobContext | None] = ContextVar("django_cron_jobs.context", default=None)


def current_job() -> CurrentJob | None:
    """The job that is running here, or None when a handler was called as a plain function."""
    return context.run if (context := current.get()) else None


def progress(done: float, total: float | None = None, message: str = "") -> None:
    """Say how far the running job has come. It is cheap, and outside a job it does nothing."""
    if context := current.get():
        context.set_progress(
            _number("done", done),
            None if total is None else _number("total", total),
            message if type(message) is str else str(message or ""),
        )


class Snooze(Exception):
    """Raise in a handler to run again after `delay`, without spending an attempt."""

    def __init__(self, delay: values.Duration) -> None:
        super().__init__(delay)
        self.delay = values.seconds("Snooze delay", delay)


class Skip(Exception):
    """Raise in a handler to say that there was nothing to do. It is no failure."""

    def __init__(self, reason: object = "") -> None:
        super().__init__(reason)
        self.reason = str(reason or "There was nothing to do.")


def _number(field: str, value: Any) -> float:
    if type(value) is int and abs(value) < 2**63:
        return value
    try:
        if math.isfinite(value):
            return float(value)
    except (TypeError, ValueError, OverflowError):
        pass
    raise InvalidInputError(field, f"{abridged(value)} is not a number.")
