"""Every change of a job's state. docs/guarantees.md has the diagram."""

from __future__ import annotations

import secrets
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, NamedTuple, Self, TypeVar, Unpack

from django.db import IntegrityError, transaction
from django.db.models import Case, F, Value, When

from ...core import clock, payloads, retries
from ...core.options import Options
from ...core.runs import Claim, Report, Verdict
from ...core.states import ACTIVE, FINISHED, Status
from ...core.values import Duration
from ...db import bulk, notify
from ...db.bulk import BATCH_SIZE, Row, batches
from ...db.transactions import PrimaryQuerySet, write_transaction
from ...exceptions import InvalidInputError, JobConflict
from ..attempt import JobAttempt
from ..counters import HourlyTally, ScheduleStats
from ..fields import UTCDateTimeField
from . import claiming, guards, job_values, quick_claim
from .enqueuing import insert_jobs
from .job_values import CLAIM_COLUMNS

if TYPE_CHECKING:
    from ..job import Job

T = TypeVar("T")

_GUARD_TRIES = 5


class Replayed(NamedTuple):
    replayed: int
    blocked: dict[int, Job]  # The id of each job that stays as it was, and the job in its way.


class JobQuerySet(PrimaryQuerySet["Job"]):
    def unresolved(self) -> Self:
        return self.filter(status=Status.FAILED, resolved_at=None)

    # Adding jobs, inside the caller's transaction.

    def enqueue(
        self,
        name: str,
        payload: payloads.Payload | None = None,
        *,
        run_at: datetime | None = None,
        delay: Duration | None = None,
        unique_key: str | None = None,
        **options: Unpack[Options],
    ) -> Job:
        """Add a job. If its unique key is taken, return the holder with `created` false."""
        columns = job_values.for_enqueue(name, run_at, delay, unique_key, options)
        try:
            return self.insert(columns | {"payload": payloads.clean(payload)})
        except JobConflict as conflict:
            conflict.job.created = False
            return conflict.job

    def enqueue_many(
        self,
        name: str,
        payload_list: Iterable[payloads.Payload],
        /,
        *,
        run_at: datetime | None = None,
        delay: Duration | None = None,
        unique_key: str | None = None,
        **options: Unpack[Options],
    ) -> list[Job]:
        """Add one job for each payload: all of them, or none."""
        if unique_key is not None:
            raise InvalidInputError("unique_key", "many jobs cannot share one. Use enqueue().")
        columns = job_values.for_enqueue(name, run_at, delay, None, options)
        rows = [columns | {"payload": payloads.clean(each)} for each in payload_list]
        with write_transaction(self.db):
            return self.insert_many(rows)

    def insert(self, row: Row) -> Job:
        """Save a new job, or raise JobConflict."""
        return self._taking(row["guard"], lambda: insert_jobs(self._every_job(), [row])[0])

    def insert_many(self, rows: Iterable[Row]) -> list[Job]:
        """Save new jobs. Call it inside a transaction."""
        sized = batches(rows, lambda row: len(ascii(row["payload"])))
        return [job for batch in sized for job in insert_jobs(self._every_job(), batch)]

    def _taking(self, guard: str | None, write: Callable[[], T]) -> T:
        """Do a write that makes a job active, or raise JobConflict with the guard's holder."""
        if guard is None:
            return write()
        if holder := guards.holder_without_locking(self._every_job(), guard):
            raise JobConflict(holder)
        tries_left = _GUARD_TRIES
        while True:
            try:
                with transaction.atomic(self.db):  # Keeps the caller's transaction usable.
                    return write()
            except IntegrityError:
                if holder := guards.holder(self._every_job(), guard):
                    raise JobConflict(holder) from None
                tries_left -= 1  # The holder has finished since.
                if not tries_left:
                    raise

    def _every_job(self) -> JobQuerySet:
        return JobQuerySet(self.model._meta.concrete_model, using=self.db)

    # The worker's transitions.

    def promote_due(self, now: datetime) -> int:
        """scheduled -> pending, for one batch of the jobs whose time has come."""
        with write_transaction(self.db):
            due = self.filter(status=Status.SCHEDULED, run_at__lte=now).order_by("run_at")
            ids = list(due.lock_unless_busy().values_list("id", flat=True)[:BATCH_SIZE])
            return self._every_job().with_ids(ids).update(status=Status.PENDING)

    def claim(
        self,
        worker: str,
        slots: int,
        *,
        ahead: int = 0,
        slow: Container[str] = (),
        queues: Sequence[str] = (),
    ) -> list[Claim]:
        """pending -> processing, for `slots` jobs to start now and up to `ahead` to follow them.

        Those that follow end at the first that may not wait, or has one of the `slow` names.
        """
        token = secrets.token_hex(16)
        with write_transaction(self.db):
            rows = claiming.front(self.lock_unless_busy(), slots + ahead, queues, CLAIM_COLUMNS)
            claims = [
                job_values.as_claim(row, worker=worker, token=token, attempt=row["attempts"] + 1)
                for row in rows
            ]
            claims = sorted(claims, key=lambda claim: claim.order)[: slots + ahead]
            starting, waiting = claims[:slots], []
            for claim in claims[slots:]:
                if not claim.may_wait or claim.name in slow:
                    break
                waiting.append(claim)
            taken = {"status": Status.PROCESSING, "worker": worker, "token": token}
            changes = {
                claim.job_id: taken | {"attempts": claim.attempt, "started_at": started_at}
                for group, started_at in [(starting, clock.now()), (waiting, None)]
                for claim in group
            }
            bulk.update(self, changes)
        return starting + waiting

    def claim_if_few(
        self, worker: str, slots: int, *, names: Sequence[str], queues: Sequence[str] = ()
    ) -> list[Claim]:
        """The same, sooner, if no more than `slots` jobs are pending. Only on PostgreSQL."""
        token = secrets.token_hex(16)
        return [
            job_values.as_claim(row, worker=worker, token=token, attempt=row["attempts"])
            for row in quick_claim.take_all(self, worker, token, slots, names, queues)
        ]

    def held_by(self, worker: str) -> Self:
        return self.filter(status=Status.PROCESSING, worker=worker)

    def mark_started(self, starts: Mapping[int, datetime]) -> None:
        """Note that jobs which were claimed ahead have begun, so that a crash now counts."""
        for job_id, started_at in starts.items():
            self.filter(id=job_id).update(started_at=started_at)

    def finish(self, reports: Sequence[Report]) -> list[Verdict]:
        """processing -> whatever each report calls for, with its attempt and its counters.

        A report counts only while its job still carries the claim's token. So one that is
        late, or is sent again because a commit's answer was lost, changes nothing. One whose
        job another transaction has locked is passed over, and can be sent again.
        """
        with write_transaction(self.db):
            locked = self.lock_unless_busy().with_ids([report.claim.job_id for report in reports])
            rows = locked.values_list(
                "id", "token", "status", "cancel_requested", "schedule_id", named=True
            )
            held = {(row.id, row.token): row for row in rows if row.status == Status.PROCESSING}
            verdicts = [
                retries.judge(report, cancel_requested=held[report.claim.key].cancel_requested)
                for report in reports
                if report.claim.key in held
            ]
            if not verdicts:
                return []
            bulk.update(self, {v.report.claim.job_id: job_values.for_verdict(v) for v in verdicts})
            JobAttempt.objects.using(self.db).record(verdict.report for verdict in verdicts)
            ScheduleStats.objects.using(self.db).add(
                [(held[verdict.report.claim.key].schedule_id, verdict) for verdict in verdicts]
            )
            HourlyTally.objects.using(self.db).add(verdicts)
        return verdicts

    def delete_finished(self, *, before: datetime) -> int:
        """Delete those of these jobs that are old and need nobody's attention."""
        old = self.filter(status__in=FINISHED, finished_at__lt=before)
        with write_transaction(self.db):
            # Locked, so that a job that is being replayed right now is not among them.
            done = old.exclude(status=Status.FAILED, resolved_at=None).lock_unless_busy()
            ids = list(done.values_list("id", flat=True))
            self._every_job().with_ids(ids).only("id").delete()
        return len(ids)

    # The operator's transitions. Each returns how many jobs it changed.

    def cancel(self) -> int:
        """Waiting jobs -> cancelled. Running ones are flagged, for their workers to kill."""
        running = {"status": Status.PROCESSING}
        return self.filter(status__in=ACTIVE).update(
            cancel_requested=True,
            finished_at=Case(
                When(**running, then=F("finished_at")),
                default=Value(clock.now(), UTCDateTimeField()),
            ),
            status=Case(When(**running, then=F("status")), default=Value(Status.CANCELLED.value)),
        )

    def resolve(self) -> int:
        """Take dead letters out of the queue. They stay failed."""
        return self.unresolved().update(resolved_at=clock.now())

    def replay(self) -> int:
        """Replay all that can be, then raise JobConflict if any was blocked."""
        replayed, blocked = self.replay_unblocked()
        for holder in blocked.values():
            raise JobConflict(holder)
        return replayed

    def replay_unblocked(self) -> Replayed:
        """failed or cancelled -> pending, with a fresh budget of attempts."""
        ended = self.filter(status__in=[Status.FAILED, Status.CANCELLED])
        by_guard = defaultdict(list)
        for job_id, guard in ended.exclude(guard=None).order_by("-id").values_list("id", "guard"):
            by_guard[guard].append(job_id)
        replayed = ended.filter(guard=None)._restart()
        blocked: dict[int, Job] = {}
        for guard, (newest, *older) in by_guard.items():
            try:
                replayed += self._taking(guard, ended.filter(id=newest)._restart)
            except JobConflict as conflict:
                blocked |= dict.fromkeys([newest, *older], conflict.job)
            else:
                if older:
                    blocked |= dict.fromkeys(older, self._every_job().get(id=newest))
        notify.send(self.db)
        return Replayed(replayed, blocked)

    def _restart(self) -> int:
        return self.update(
            status=Status.PENDING,
            run_at=clock.now(),
            attempts_before_replay=F("attempts"),
            cancel_requested=False,
            finished_at=None,
            resolved_at=None,
        )
