"""Loggers, and a console for projects that have not set one up."""

import logging
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any

from django.utils.log import AdminEmailHandler

from . import background
from .masking import Secrets
from .text import clip, one_line

_LEVELS = {0: logging.WARNING, 1: logging.INFO}
_LONGEST_RECORD = 64_000
_loggers: set[logging.Logger] = set()


def get_logger(topic: str) -> logging.Logger:
    """A logger under `django_cron_jobs` whose messages stay on one line, whatever they quote."""
    logger = logging.getLogger(f"django_cron_jobs.{topic}")
    logger.addFilter(_keep_to_one_line)
    logger.addFilter(_hand_to_console_thread)
    _loggers.add(logger)
    return logger


def _keep_to_one_line(record: logging.LogRecord) -> bool:
    # Escape the arguments and leave the template alone, because error trackers group by it.
    if isinstance(record.args, tuple):
        record.args = tuple(_as_one_line(argument) for argument in record.args)
    return True


def _hand_to_console_thread(record: logging.LogRecord) -> bool:
    """In a worker, emit on another thread, so that a slow log handler cannot block the loop."""
    if not background.console.would_defer:
        return True
    background.console.call(partial(logging.getLogger(record.name).callHandlers, record))
    return False


def _as_one_line(argument: object) -> object:
    return argument if isinstance(argument, int | float) else one_line(str(argument))


@contextmanager
def hiding(secrets: Secrets) -> Iterator[None]:
    """Mask the records of every logger as they are made, before any log handler sees them."""
    usual = logging.getLogRecordFactory()

    def make(*args: Any, **kwargs: Any) -> logging.LogRecord:
        record = usual(*args, **kwargs)
        with suppress(Exception):  # The log handlers report arguments that do not fit.
            _mask_exception(record, secrets)
            _mask_message(record, secrets)
        return record

    logging.setLogRecordFactory(make)
    try:
        yield
    finally:
        if logging.getLogRecordFactory() is make:  # Otherwise the job has installed its own.
            logging.setLogRecordFactory(usual)


def _mask_message(record: logging.LogRecord, secrets: Secrets) -> None:
    message = record.getMessage()
    if (masked := secrets.hide(message)) != message:
        is_structured = isinstance(record.msg, dict)  # structlog's formatter needs a dict.
        record.msg, record.args = secrets.hide_in(record.msg) if is_structured else masked, ()


def _mask_exception(record: logging.LogRecord, secrets: Secrets) -> None:
    if not (record.exc_info and (error := record.exc_info[1])):
        return
    text = logging.Formatter().formatException(record.exc_info)
    if (masked := secrets.hide(text)) != text:
        # Error trackers and JSON formatters read the exception itself, so they get a stand-in.
        names = {"__module__": type(error).__module__, "__qualname__": type(error).__qualname__}
        kind, frames = type(type(error).__name__, (Exception,), names), record.exc_info[2]
        stand_in = kind(secrets.hide(str(error))).with_traceback(frames)
        record.exc_info, record.exc_text = (kind, stand_in, frames), masked


class _IndentingFormatter(logging.Formatter):
    """Indents continuation lines, so that text in a traceback cannot imitate a log record."""

    def format(self, record: logging.LogRecord) -> str:
        lines = clip(super().format(record), _LONGEST_RECORD).expandtabs().splitlines()
        return "\n    ".join(map(one_line, lines))


def _console() -> logging.Handler:
    handler = logging.StreamHandler()
    handler.setFormatter(_IndentingFormatter("%(asctime)s %(levelname)s %(message)s"))
    return handler


def _all_handlers(record: logging.LogRecord) -> Iterator[logging.Handler]:
    logger: logging.Logger | None = logging.getLogger(record.name)
    while logger:
        yield from logger.handlers
        logger = logger.parent


def _is_for_the_console(console: logging.Handler, record: logging.LogRecord) -> bool:
    """Not if the project prints the record itself, or if its levels keep it off the console."""
    others = [handler for handler in _all_handlers(record) if handler is not console]
    for handler in others:
        if isinstance(handler, logging.StreamHandler) and handler.stream in (
            sys.stdout,
            sys.stderr,
        ):
            decides = record.levelno >= handler.level or handler in logging.root.handlers
            if decides and handler.filter(record):
                return False
    is_kept_elsewhere = any(not isinstance(each, logging.NullHandler) for each in others)
    return record.levelno >= logging.INFO or not is_kept_elsewhere


@contextmanager
def worker_console(verbosity: int) -> Iterator[None]:
    """Show the worker's own records, unless the project has decided where they go."""
    logger = logging.getLogger("django_cron_jobs")
    configured = logger.hasHandlers()
    follow_verbosity = verbosity != 1 or not (configured or logger.level)
    level = _LEVELS.get(verbosity, logging.DEBUG) if follow_verbosity else logger.level
    handler = logging.NullHandler() if configured else _console()
    with _configured(logger, level, handler), _no_mail_for_each_record():
        yield


@contextmanager
def job_console() -> Iterator[None]:
    """Print what handlers log, so that it becomes part of each job's output."""
    root = logging.getLogger()
    untouched = not root.handlers and root.level == logging.WARNING
    console = _console()
    console.addFilter(partial(_is_for_the_console, console))
    for logger in _loggers:
        # A child creates these before Django is set up, so disable_existing_loggers disabled them.
        logger.disabled = False
    level = logging.INFO if untouched else root.level
    with _configured(root, level, console), _no_mail_for_each_record():
        yield


@contextmanager
def _no_mail_for_each_record() -> Iterator[None]:
    """Keep records of jobs and tasks from the `mail_admins` handler that all loggers share.

    It would send a mail for every failure, where alerts send one.
    """
    with ExitStack() as stack:
        for handler in *logging.root.handlers, *logging.getLogger("django").handlers:
            if isinstance(handler, AdminEmailHandler):
                wanted = partial(_is_meant_for, handler)
                handler.addFilter(wanted)
                stack.callback(handler.removeFilter, wanted)
        yield


def _is_meant_for(handler: logging.Handler, record: logging.LogRecord) -> bool:
    if not record.name.startswith(("django_cron_jobs.", "django.tasks")):
        return True
    closer = record.name, "django_cron_jobs" if "cron_jobs" in record.name else "django.tasks"
    return any(handler in logging.getLogger(name).handlers for name in closer)


@contextmanager
def _configured(logger: logging.Logger, level: int, handler: logging.Handler) -> Iterator[None]:
    previous_level = logger.level
    logger.setLevel(level)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(previous_level)
