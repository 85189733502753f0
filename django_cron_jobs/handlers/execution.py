"""Calling a handler. The worker's children and the test kit both come through here."""

import asyncio
import inspect
import os
import sysconfig
import traceback
from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from asgiref.sync import async_to_sync

from .. import signals
from ..core import clock, logs, payloads, registry, values
from ..core.meters import Meter, current_meter
from ..core.retries import Snooze
from ..core.runs import Claim, Failure, Report, Run, current_run
from ..core.states import Outcome
from ..core.text import abridged, clip
from ..exceptions import InvalidInputError, JobStopped, RetryableError
from . import discovery

logger = logs.get_logger("handlers")

OWN_FOLDER = f"{Path(__file__).parents[1]}{os.sep}"
_LIBRARY_FOLDERS = (OWN_FOLDER, *map(sysconfig.get_path, ["stdlib", "purelib", "platlib"]))
_MAX_CAUSE_LENGTH = 200
_NOTHING = nullcontext()


@dataclass
class Stop:
    """A request that this process stop its job. Only a worker's child ever gets one."""

    reason: str = ""
    can_land: bool = False  # The handler is running.
    has_landed: bool = False  # So what the handler then returns or raises counts for nothing.


stop = Stop()


async def _await(awaitable: Awaitable[Any]) -> Any:
    return await awaitable


wait_for: Callable[[Awaitable[Any]], Any] = async_to_sync(_await)  # A child has a better way.


def execute(
    claim: Claim, meter: Meter, around: AbstractContextManager[None] = _NOTHING
) -> tuple[Report, BaseException | None]:
    """Run a claimed job. Call it in a context of its own. Also returns what the handler raised."""
    run, started_at, raised = claim.run, clock.now(), None
    current_run.set(run)
    current_meter.set(meter)
    try:
        signals.job_started.send_robust(Run, run=run)
        with around:
            returned = _call(claim)
    except Snooze as snooze:
        report = Report(claim, clock.now(), Outcome.SNOOZED, started_at, snooze=snooze.delay)
    except (Exception, SystemExit, asyncio.CancelledError, JobStopped) as error:
        failure, raised = _describe(error, registry.handlers.get(claim.name)), error
        report = Report(claim, clock.now(), Outcome.FAILED, started_at, None, failure)
    else:
        report = Report(claim, clock.now(), Outcome.COMPLETED, started_at, _storable(returned))
    report.progress = meter.read()
    return report, raised


def log_exception(claim: Claim, error: BaseException) -> None:
    """Log where the exception still exists, so that an error tracker sees its real frames."""
    message = "Job %s #%s raised an exception"
    logger.error(message, claim.name, claim.job_id, exc_info=error, extra=logs.about(claim))


def error_type(error: BaseException) -> str:
    kind = type(error)
    path = f"{kind.__module__}.{kind.__qualname__}"
    return clip(path.removeprefix("builtins."), _MAX_CAUSE_LENGTH)


def _call(claim: Claim) -> Any:
    try:
        stop.can_land = True
        if stop.reason:  # It came just before.
            stop.has_landed = True
            raise JobStopped(stop.reason)
        return awaiting(_handler(claim.name).call(claim))
    finally:
        stop.can_land = False


def _handler(name: str) -> registry.Handler:
    if handler := discovery.find_handler(name):
        return handler
    raise LookupError(
        f"The worker has a handler named {name!r}, but its child process has not. Either the "
        "code has changed since the worker started, or no app's jobs.py imports that handler."
    )


def awaiting(result: object) -> Any:
    """What a handler returned or, if it is async, what it comes to."""
    return wait_for(result) if inspect.isawaitable(result) else result


def _storable(result: object) -> Any:
    if result is None:
        return None
    # The work is done, so nothing here may raise and have it done again.
    try:
        return payloads.plain_json("result", result)
    except Exception as error:
        with suppress(Exception):
            logger.warning("Only a description of the result is kept. %s", error)
    try:
        return clip(abridged(result, 200), 2000)
    except Exception:
        return f"<{type(result).__name__}>"


def _describe(error: BaseException, handler: registry.Handler | None) -> Failure:
    report = traceback.TracebackException.from_exception(error)
    frames = report.stack
    while frames and frames[0].filename.startswith(OWN_FOLDER):
        del frames[0]
    return Failure(
        type=error_type(error),
        message=_describe_exit(error) if isinstance(error, SystemExit) else str(report),
        place=clip(_place(frames), _MAX_CAUSE_LENGTH),
        traceback="".join(report.format()),
        permanent=bool(handler and not handler.retries(error)),
        retry_after=_chosen_delay(error),
    )


def _describe_exit(ending: SystemExit) -> str:
    code = ending.code or 0
    return f"exit status {code}" if isinstance(code, int) else str(code)


def _place(frames: traceback.StackSummary) -> str:
    """The innermost line of the project's own code, which is where a bug would be fixed."""
    own = [frame for frame in frames if not frame.filename.startswith(_LIBRARY_FOLDERS)]
    for frame in reversed(own or frames):
        path = "/".join(frame.filename.split("/")[-2:])  # The rest differs between deploys.
        return f"{path}:{frame.lineno} in {frame.name}"
    return ""


def _chosen_delay(error: BaseException) -> float | None:
    delay = getattr(error, "delay", None) if isinstance(error, RetryableError) else None
    try:
        return None if delay is None else values.seconds("RetryableError delay", delay)
    except InvalidInputError as problem:
        logger.warning("The usual backoff applies. %s", problem)
        return None
