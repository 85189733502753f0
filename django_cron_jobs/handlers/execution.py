"""Calling a handler. The worker's children and the test kit both come through here."""

import asyncio
import os
import sysconfig
import traceback
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

from django.db import connections
from django.db.transaction import TransactionManagementError

from .. import signals
from ..db.dialects import dialect_of
from ..exceptions import InvalidInputError, JobStopped, RetryableError
from ..states import Outcome
from ..util import clock, logs, values
from ..util.masking import Secrets
from ..util.text import clip
from . import discovery, payloads, registry
from .attempts import Claim, Failure, Report, Run
from .context import JobContext, Snooze, current

logger = logs.get_logger("handlers")

OWN_FOLDER = f"{Path(__file__).parents[1]}{os.sep}"
_LIBRARY_FOLDERS = (OWN_FOLDER, *map(sysconfig.get_path, ["stdlib", "purelib", "platlib"]))
_MAX_CAUSE_LENGTH = 200
_NOTHING = nullcontext()


def secrets_in(claim: Claim) -> Secrets:
    if payloads.POSITIONAL in claim.payload_json:
        with suppress(Exception):  # `execute` tries again, and reports the error.
            discovery.find_handler(claim.name)  # Its parameters say which arguments are secret.
    return registry.secrets_of(claim.name, claim.payload_json)


def execute(
    context: JobContext, around: AbstractContextManager[None] = _NOTHING
) -> tuple[Report, BaseException | None]:
    """Run a claimed job, and return its report and the exception that it raised, if any.

    This sets a context variable, so call it in a `contextvars.Context` of its own.
    """
    claim, started_at, raised = context.claim, clock.now(), None
    current.set(context)
    try:
        signals.job_started.send_robust(Run, run=context.run)
        with around, logs.hiding(context.secrets):
            returned = _call(context)
    except Snooze as snooze:
        report = Report(claim, clock.now(), Outcome.SNOOZED, started_at, snooze=snooze.delay)
    except (Exception, SystemExit, asyncio.CancelledError, JobStopped) as error:
        failure, raised = _describe(error, context), error
        report = Report(claim, clock.now(), Outcome.FAILED, started_at, None, failure)
    else:
        report = Report(claim, clock.now(), Outcome.COMPLETED, started_at, _storable(returned))
    report.progress = context.progress
    return report, raised


def log_exception(context: JobContext, error: BaseException) -> None:
    """Log where the exception still exists, so that an error tracker sees its real frames."""
    message, claim = "Job %s #%s raised an exception", context.claim
    with logs.hiding(context.secrets):
        logger.error(message, claim.name, claim.job_id, exc_info=error, extra=claim.log_fields)


def error_type(error: BaseException) -> str:
    kind = type(error)
    path = f"{kind.__module__}.{kind.__qualname__}"
    return clip(path.removeprefix("builtins."), _MAX_CAUSE_LENGTH)


def _call(context: JobContext) -> Any:
    try:
        context.is_in_handler = True
        if context.stop_reason:  # The request to stop came before the handler began.
            context.was_stopped = True
            raise JobStopped(context.stop_reason)
        with _no_transaction_left_open():
            return _handler(context.claim.name).call(context)
    finally:
        context.is_in_handler = False


@contextmanager
def _no_transaction_left_open() -> Iterator[None]:
    """Its writes are about to be rolled back, so the attempt must not count as completed."""
    depths = {
        each.alias: len(each.atomic_blocks) for each in connections.all(initialized_only=True)
    }
    yield
    for connection in connections.all(initialized_only=True):
        is_left_open = len(connection.atomic_blocks) > depths.get(connection.alias, 0)
        # Under the test kit, or without autocommit, there is a transaction in any case.
        if (
            connection.connection
            and connection.settings_dict["AUTOCOMMIT"]
            and not connection.in_atomic_block
        ):
            with suppress(Exception):  # The handler may have closed the driver's connection.
                is_left_open = dialect_of(connection).is_in_transaction()
        if is_left_open:
            raise TransactionManagementError(
                f"The handler returned with a transaction still open on {connection.alias!r}, so "
                "its writes were rolled back. Commit it, or use `with transaction.atomic():`."
            )


def _handler(name: str) -> registry.Handler:
    if handler := discovery.find_handler(name):
        return handler
    raise LookupError(
        f"The worker has a handler named {name!r}, but its child process has not. Either the "
        "code has changed since the worker started, or no app's jobs.py imports that handler."
    )


def _storable(result: object) -> Any:
    if result is None:
        return None
    # The work is done. Raising here would fail the attempt, and so have it done again.
    try:
        return payloads.as_result(result)
    except Exception as error:
        with suppress(Exception):
            logger.warning("Only a description of the result is kept. %s", error)
    return payloads.describe(result)


def _describe(error: BaseException, context: JobContext) -> Failure:
    handler, hide = registry.handlers.get(context.claim.name), context.secrets.hide
    report = traceback.TracebackException.from_exception(error)
    frames = report.stack
    while frames and frames[0].filename.startswith(OWN_FOLDER):
        del frames[0]
    return Failure(
        type=error_type(error),
        message=hide(_describe_exit(error) if isinstance(error, SystemExit) else str(report)),
        place=clip(_place(frames), _MAX_CAUSE_LENGTH),
        traceback=hide("".join(report.format())),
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
