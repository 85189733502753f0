"""Adding jobs inside the caller's transaction, and changing when a waiting job is due."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import deepcopy
from datetime import datetime, timedelta
from functools import cache, partial
from itertools import groupby
from operator import itemgetter
from typing import Any

from django.db.models import Case, QuerySet, Value, When

from ... import signals
from ...db import bulk
from ...db import clock as database_clock
from ...db.bulk import Row, batches
from ...db.dialects import dialect_of
from ...db.transactions import retry_deadlocks, write_transaction
from ...exceptions import InvalidInputError
from ...handlers import context, middleware, options, registry
from ...handlers.payloads import Payload, clean_meta, clean_with_types
from ...models import Job, JobStep
from ...states import AFTER_ITS_CHILDREN, WAITING, Status, StepKind
from ...util import clock, logs, values
from . import guards, keys

logger = logs.get_logger("handlers")


def enqueue(db: str, name: str, payload: object, columns: Row = {}, /, **given: Any) -> Job:  # noqa: B006
    row = _checked_row(db, name, **given) | _payload_columns(cleaned := clean_with_types(payload))
    _warn_of_misfits(row["name"], [cleaned])
    [job] = _announced([_add(db, _through_middleware(row | columns))])
    return job


def enqueue_many(db: str, name: str, payload_list: Iterable[object], /, **given: Any) -> list[Job]:
    if given.get("unique_key") is not None:
        raise InvalidInputError("unique_key", "many jobs cannot share one. Use enqueue().")
    shared = _checked_row(db, name, **given)
    cleaned = list(map(clean_with_types, payload_list))  # Outside the transaction: it is slow.
    _warn_of_misfits(shared["name"], cleaned)
    rows = (_through_middleware(shared | _payload_columns(each)) for each in cleaned)
    jobs: list[Job] = []
    with write_transaction(db):
        for guard, same in groupby(rows, itemgetter("guard")):  # A middleware may give keys.
            jobs += _add_all(db, same, guard)
        return _announced(jobs)


def _add_all(db: str, rows: Iterable[Row], guard: str | None) -> list[Job]:
    if guard:
        return [_add(db, row) for row in rows]
    inserted = insert_many(db, rows)
    first = Job.from_row(db, next(inserted))
    return [first, *(Job.from_row(db, row, like=first) for row in inserted)]


def _add(db: str, row: Row) -> Job:
    return keys.enqueue(db, row, partial(insert, db)) if row["guard"] else insert(db, row)


def _through_middleware(row: Row) -> Row:
    if not (methods := middleware.methods("enqueue")):
        return row
    unsaved = Job(**row | deepcopy({name: row[name] for name in ("payload", "meta")}))
    for method in methods:
        method(unsaved)
    key = values.unique_key(unsaved.unique_key)
    guard = guards.for_key(row["name"], key)
    return row | {"meta": clean_meta(unsaved.meta), "unique_key": key, "guard": guard}


def _announced(jobs: list[Job]) -> list[Job]:
    for job in jobs if signals.job_enqueued.receivers else ():
        if job.created:
            signals.job_enqueued.send_robust(Job, job=job)
    return jobs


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
    return guards.take(db, row["guard"], lambda: Job.from_row(db, _insert_batch(db, [row])[0]))


def insert_many(db: str, rows: Iterable[Row]) -> Iterator[Row]:
    """Save new jobs, and yield their whole rows. Exhaust it inside a transaction."""
    for batch in batches(rows, lambda row: len(ascii(row["payload"]))):
        yield from _insert_batch(db, batch)


def reschedule(jobs: QuerySet[Job], run_at: object, delay: object) -> int:
    now = database_clock.now(jobs.db)
    changes = _due_columns(_due_time(run_at, delay, now), now) | {"bucket": None}
    # A successor stays scheduled until its key is free.
    is_free = When(awaited_guard=None, then=Value(changes["status"]))
    changes["status"] = Case(is_free, default=Value(Status.SCHEDULED))
    waiting = jobs.filter(status__in=WAITING).exclude(run_at=AFTER_ITS_CHILDREN)

    def move() -> int:
        with write_transaction(jobs.db):
            # Before the jobs move, since the caller may have chosen them by their time.
            sleeps = JobStep.objects.using(jobs.db).filter(kind=StepKind.SLEEP, finished_at=None)
            sleeps.filter(job__in=waiting.values("pk")).update(ends_at=changes["run_at"])
            return waiting.update(**changes)

    moved = retry_deadlocks(jobs.db, move)
    dialect_of(jobs.db).notify()
    return moved


def _insert_batch(db: str, given: Sequence[Row]) -> list[Row]:
    running = context.current.get()
    as_child, children = (running and running.gathering) or ({}, [])
    defaults = _column_defaults() | as_child
    rows = [defaults | row for row in given]
    for row, job_id in zip(rows, bulk.insert_jobs(Job.objects.using(db), rows), strict=True):
        row["id"] = job_id
        children.append(job_id)
    return rows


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
    meta: object = None,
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
        "debounce": debounce,
        "meta": clean_meta(meta),
    }


def _due_time(run_at: object, delay: object, now: datetime) -> datetime:
    if run_at is not None and delay is not None:
        raise InvalidInputError("delay", "give run_at or delay, not both.")
    if run_at is not None:
        return clock.to_utc("run_at", run_at)
    return now if delay is None else now + timedelta(seconds=values.seconds("delay", delay))


def _due_columns(due: datetime, now: datetime) -> Row:
    return {"status": Status.SCHEDULED if due > now else Status.PENDING, "run_at": due}


def _payload_columns(cleaned: tuple[Payload, Any]) -> Row:
    return {"payload": cleaned[0], "payload_types": cleaned[1]}


def _warn_of_misfits(name: str, cleaned: Sequence[tuple[Payload, Any]]) -> None:
    """Only a warning, because a caller that enqueues by name may have an older handler."""
    handler = registry.handlers.get(name)
    one_of_each_shape = {tuple(payload): payload for payload, _ in cleaned} if handler else {}
    for payload in one_of_each_shape.values():
        if handler and (misfit := handler.misfit(payload)):
            logger.warning("A job was enqueued that is going to fail. %s", misfit)
            return
