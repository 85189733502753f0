"""Ending the jobs that no worker is going to finish: those of a lost worker, or with no handler."""

from collections.abc import Callable, Iterator, Sequence
from datetime import datetime, timedelta

from django.db.models import QuerySet

from ...db import pending
from ...db.bulk import BATCH_SIZE, Row
from ...db.dialects import dialect_of
from ...db.pending import Partition
from ...handlers.attempts import Claim, Failure, Report
from ...models import Job, Worker
from ...models.job import jobs_db
from ...states import Outcome, Status
from ...util import conf, logs
from ..pauses import Pauses
from . import rows
from .claim import claim_by_id
from .finish import finish

logger = logs.get_logger("worker")


def rescue_orphans(now: datetime) -> None:
    """Report each running job as lost if its worker no longer holds a lease."""
    leased = Worker.objects.holding_lease().values("name")
    reports = []
    for lost, row in current_claims(Job.objects.exclude(worker__in=leased)):
        failure = Failure("WorkerLost", f"worker {lost.worker} stopped sending heartbeats")
        started_at, output = row["started_at"], row["live_output"] or ""
        report = Report(lost, now, Outcome.LOST, started_at, failure=failure, output=output)
        report.step = row["current_step"] or ""
        reports.append(report)
    finish(reports)


def current_claims(jobs: QuerySet[Job]) -> Iterator[tuple[Claim, Row]]:
    """The claims on those of these jobs that are running, each with its row."""
    found = rows.current_rows(jobs.filter(status=Status.PROCESSING), "live_output", "current_step")
    owners = Worker.objects.filter(name__in={row["worker"] for row in found})
    max_attempts = dict(owners.values_list("name", "handlers"))
    for row in found:
        # Use the owner's max_attempts, because our own code may differ, or lack the handler.
        owners_choice = max_attempts.get(row["worker"], {}).get(row["name"])
        row["max_attempts"] = row["max_attempts"] or owners_choice
        yield rows.as_claim(row), row


class UnknownJobs:
    """Jobs for which no worker has a handler. They wait up to UNKNOWN_JOB_GRACE for one."""

    def __init__(self, worker: Worker, may_give_up: Callable[[], bool]) -> None:
        self._worker, self._may_give_up = worker, may_give_up
        self._warned: set[str] = set()

    def review(self, now: datetime) -> int:
        """Warn about them, and fail one batch of those past their grace. Returns how many."""
        grace = conf.settings().unknown_job_grace
        partitions = pending.partitions(dialect_of(jobs_db()), self._worker.queues)
        unknown_here = [each for each in partitions if each.name not in self._worker.handlers]
        pauses = Pauses.read() if unknown_here else Pauses()
        unpaused = [each for each in unknown_here if not pauses.on(each.queue)]
        unknown = _that_none_can_run(unpaused, Worker.objects.holding_lease())
        names = {each.name for each in unknown}
        for name in names - self._warned:
            logger.warning("No worker has a handler for %s; its jobs wait up to %g s", name, grace)
        self._warned = names
        if not self._may_give_up():
            return 0
        # The grace counts from when the job was due, and the last worker that could run it left.
        since = now - timedelta(seconds=grace)
        abandoned = _that_none_can_run(unknown, Worker.objects.filter(expires_at__gt=since))
        columns = ("queue", "created_at", *pending.ORDER_COLUMNS)
        ids = [
            row["id"]
            for row in pending.front(Job.objects.all(), abandoned, columns, BATCH_SIZE)
            if pauses.waiting_since(row["queue"], max(row["run_at"], row["created_at"])) <= since
        ]
        return self._fail(ids, now) if ids else 0

    def _fail(self, ids: Sequence[int], now: datetime) -> int:
        reports = []
        for each in claim_by_id(self._worker.name, ids):
            message = f"no worker has a handler named {each.name!r}"
            failure = Failure("UnknownJob", message, permanent=True)
            reports.append(Report(each, now, failure=failure))
        return len(finish(reports))


def _that_none_can_run(partitions: Sequence[Partition], among: QuerySet[Worker]) -> list[Partition]:
    workers = list(among.only("queues", "handlers")) if partitions else []
    return [
        each
        for each in partitions
        if not any(worker.can_run(each.name, each.queue) for worker in workers)
    ]
