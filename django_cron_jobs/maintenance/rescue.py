"""Finding the jobs that no worker is going to finish."""

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta

from django.db.models import QuerySet

from ..core import conf, logs
from ..core.runs import Claim, Failure, Report, Verdict
from ..core.states import Outcome, Status
from ..db.bulk import BATCH_SIZE, Row
from ..models import Job, QueuePause, Worker
from ..models.job import JobQuerySet
from ..models.pause import Pauses
from ..models.transitions.claim_rows import as_claim
from ..models.transitions.claimable import ORDER_COLUMNS, Claimable, Lane, pending_lanes

logger = logs.get_logger("worker")

_AGE_COLUMNS = ("queue", "created_at", *ORDER_COLUMNS)


def declare_lost(names: Sequence[str], now: datetime) -> None:
    """End the leases of these workers, unless they have been heard from since `now`."""
    for name in names:
        if Worker.objects.filter(name=name).declare_lost(now):
            logger.warning("Worker %s has stopped sending heartbeats; its jobs are rescued", name)


def rescue_orphans(now: datetime) -> None:
    """End the attempts of the jobs whose workers hold no lease."""
    leased = Worker.objects.holding_lease().values("name")
    reports = []
    for claim, row in standing_claims(Job.objects.exclude(worker__in=leased)):
        failure = Failure("WorkerLost", f"worker {claim.worker} stopped sending heartbeats")
        started_at, output = row["started_at"], row["live_output"] or ""
        reports.append(Report(claim, now, Outcome.LOST, started_at, failure=failure, output=output))
    Job.objects.finish(reports)


def standing_claims(jobs: JobQuerySet) -> Iterator[tuple[Claim, Row]]:
    """The claims on these jobs as the database has them, each with its row."""
    rows = jobs.filter(status=Status.PROCESSING).as_they_stand("live_output")
    owners = Worker.objects.filter(name__in={row["worker"] for row in rows})
    budgets = dict(owners.values_list("name", "handlers"))
    for row in rows:
        worker = row["worker"]
        # The budget under which it was claimed: this worker's code may differ, or lack the handler.
        row["max_attempts"] = row["max_attempts"] or budgets.get(worker, {}).get(row["name"])
        yield as_claim(row), row


class UnknownJobs:
    """Jobs for which no worker has a handler. They wait for one, but not for ever."""

    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        self._warned: set[str] = set()

    def review(self, now: datetime, *, give_up: bool = True) -> list[Verdict]:
        """Warn about them, and make dead letters of those that have waited too long."""
        grace = conf.settings().unknown_job_grace
        lanes = pending_lanes(Job.objects.all(), self._worker.queues)
        strange = [lane for lane in lanes if lane.name not in self._worker.handlers]
        pauses = Pauses(QueuePause.objects.all() if strange else ())
        strange = [lane for lane in strange if not pauses.on(lane.queue)]
        unserved = _unserved(strange, Worker.objects.holding_lease())
        names = {lane.name for lane in unserved}
        for name in names - self._warned:
            logger.warning("No worker has a handler for %s; its jobs wait up to %g s", name, grace)
        self._warned = names
        # The wait begins when a job exists and is due, and the last worker to know it has gone.
        since = now - timedelta(seconds=grace)
        given_up = _unserved(unserved, Worker.objects.filter(expires_at__gt=since)) * give_up
        front = Claimable().fronts_of(Job.objects.all(), given_up, _AGE_COLUMNS, BATCH_SIZE)
        expired = [
            row["id"]
            for row in front
            if pauses.waiting_since(row["queue"], max(row["run_at"], row["created_at"])) <= since
        ]
        return self._abandon(expired, now) if expired else []

    def _abandon(self, ids: Sequence[int], now: datetime) -> list[Verdict]:
        reports = []
        for claim in Job.objects.claim(self._worker.name, len(ids), Claimable(ids=ids)):
            message = f"no worker has a handler named {claim.name!r}"
            reports.append(
                Report(claim, now, failure=Failure("UnknownJob", message, permanent=True))
            )
        return Job.objects.finish(reports)


def _unserved(lanes: Sequence[Lane], workers: QuerySet[Worker]) -> list[Lane]:
    fleet = list(workers.only("queues", "handlers")) if lanes else []
    return [
        lane for lane in lanes if not any(each.can_run(lane.name, lane.queue) for each in fleet)
    ]
