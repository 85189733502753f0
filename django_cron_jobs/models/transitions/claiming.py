"""Which jobs a worker may claim, in what order, and the claim itself."""

from __future__ import annotations

import secrets
from collections.abc import Collection, Container, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from typing import TYPE_CHECKING, Any, NamedTuple

from django.db import models

from ...core import clock, options, registry
from ...core.options import OVERRIDABLE, STORED
from ...core.runs import Claim
from ...core.states import Status
from ...db import bulk
from ...db.bulk import Row
from ...db.dialects import Dialect, dialect_of
from ...db.transactions import write_transaction
from ...exceptions import InvalidInputError

if TYPE_CHECKING:
    from ..job import Job  # noqa: F401

# Pending jobs are read straight from one of two indexes, so that a claim never sorts a backlog.
ORDER = ("-priority", "run_at", "id")
INDEX, INDEX_BY_QUEUE = "cron_jobs_job_order", "cron_jobs_job_claim"
_ORDER_SQL = ", ".join(f"{name[1:]} DESC" if name[0] == "-" else name for name in ORDER)

CLAIM_COLUMNS = (
    *("id", "name", "run_at", "created_at", "schedule_name", "scheduled_for"),
    *("attempts", "attempts_before_replay", "error_type", *STORED),
)


def place_in_order(claim: Claim) -> tuple[int, datetime, int]:
    """ORDER, as a sort key."""
    return -claim.options.priority, claim.run_at, claim.job_id


class Claimable(NamedTuple):
    """The pending jobs that somebody may claim. Each field narrows them, if it is given."""

    names: Collection[str] | None = None
    queues: Sequence[str] = ()
    due_by: datetime | None = None
    ids: Collection[int] = ()

    def query(
        self, dialect: Dialect, columns: Sequence[str], limit: int, *, lock: bool
    ) -> tuple[str, list[Any]]:
        """One statement for the first of them, however many queues there are."""
        where, parameters = "status = 'pending'", list[Any]()
        if self.names is not None:
            # IS TRUE hides the index of names, which stale statistics would make tempting.
            where += f" AND (name IN ({', '.join(['%s'] * len(self.names)) or 'NULL'})) IS TRUE"
            parameters += self.names
        if self.due_by:
            where += f" AND run_at <= '{dialect.to_column(self.due_by)}'"
        index = dialect.force_index.format(INDEX_BY_QUEUE if self.queues else INDEX)
        if self.ids:
            where, index = f"{where} AND id IN ({bulk.id_list(self.ids)})", ""
        select = f"SELECT {', '.join(columns)} FROM django_cron_jobs_job{index} WHERE {where}"
        first, locking = f"{_ORDER_SQL} LIMIT {limit:d}", dialect.skip_locked * lock
        if not self.queues:
            return f"{select} ORDER BY {first}{locking}", parameters
        # A range, unlike =, keeps the queue in the order, and so holds the planner to its index.
        front = f"{select} AND queue >= %s AND queue <= %s ORDER BY queue, {first}{locking}"
        fronts = (f"SELECT * FROM ({front}) AS q{number}" for number in range(len(self.queues)))
        return (
            f"{' UNION ALL '.join(fronts)} ORDER BY {first}",
            [each for queue in self.queues for each in (*parameters, queue, queue)],
        )


ANY_JOB = Claimable()


class Claiming(models.Manager["Job"]):
    """A manager, because a queryset's filters could not reach these statements."""

    def front(self, among: Claimable, limit: int, *, lock: bool = False) -> list[Row]:
        """The jobs that are next to be claimed. Payloads are read only along with a lock."""
        jobs = self.all()
        columns = (*CLAIM_COLUMNS, "payload") if lock else CLAIM_COLUMNS
        return bulk.select(jobs, *among.query(dialect_of(jobs.db), columns, limit, lock=lock))

    def claim(
        self,
        worker: str,
        slots: int,
        among: Claimable = ANY_JOB,
        *,
        ahead: int = 0,
        slow: Container[str] = (),
    ) -> list[Claim]:
        """pending -> processing, for `slots` jobs to start now and up to `ahead` to follow them.

        Those that follow end at the first that may not wait, or has one of the `slow` names.
        """
        jobs, owner = self.all(), {"worker": worker, "token": secrets.token_hex(16)}
        claims, changes, now = [], {}, clock.now()
        with write_transaction(jobs.db):
            for place, row in enumerate(self.front(among, slots + ahead, lock=True)):
                taken = owner | {"status": Status.PROCESSING, "attempts": row["attempts"] + 1}
                claim = as_claim(row | taken)
                if place >= slots and (not claim.may_wait or claim.name in slow):
                    break
                claims.append(claim)
                changes[claim.job_id] = taken | {"started_at": now if place < slots else None}
            bulk.update(jobs, changes)
        return claims

    def claim_at_once(self, worker: str, slots: int, among: Claimable = ANY_JOB) -> list[Claim]:
        """The same with none ahead, in one statement instead of five. Needs `can_listen`."""
        jobs = self.all()
        dialect = dialect_of(jobs.db)
        select, parameters = among.query(dialect, ("id", "priority", "run_at"), slots, lock=True)
        sql = dialect.update_selected(
            self.model._meta.db_table,
            "status = 'processing', attempts = attempts + 1, "
            "worker = %s, token = %s, started_at = %s",
            select,
            ", ".join([*CLAIM_COLUMNS, "payload", "worker", "token"]),
        )
        rows = bulk.select(jobs, sql, [worker, secrets.token_hex(16), clock.now(), *parameters])
        return sorted(map(as_claim, rows), key=place_in_order)

    def promote_due(self, now: datetime) -> int:
        """scheduled -> pending, for one batch of the jobs whose time has come."""
        jobs: Any = self.all()
        with write_transaction(jobs.db):
            due = jobs.filter(status=Status.SCHEDULED, run_at__lte=now).order_by("run_at")
            ids = list(due.lock_unless_busy().values_list("id", flat=True)[: bulk.BATCH_SIZE])
            return int(jobs.with_ids(ids).update(status=Status.PENDING))

    def mark_started(self, starts: Mapping[int, datetime]) -> None:
        """Note that jobs which were claimed ahead have begun, so that a crash now counts."""
        jobs = self.all()
        with write_transaction(jobs.db):
            bulk.update(jobs, {job_id: {"started_at": at} for job_id, at in starts.items()})


def as_claim(row: Mapping[str, Any]) -> Claim:
    """From CLAIM_COLUMNS, `worker` and `token`, and the payload if the job is going to run."""
    stored = {"queue": row["queue"], "priority": row["priority"]}
    with suppress(InvalidInputError):  # An option that SQL has put out of range is as good as none.
        stored |= options.clean({key: row[key] for key in OVERRIDABLE})
    resolved = registry.resolve_options(row["name"], stored)
    return Claim(
        job_id=row["id"],
        token=row["token"],
        worker=row["worker"],
        name=row["name"],
        payload=row.get("payload", {}),
        options=resolved,
        attempt=row["attempts"],
        attempts_before_replay=row["attempts_before_replay"],
        created_at=row["created_at"],
        run_at=row["run_at"],
        schedule_name=row["schedule_name"],
        scheduled_for=row["scheduled_for"],
        may_wait=resolved.max_attempts > 1 and row["attempts"] == 1 and not row["error_type"],
    )
