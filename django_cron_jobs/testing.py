"""Fire schedules and run jobs inside a test: in its process and its transaction, with no worker.

Timeouts are not enforced here, because there is no process to kill. Pauses and rates hold.
"""

from __future__ import annotations

import io
import sys
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import astuple, dataclass
from datetime import datetime
from typing import Any, TextIO
from unittest.mock import patch

from django.db import DatabaseError, connections
from django.db.backends.base.base import BaseDatabaseWrapper

from .db.bulk import batches
from .db.pending import ORDER
from .engine import upkeep, workers
from .engine.jobs.claim import claim_by_id
from .engine.jobs.finish import finish
from .engine.jobs.verdicts import Verdict
from .engine.schedules import definitions, deploy
from .exceptions import InvalidScheduleError, JobStopped, did_you_mean
from .handlers import discovery, execution, registry
from .handlers.attempts import Claim, Failure, Report
from .handlers.context import JobContext
from .handlers.output import Output
from .models import Job, JobSchedule
from .monitoring import wait_reasons
from .states import Outcome, Status
from .util import clock, logs

__all__ = ["TickReport", "drain", "load_schedules", "tick"]

logger = logs.get_logger("testing")

MAX_ROUNDS = 1000  # Rounds in which a schedule catches up are not counted.
_OUTCOME_OF_A_STOP = {
    "timeout": Outcome.TIMEOUT,
    "cancelled": Outcome.CANCELLED,
    "shutdown": Outcome.INTERRUPTED,
}


@dataclass(frozen=True, slots=True)
class TickReport:
    scheduled: int = 0
    claimed: int = 0
    completed: int = 0
    retried: int = 0
    failed: int = 0
    snoozed: int = 0
    expired: int = 0

    @classmethod
    def of(cls, claimed: int, verdicts: Sequence[Verdict]) -> TickReport:
        return cls(
            claimed=claimed,
            completed=sum(verdict.status == Status.COMPLETED for verdict in verdicts),
            retried=sum(verdict.is_retry for verdict in verdicts),
            failed=sum(verdict.status == Status.FAILED for verdict in verdicts),
            snoozed=sum(verdict.report.outcome == Outcome.SNOOZED for verdict in verdicts),
            expired=sum(verdict.status == Status.SKIPPED for verdict in verdicts),
        )

    def __add__(self, other: TickReport) -> TickReport:
        return TickReport(*map(sum, zip(astuple(self), astuple(other), strict=True)))


def tick(now: datetime | None = None, *, raise_errors: bool = False) -> TickReport:
    """Fire the due schedules, then run each due job once, as of `now`.

    With `raise_errors`, a handler's exception is recorded and then raised into the test.
    """
    with _clock_stopped_at(now):
        fired = JobSchedule.objects.fire_due()
        return TickReport(scheduled=fired) + _run_due_jobs(raise_errors)[0]


def drain(now: datetime | None = None, *, raise_errors: bool = False) -> TickReport:
    """Tick, then go on until no job is due, those that jobs enqueue included."""
    with _clock_stopped_at(now):
        total, rounds = tick(raise_errors=raise_errors), 0
        while rounds < MAX_ROUNDS:
            latest, has_caught_up = _run_due_jobs(raise_errors)
            total, rounds = total + latest, rounds + (not has_caught_up)
            if not (latest.claimed or latest.expired or has_caught_up):
                return total
    raise RuntimeError(f"Jobs still come due after {MAX_ROUNDS} rounds. Does one enqueue itself?")


def load_schedules(*names: str, now: datetime | None = None) -> list[JobSchedule]:
    """Write these declared schedules (or all) afresh, armed from `now`, and pause the rest."""
    for name in set(names) - definitions.declared.keys():
        hint = did_you_mean(name, definitions.declared)
        raise InvalidScheduleError("name", f"no app declares a schedule named {name!r}.{hint}")
    chosen = names or tuple(definitions.declared)
    with _clock_stopped_at(now):
        for some in batches(chosen):
            JobSchedule.objects.filter(name__in=some).delete()
        JobSchedule.objects.update(enabled=False)
        deploy.add([definitions.declared[name] for name in chosen])
    return [JobSchedule.objects.get(name=name) for name in chosen]


def _clock_stopped_at(now: datetime | None) -> AbstractContextManager[object]:
    """Stop the clock, so that whether a retry is due never depends on how fast the test ran."""
    if now is None:
        return nullcontext()
    instant = clock.to_utc("now", now)
    return patch.object(clock, "now", lambda: instant)


def _run_due_jobs(raise_errors: bool) -> tuple[TickReport, bool]:
    """A worker's tick, less the firing. Also returns whether a schedule was catching up."""
    worker, total = workers.for_this_process(concurrency=1), TickReport()
    tasks = [task for task in upkeep.tasks(worker) if task.name != "fire"]
    changed = upkeep.run_until_done([task for task in tasks if not task.interval], clock.now())
    pending = Job.objects.filter(status=Status.PENDING).defer(*Job.LARGE_COLUMNS).order_by(*ORDER)
    for job in pending:  # Claim one at a time, because a job may cancel or hold the next.
        if discovery.find_handler(job.name) and not wait_reasons.why_held(job, registry.limits()):
            for each in claim_by_id(worker.name, [job.pk]):
                total += _run(each, raise_errors)
    changed += upkeep.run_until_done([task for task in tasks if task.interval], clock.now())
    total += TickReport(expired=changed["expire"], failed=changed["fail_unknown"])
    return total, bool(changed["catch_up"])


def _run(claim: Claim, raise_errors: bool) -> TickReport:
    if claim.has_expired(clock.now()):
        return TickReport.of(0, finish([Report(claim, clock.now())]))
    output, context = Output(), JobContext(claim, execution.secrets_in(claim))
    output.secrets = context.secrets
    with _with_a_childs_console(output):
        variables = discovery.context.copy()  # As under a worker, and not the test's.
        report, error = variables.run(execution.execute, context, _as_if_autocommitting())
    report.output = output.text()
    if isinstance(error, JobStopped) and error.reason in _OUTCOME_OF_A_STOP:  # From a mock.
        report.outcome = _OUTCOME_OF_A_STOP[error.reason]
        report.failure = Failure(report.outcome.capitalize(), f"JobStopped({error.reason!r})")
        if error.reason == "cancelled":
            Job.objects.filter(pk=claim.job_id).cancel()
        error = None
    if error:
        execution.log_exception(context, error)
    verdicts = finish([report])
    if error and raise_errors:
        raise error
    return TickReport.of(1, verdicts)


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
