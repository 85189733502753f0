"""Calling a handler. The worker's children and the test kit both come through here."""

import asyncio
import os
import sysconfig
import traceback
from contextlib import AbstractContextManager, nullcontext, suppress
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any

from django.db import connections
from django.db.transaction import TransactionManagementError

from .. import signals
from ..db.dialects import dialect_of
from ..exceptions import InvalidInputError, JobStopped, RetryableError
from ..states import Outcome
from ..util import clock, logs, values
from ..util.masking import Secrets, secrets_of_json
from ..util.text import clip
from . import discovery, middleware, payloads, registry
from .attempts import MAX_SUMMARY_LENGTH, Claim, Failure, Report, Run
from .context import JobContext, Skip, Snooze, Suspended, current

logger = logs.get_logger("handlers")

OWN_FOLDER = f"{Path(__file__).parents[1]}{os.sep}"
_LIBRARY_FOLDERS = (OWN_FOLDER, *map(sysconfig.get_path, ["stdlib", "purelib", "platlib"]))
_MAX_CAUSE_LENGTH = 200
_NOTHING = nullcontext()


def secrets_in(claim: Claim) -> Secrets:
    if payloads.POSITIONAL in claim.payload_json:
        with suppress(Exception):  # `execute` tries again, and reports the error.
            discovery.find_handler(claim.name)  # Its parameters say which arguments are secret.
    return registry.secrets_of(claim.name, claim.payload_json) | secrets_of_json(claim.meta_json)


def execute(
    context: JobContext, around: AbstractContextManager[None] = _NOTHING
) -> tuple[Report, BaseException | None]:
    """Run a claimed job, and return its report and the exception that it raised, if any.

    This sets a context variable, so call it in a `contextvars.Context` of its own.
    """
    claim, raised = context.claim, None
    report = Report(claim, now := clock.now(), Outcome.COMPLETED, now, was_witnessed=True)
    context.advanced_at = now
    current.set(context)
    context.outer_transactions = _depths()  # One that a middleware opens is the job's own.
    try:
        if signals.job_started.receivers:
            signals.job_started.send_robust(Run, run=context.run)
        wrappers = middleware.around("run", context.run) if middleware.methods("run") else _NOTHING
        with logs.hiding(context.secrets), wrappers, around:
            returned = _call(context)
        report.result = storable(returned)
    except Skip as skip:
        report.outcome = Outcome.SKIPPED
        report.result = clip(context.secrets.hide(skip.reason), MAX_SUMMARY_LENGTH)
    except Snooze as snooze:
        report.outcome = Outcome.SNOOZED
        report.resume_at = clock.now() + timedelta(seconds=snooze.delay)
    except Suspended as suspended:
        report.outcome, report.resume_at = Outcome.SNOOZED, suspended.until
    except (Exception, SystemExit, asyncio.CancelledError, JobStopped, BaseExceptionGroup) as error:
        if is_handed_back(error):
            report.outcome, report.resume_at = Outcome.INTERRUPTED, claim.run_at
        else:
            report.outcome, report.failure, raised = (
                Outcome.FAILED,
                _describe(error, context),
                error,
            )
    report.finished_at, report.progress = clock.now(), context.progress
    if context.longest_stretch is not None:
        context.end_stretch(report.finished_at)
        report.longest_stretch = context.longest_stretch
    report.step = getattr(raised, "failed_step", context.step)
    return report, raised


def is_handed_back(error: BaseException) -> bool:
    """Whether a save has raised this in the running job, to leave the rest to another attempt."""
    context = current.get()
    is_ours = context is not None and error is context.interruption
    return is_ours and getattr(error, "reason", None) != "cancelled"  # That is for a lost claim.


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
        call = partial(_call_handler, context)
        return context.journal.run_atomically(call) if context.claim.options.atomic else call()
    except BaseException as error:
        if not context.interruption or error is context.interruption:
            raise
        if isinstance(error, Exception):  # It was raised on the way out, and changes no outcome.
            log_exception(context, error)
        raise context.interruption from None
    finally:
        context.is_in_handler = False


def _call_handler(context: JobContext) -> Any:
    is_wrapped = context.claim.options.atomic or middleware.methods("run")
    before = _depths() if is_wrapped else context.outer_transactions
    returned = _handler(context.claim.name).call(context)
    if context.was_stopped or context.interruption:  # The handler has caught it.
        raise context.interruption or JobStopped(context.stop_reason)
    for connection in connections.all(initialized_only=True):
        if _has_left_a_transaction(connection, before.get(connection.alias, 0)):
            # Its writes are about to be rolled back, so the attempt must not count as completed.
            raise TransactionManagementError(
                f"The handler returned with a transaction still open on {connection.alias!r}, so "
                "its writes were rolled back. Commit it, or use `with transaction.atomic():`."
            )
    return returned


def _depths() -> dict[str, int]:
    return {each.alias: len(each.atomic_blocks) for each in connections.all(initialized_only=True)}


def _has_left_a_transaction(connection: Any, depth: int) -> bool:
    # Under the test kit, or without autocommit, there is a transaction in any case.
    if connection.in_atomic_block or not connection.settings_dict["AUTOCOMMIT"]:
        return len(connection.atomic_blocks) > depth
    with suppress(Exception):  # The handler may have closed the driver's connection.
        return bool(connection.connection) and dialect_of(connection).is_in_transaction()
    return False


def _handler(name: str) -> registry.Handler:
    if handler := discovery.find_handler(name):
        return handler
    raise LookupError(
        f"The worker has a handler named {name!r}, but its child process has not. Either the "
        "code has changed since the worker started, or no app's jobs.py imports that handler."
    )


def storable(result: object) -> Any:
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
    message = _describe_exit(error) if isinstance(error, SystemExit) else str(report)
    if item := getattr(error, "failed_item", None):
        message = f"{message} (at {item})".lstrip()
    return Failure(
        type=error_type(error),
        message=hide(message),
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
