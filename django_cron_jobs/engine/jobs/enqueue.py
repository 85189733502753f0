"""Adding jobs inside the caller's transaction, and changing when a waiting job is due."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from functools import cache, partial
from typing import Any

from django.db.models import Case, QuerySet, Value, When

from ...db import bulk
from ...db import clock as database_clock
from ...db.bulk import Row, batches
from ...db.dialects import dialect_of
from ...db.transactions import retry_deadlocks, write_transaction
from ...exceptions import InvalidInputError
from ...handlers import options, payloads, registry
from ...models import Job
from ...states import WAITING, Status
from ...util import clock, logs, values
from . import guards, keys

logger = logs.get_logger("handlers")


def enqueue(db: str, name: str, payload: object, /, **given: Any) -> Job:
    row = _checked_row(db, name, **given) | _payload_columns(payload)
    _warn_of_misfits([row])
    return keys.enqueue(db, row, partial(insert, db)) if row["guard"] else insert(db, row)


def enqueue_many(db: str, name: str, payload_list: Iterable[object], /, **given: Any) -> list[Job]:
    if given.get("unique_key") is not None:
        raise InvalidInputError("unique_key", "many jobs cannot share one. Use enqueue().")
    shared = _checked_row(db, name, **given)
    rows = [shared | _payload_columns(each) for each in payload_list]
    _warn_of_misfits(rows)
    with write_transaction(db):
        return insert_many(db, rows)


def new_row(
    name: str, chosen: Mapping[str, Any], unique_key: str | None, due: datetime, now: datetime
) -> Row:
    """The columns of any new job, except its payload. `chosen` has the options that were given."""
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


def insert(db: str, row: Row) -> Job:
    """Save a new job. Raises JobConflict if its guard is taken."""
    return guards.take(db, row["guard"], lambda: _insert_batch(db, [row])[0])


def insert_many(db: str, rows: Iterable[Row]) -> list[Job]:
    """Save new jobs. Call it inside a transaction."""
    sized = batches(rows, lambda row: len(ascii(row["payload"])))
    return [job for batch in sized for job in _insert_batch(db, batch)]


def reschedule(jobs: QuerySet[Job], run_at: object, delay: object) -> int:
    now = database_clock.now(jobs.db)
    changes = _due_columns(_due_time(run_at, delay, now), now) | {"bucket": None}
    # A successor stays scheduled until its key is free.
    is_free = When(awaited_guard=None, then=Value(changes["status"]))
    changes["status"] = Case(is_free, default=Value(Status.SCHEDULED))
    moved = retry_deadlocks(jobs.db, lambda: jobs.filter(status__in=WAITING).update(**changes))
    dialect_of(jobs.db).notify()
    return moved


def _insert_batch(db: str, given: Sequence[Row]) -> list[Job]:
    defaults = _column_defaults()
    rows = [defaults | row for row in given]
    for row, job_id in zip(rows, bulk.insert_jobs(Job.objects.using(db), rows), strict=True):
        row["id"] = job_id
    return [Job.from_row(db, row) for row in rows]


@cache
def _column_defaults() -> Row:
    """Safe to cache, because every row overrides the mutable payload and the current times."""
    fields = Job._meta.concrete_fields
    return {field.attname: field.get_default() for field in fields if not field.generated}


def _checked_row(
    db: str,
    name: object,
    /,
    *,
    run_at: object = None,
    delay: object = None,
    unique_key: object = None,
    debounce: object = None,
    **given: object,
) -> Row:
    job_name, key = values.name("name", name), values.unique_key(unique_key)
    if debounce is not None:
        if key is None:
            raise InvalidInputError("debounce", "it needs a unique_key, to know the same work by.")
        if run_at is not None or delay is not None:
            raise InvalidInputError("debounce", "it sets the time, so give no run_at or delay.")
        delay = debounce = values.seconds("debounce", debounce)
    chosen, now = options.clean(given), database_clock.now(db)
    return new_row(job_name, chosen, key, _due_time(run_at, delay, now), now) | {
        "debounce": debounce
    }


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
    """Only a warning, because a caller that enqueues by name may have an older handler."""
    handler = registry.handlers.get(rows[0]["name"]) if rows else None
    one_of_each_shape = {tuple(row["payload"]): row["payload"] for row in rows} if handler else {}
    for payload in one_of_each_shape.values():
        if handler and (misfit := handler.misfit(payload)):
            logger.warning("A job was enqueued that is going to fail. %s", misfit)
            return
