"""Fire schedules and run jobs inside a test: in its process and its transaction, with no worker.

Timeouts are not enforced here, because there is no process to kill. Pauses and rates hold.
"""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import astuple, dataclass, field
from datetime import datetime
from types import SimpleNamespace
from typing import Any, cast
from unittest.mock import patch

from .db.bulk import batches
from .db.pending import ORDER
from .engine import upkeep, workers
from .engine.jobs import rows
from .engine.jobs.claim import claim_by_id
from .engine.jobs.finish import finish
from .engine.jobs.journal import Journal
from .engine.jobs.verdicts import Verdict
from .engine.schedules import definitions, deploy
from .exceptions import InvalidScheduleError, JobStopped, did_you_mean
from .handlers import discovery, execution, in_a_test, payloads, registry
from .handlers.attempts import Claim, Failure, Report
from .handlers.context import CurrentJob, JobContext, current
from .models import Job, JobSchedule
from .monitoring import wait_reasons
from .states import Outcome, Status
from .util import clock
from .util.masking import NO_SECRETS

__all__ = ["TickReport", "as_job", "drain", "load_schedules", "tick"]


MAX_ROUNDS = 1000  # Rounds in which a schedule catches up, or a parent wakes, are not counted.
MOST_INTERRUPTIONS = 20_000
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
    skipped: int = 0

    def __add__(self, other: TickReport) -> TickReport:
        return TickReport(*map(sum, zip(astuple(self), astuple(other), strict=True)))


def tick(now: datetime | None = None, *, raise_errors: bool = False) -> TickReport:
    """Fire the due schedules, then run each due job once, as of `now`.

    With `raise_errors`, a handler's exception is recorded and then raised into the test.
    """
    with _clock_stopped_at(now):
        return TickReport(JobSchedule.objects.fire_due()) + _Runner(raise_errors).run_due_jobs()


def drain(
    now: datetime | None = None,
    *,
    raise_errors: bool = False,
    until: datetime | None = None,
    interrupt: bool = False,
) -> TickReport:
    """Tick, then go on until no job is due, those that jobs enqueue included.

    `until` moves the clock on to each later job's time, up to that one. `interrupt` stops each job
    whenever it has made progress, and resumes it.
    """
    runner, end = _Runner(raise_errors, interrupt), until and clock.to_utc("until", until)
    with _clock_stopped_at(now or (end and clock.now())):
        total = TickReport(JobSchedule.objects.fire_due()) + runner.run_until_idle()
        now = clock.now()
    while end and now < end:
        later = Job.objects.filter(status=Status.SCHEDULED, run_at__gt=now).order_by("run_at")
        times = [*later.values_list("run_at", flat=True)[:1], *runner.held_until]
        now = min([end, *(each for each in times if each > now)])
        with _clock_stopped_at(now):
            total += runner.run_until_idle()
    return total


@contextmanager
def as_job(
    *,
    id: int = 1,
    name: str = "test",
    attempt: int = 1,
    schedule_name: str | None = None,
    scheduled_for: datetime | None = None,
    created_at: datetime | None = None,
    payload: payloads.Payload | None = None,
    meta: payloads.Payload | None = None,
    state: object = None,
) -> Iterator[CurrentJob]:
    """Give `current_job()` these values, for a handler that the test calls directly."""
    plain, types = payloads.clean_with_types(payload)
    row = vars(Job(id=id, name=name, attempts=attempt, created_at=created_at or clock.now()))
    row |= {"schedule_name": schedule_name or "", "scheduled_for": scheduled_for}
    row |= {"payload_json": json.dumps(plain), "types_json": json.dumps(types)}
    claim = rows.as_claim(row | {"meta": payloads.clean_meta(meta)})
    context = JobContext(claim, NO_SECRETS, lambda _: cast(Any, SimpleNamespace(state=state)))
    token = current.set(context)
    try:
        yield context.run
    finally:
        current.reset(token)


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


@dataclass
class _Runner:
    raise_errors: bool
    interrupt: bool = False
    has_moved_on: bool = False  # In the last round a schedule caught up, or a parent was woken.
    held_until: set[datetime] = field(default_factory=set)  # When rates and pauses let jobs start.

    def run_until_idle(self) -> TickReport:
        total, rounds = TickReport(), 0
        while rounds <= MAX_ROUNDS:
            latest = self.run_due_jobs()
            total, rounds = total + latest, rounds + (not self.has_moved_on)
            if not (latest.claimed or latest.expired or self.has_moved_on):
                return total
        raise RuntimeError(
            f"Jobs still come due after {MAX_ROUNDS} rounds. Does one enqueue itself?"
        )

    def run_due_jobs(self) -> TickReport:
        """A worker's tick, less the firing."""
        worker, total = workers.for_this_process(concurrency=1), TickReport()
        tasks = [task for task in upkeep.tasks(worker) if task.name != "fire"]
        changed = upkeep.run_until_done([task for task in tasks if not task.interval], clock.now())
        pending = Job.objects.filter(status=Status.PENDING).defer(*Job.LARGE_COLUMNS)
        for job in pending.order_by(*ORDER):  # One at a time, as a job may cancel or hold the next.
            total += self._run_through_interruptions(worker.name, job)
        changed += upkeep.run_until_done([task for task in tasks if task.interval], clock.now())
        self.has_moved_on = bool(changed["catch_up"] or changed["families"])
        return total + TickReport(expired=changed["expire"], failed=changed["fail_unknown"])

    def _run_through_interruptions(self, worker: str, job: Job) -> TickReport:
        total = TickReport()
        for _ in range(MOST_INTERRUPTIONS):
            is_known = discovery.find_handler(job.name)
            if (held := wait_reasons.why_held(job, registry.limits())) and held.until:
                self.held_until.add(held.until)
            if held or not is_known:
                return total
            claims = claim_by_id(worker, [job.pk])
            verdicts = [verdict for claim in claims for verdict in self._run(claim)]
            total += _count(verdicts)
            pending = [each for each in verdicts if each.status == Status.PENDING]
            if not any(each.report.resume_at for each in pending):
                return total
        raise RuntimeError(f"{job} has been resumed {total.claimed:,} times. Does it ever end?")

    def _run(self, claim: Claim) -> list[Verdict]:
        if claim.has_expired(clock.now()):
            return finish([Report(claim, clock.now())])
        context = JobContext(claim, execution.secrets_in(claim), Journal)
        context.interrupts_on_progress = self.interrupt
        report, error = in_a_test.execute(context)
        if isinstance(error, JobStopped) and error.reason in _OUTCOME_OF_A_STOP:  # From a mock.
            report.outcome = _OUTCOME_OF_A_STOP[error.reason]
            report.failure = Failure(report.outcome.capitalize(), f"JobStopped({error.reason!r})")
            if error.reason == "cancelled":
                Job.objects.filter(pk=claim.job_id).cancel()
            error = None
        if error:
            execution.log_exception(context, error)
        verdicts = finish([report])
        if error and self.raise_errors:
            raise error
        return verdicts


def _count(verdicts: Sequence[Verdict]) -> TickReport:
    return TickReport(
        claimed=sum(bool(each.report.outcome) for each in verdicts),
        completed=sum(each.status == Status.COMPLETED for each in verdicts),
        retried=sum(each.is_retry for each in verdicts),
        failed=sum(each.status == Status.FAILED for each in verdicts),
        snoozed=sum(each.report.outcome == Outcome.SNOOZED for each in verdicts),
        expired=sum(each.status == Status.SKIPPED and not each.is_success for each in verdicts),
        skipped=sum(each.report.outcome == Outcome.SKIPPED for each in verdicts),
    )
