"""Adding jobs and moving them in time, inside the caller's transaction."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from functools import cache
from typing import TYPE_CHECKING, Any, Unpack

from asgiref.sync import sync_to_async

from ...core import clock, logs, options, payloads, registry, values
from ...core.options import EnqueueOptions, Options
from ...core.runs import current_job
from ...core.states import WAITING, Status
from ...core.values import Duration
from ...db import bulk
from ...db.bulk import Row, batches
from ...db.dialects import dialect_of
from ...db.transactions import PrimaryQuerySet, despite_deadlocks, write_transaction
from ...exceptions import InvalidInputError, JobConflict
from . import guards

if TYPE_CHECKING:
    from ..job import Job

logger = logs.get_logger("handlers")


def new_job(
    name: str, chosen: Mapping[str, Any], unique_key: str | None, due: datetime, now: datetime
) -> Row:
    """The row of a job that is enqueued, fired or run by hand, still without its payload."""
    resolved = registry.resolve_options(name, chosen)
    return {
        **chosen,
        "name": name,
        "queue": resolved.queue,
        "priority": resolved.priority,
        **_due_columns(due, now),
        "created_at": now,
        "unique_key": unique_key,
        "guard": guards.for_key(name, unique_key),
    }


class Enqueuing(PrimaryQuerySet["Job"]):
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
        columns = _checked_job(name, run_at, delay, unique_key, options)
        row = columns | _payload_columns(payload)
        _warn_of_misfits([row])
        try:
            return self.insert(row)
        except JobConflict as conflict:
            if (running := current_job()) and running.id == conflict.job.pk:
                message = (
                    "Job %s holds the unique key that it has just enqueued, so nothing was added"
                )
                logger.warning(message, conflict.job)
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
        columns = _checked_job(name, run_at, delay, None, options)
        rows = [columns | _payload_columns(each) for each in payload_list]
        _warn_of_misfits(rows)
        with write_transaction(self.db):
            return self.insert_many(rows)

    async def aenqueue(
        self, name: str, payload: payloads.Payload | None = None, **options: Unpack[EnqueueOptions]
    ) -> Job:
        return await sync_to_async(self.enqueue)(name, payload, **options)

    async def aenqueue_many(
        self,
        name: str,
        payload_list: Iterable[payloads.Payload],
        /,
        **options: Unpack[EnqueueOptions],
    ) -> list[Job]:
        return await sync_to_async(self.enqueue_many)(name, payload_list, **options)

    def reschedule(self, run_at: datetime | None = None, *, delay: Duration | None = None) -> int:
        """Move the waiting jobs to another time, or to now. Returns how many."""
        now = clock.now()
        changes = _due_columns(_due_time(run_at, delay, now), now) | {"bucket": None}
        moved = despite_deadlocks(
            self.db, lambda: self.filter(status__in=WAITING).update(**changes)
        )
        dialect_of(self.db).notify()
        return moved

    def insert(self, row: Row) -> Job:
        """Save a new job, or raise JobConflict."""
        return guards.taking(self.whole_table(), row["guard"], lambda: self._save_rows([row])[0])

    def insert_many(self, rows: Iterable[Row]) -> list[Job]:
        """Save new jobs. Call it inside a transaction."""
        sized = batches(rows, lambda row: len(ascii(row["payload"])))
        return [job for batch in sized for job in self._save_rows(batch)]

    def _save_rows(self, given: Sequence[Row]) -> list[Job]:
        jobs = self.whole_table()
        alias, defaults = jobs.db, _defaults(jobs.model)
        rows = [defaults | row for row in given]
        for row, job_id in zip(rows, bulk.insert_jobs(jobs, rows), strict=True):
            row["id"] = job_id
        return [jobs.model.from_row(alias, row) for row in rows]


def _checked_job(
    name: object, run_at: object, delay: object, unique_key: object, given: Mapping[str, object]
) -> Row:
    job_name, key = values.name("name", name), values.unique_key(unique_key)
    chosen, now = options.clean(given), clock.now()
    return new_job(job_name, chosen, key, _due_time(run_at, delay, now), now)


def _due_time(run_at: object, delay: object, now: datetime) -> datetime:
    if run_at is not None and delay is not None:
        raise InvalidInputError("delay", "give run_at or delay, not both.")
    if run_at is not None:
        return clock.to_utc("run_at", run_at)
    return now if delay is None else now + timedelta(seconds=values.seconds("delay", delay))


def _due_columns(due: datetime, now: datetime) -> Row:
    return {"status": Status.SCHEDULED if due > now else Status.PENDING, "run_at": due}


def _payload_columns(payload: object) -> Row:
    plain, types = payloads.clean_with_types(payload)
    return {"payload": plain, "payload_types": types}


def _warn_of_misfits(rows: Sequence[Row]) -> None:
    """No error, because the workers may have a newer version of the handler than this process."""
    handler = registry.handlers.get(rows[0]["name"]) if rows else None
    one_of_each_shape = {tuple(row["payload"]): row["payload"] for row in rows} if handler else {}
    for payload in one_of_each_shape.values():
        if handler and (misfit := handler.misfit(payload)):
            logger.warning("A job was enqueued that is going to fail. %s", misfit)
            return


@cache
def _defaults(model: type[Job]) -> Row:
    """Rows always bring their own payload and times."""
    fields = model._meta.concrete_fields
    return {field.attname: field.get_default() for field in fields if not field.generated}
