"""Calling a handler as a worker's child would, but in a test's process and its transaction."""

import io
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, TextIO
from unittest.mock import patch

from django.db import DatabaseError, connections
from django.db.backends.base.base import BaseDatabaseWrapper

from ..util import logs
from . import discovery, execution
from .attempts import Report
from .context import JobContext
from .output import Output

logger = logs.get_logger("testing")


def execute(context: JobContext) -> tuple[Report, BaseException | None]:
    """`execution.execute`, with the output and the usage that a worker would add to the report."""
    output, read_usage = Output(), _usage_from_now()
    output.secrets = context.secrets
    with _with_a_childs_console(output):
        variables = discovery.context.copy()  # As under a worker, and not the test's.
        report, error = variables.run(execution.execute, context, _as_if_autocommitting())
    report.output = output.text()
    report.cpu_time, report.peak_memory = read_usage()
    return report, error


def _usage_from_now() -> Callable[[], tuple[float | None, int | None]]:
    try:
        from .usage import Usage
    except ImportError:  # Windows has no `resource` module.
        return lambda: (None, None)
    return Usage().read


@contextmanager
def _as_if_autocommitting() -> Iterator[None]:
    """Under a worker a handler is in no transaction. Hide the test's from it, as far as we can."""
    with ExitStack() as stack:
        for connection in connections.all(initialized_only=True):
            if connection.in_atomic_block:
                stack.enter_context(_repairing(connection))
                stack.enter_context(_running_commit_hooks(connection))
        yield


@contextmanager
def _repairing(connection: BaseDatabaseWrapper) -> Iterator[None]:
    """Roll back only if the job has broken the transaction. `atomic` would for any failure."""
    savepoint = connection.savepoint()
    assert savepoint, "Every supported database has savepoints."
    depth = len(connection.atomic_blocks)
    try:
        yield
    finally:
        while len(connection.atomic_blocks) > depth:  # The job has left these open.
            connection.atomic_blocks[-1].__exit__(DatabaseError, DatabaseError(), None)
        try:
            connection.savepoint_commit(savepoint)
        except DatabaseError:
            connection.set_rollback(False)
            connection.savepoint_rollback(savepoint)
            logger.warning(
                "The job broke the test's transaction on %s, so its writes there are undone. "
                "A worker would keep them. Put the statement that failed in atomic()",
                connection.alias,
            )


@contextmanager
def _running_commit_hooks(connection: BaseDatabaseWrapper) -> Iterator[None]:
    the_tests_own = len(connection.run_on_commit)
    try:
        yield
    finally:
        while len(connection.run_on_commit) > the_tests_own:
            _, hook, robust = connection.run_on_commit.pop(the_tests_own)
            try:
                hook()
            except Exception:
                if not robust:
                    del connection.run_on_commit[the_tests_own:]
                    raise
                logger.exception("A robust on_commit() hook raised an exception")


@contextmanager
def _with_a_childs_console(output: Output) -> Iterator[None]:
    """As in a worker's child, output is both kept and shown, and stdin is empty."""
    stdout, stderr = (
        io.TextIOWrapper(_Tee(stream, output), "utf-8", "backslashreplace", write_through=True)
        for stream in (sys.stdout, sys.stderr)
    )
    with (
        patch.multiple(sys, stdin=io.StringIO(), stdout=stdout, stderr=stderr),
        patch("getpass.getpass", lambda prompt="", stream=None: input(prompt)),
        logs.job_console(),
    ):
        yield


class _Tee(io.BytesIO):
    def __init__(self, console: TextIO, output: Output) -> None:
        self._console, self._output = console, output

    def write(self, data: Any) -> int:
        self._output.write(bytes(data))
        self._console.write(bytes(data).decode(errors="replace"))
        return len(data)

    def fileno(self) -> int:
        return self._console.fileno()
