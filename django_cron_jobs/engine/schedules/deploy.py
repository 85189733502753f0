"""Writing the schedules that code declares, without undoing what operators have changed.

Each worker's row has a digest of every field that its code declares. A changed field is written
only when all running workers agree on it, so a rolling deploy does not flip it back and forth.
merge.py then keeps the operators' edits of the other fields.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

from django.db import DatabaseError, connections, router
from django.db.migrations.executor import MigrationExecutor
from django.db.models import QuerySet

from ...cron import calendars
from ...db.bulk import batches
from ...db.dialects import dialect_of
from ...db.transactions import write_transaction
from ...exceptions import CalendarError, InvalidScheduleError
from ...handlers import registry
from ...handlers.payloads import canonical
from ...models import JobSchedule, Worker
from ...models.job import jobs_db
from ...util import clock, logs
from . import arm, catch_up, definitions, rearm
from .batches import for_one_slice
from .define import validate_and_schedule
from .definitions import Definition, Fields, differing_fields, fields_of, read_declared
from .merge import merge

logger = logs.get_logger("schedules")

Step = Callable[[], None]


class Reconciliation:
    """The steps that bring the schedules into line with the code. They are taken in slices."""

    def __init__(self, steps: Iterable[Step], disputed: dict[str, list[str]]) -> None:
        self.steps = deque(steps)
        self.disputed = disputed  # The fields that workers declare differently, by schedule.
        self.was_locked_out = False  # A step was left out, as its schedule stayed locked.

    def go_on(self) -> None:
        for step in for_one_slice(list(self.steps)):
            try:
                step()
            except CalendarError as error:  # An operator has chosen one that this worker lacks.
                logger.warning("A change in the code is left to another worker. %s", error)
            except DatabaseError as error:
                if not dialect_of(jobs_db()).is_lock_timeout(error):
                    raise
                logger.warning("A schedule is locked, so a change in the code waits: %s", error)
                self.was_locked_out = True
            self.steps.popleft()


def plan(fleet: QuerySet[Worker], worker: Worker | None = None) -> Reconciliation:
    """Write this worker's declarations where `fleet` agrees, and retire what nobody declares."""
    # Read the schedules before the workers. Otherwise a schedule that a new worker adds in between
    # would seem to be declared by nobody.
    stored, retired = _stored_declarations(), _retired_names()
    digests = defaultdict(set)
    for declarations in fleet.values_list("declarations", flat=True):
        for name, each in declarations.items():
            digests[name].add(each)

    disputed = {name: differing_fields(seen) for name, seen in digests.items() if len(seen) > 1}
    gone = [name for name, declared in stored.items() if declared and name not in digests]
    newer = list(fleet.filter(started_at__gt=worker.started_at).only("calendars")) if worker else []
    steps: list[Step] = [
        *_additions(stored),
        *_changes({name: stored[name] for name in stored.keys() & digests}, disputed),
        *(partial(revive, name) for name in retired & digests.keys()),
        *(partial(retire, name) for name in gone if name not in retired),
        _store_handler_defaults,
        *arm.corrections(JobSchedule.objects.all()),
        *rearm.steps(JobSchedule.objects.all(), newer),
    ]
    return Reconciliation(steps, disputed)


def write_after_migrate(using: str, plan: object = None, **kwargs: Any) -> None:
    # `flush` sends this signal too, with no plan. Writing then would break serialized_rollback.
    if plan is None or not definitions.declared or using != jobs_db():
        return
    if not router.allow_migrate_model(using, JobSchedule) or has_unapplied_migrations(using):
        return
    stored = _stored_declarations()
    steps = _additions(stored)
    if not Worker.objects.alive().exists():  # Live workers may still declare the previous values.
        steps += _changes(stored, disputed={})
        steps += [partial(revive, name) for name in definitions.declared.keys() & _retired_names()]
    for step in steps:
        step()


def has_unapplied_migrations(alias: str) -> bool:
    executor = MigrationExecutor(connections[alias])
    return bool(executor.migration_plan(executor.loader.graph.leaf_nodes("django_cron_jobs")))


def add(declared: Sequence[Definition]) -> None:
    rows = [JobSchedule(declared=each.as_json(), **each.stored_values()) for each in declared]
    for row in rows:
        validate_and_schedule(row, stored=None)
    for batch in batches(rows, lambda row: len(ascii(row.declared))):
        JobSchedule.objects.bulk_create(batch, ignore_conflicts=True)  # Other workers add them too.


def redeclare(definition: Definition) -> None:
    """Write the fields that code has changed since it last declared this schedule."""
    with write_transaction(jobs_db()):
        for schedule in JobSchedule.objects.select_for_update().filter(name=definition.name):
            before = read_declared(schedule.declared)
            changes, overruled = merge(before, definition, fields_of(schedule))
            changes["declared"] = definition.as_json()
            vars(schedule).update(changes)
            schedule.save(update_fields=changes)
            for field in overruled:
                message = "Schedule %s: the %s in code replaces an operator's edit"
                logger.warning(message, schedule, field)


def retire(name: str) -> None:
    row = JobSchedule.objects.filter(name=name)
    with write_transaction(row.db):
        changes = {"retired_at": clock.now(), "next_run_at": None, "unmet_since": None}
        if row.filter(retired_at=None).update(**changes):
            catch_up.abandon(row.get(), "the schedule has left the code")
            logger.info("Schedule %s is no longer declared in code, and is retired", name)


def revive(name: str) -> None:
    row = JobSchedule.objects.filter(name=name)
    with write_transaction(row.db):
        if row.exclude(retired_at=None).update(retired_at=None, next_run_at=None, unmet_since=None):
            arm.arm_batch(row, clock.now())
            logger.info("Schedule %s is declared in code again", name)


def _store_handler_defaults() -> None:
    """Store each handler's queue and priority, for workers that fire without having the handler."""
    in_use = JobSchedule.objects.values_list("job_name", "handler_queue", "handler_priority")
    for job_name, *stored in in_use.distinct():
        usual = registry.resolve_options(job_name)
        if job_name in registry.handlers and stored != [usual.queue, usual.priority]:
            JobSchedule.objects.filter(job_name=job_name).update(
                handler_queue=usual.queue, handler_priority=usual.priority
            )


def _stored_declarations() -> dict[str, Fields]:
    rows = JobSchedule.objects.values_list("name", "declared")
    return {name: read_declared(declared) for name, declared in rows}


def _retired_names() -> set[str]:
    return set(JobSchedule.objects.exclude(retired_at=None).values_list("name", flat=True))


def _has_its_calendar(definition: Definition) -> bool:
    """If not, a system check says so, and the writing is left to a worker that has it."""
    try:
        if definition.calendar:
            calendars.check(definition.calendar)
    except CalendarError as error:
        logger.warning("Schedule %s is not written. %s", definition.name, error)
        return False
    return True


def _additions(stored: Mapping[str, Fields]) -> list[Step]:
    missing = [each for name, each in sorted(definitions.declared.items()) if name not in stored]
    return [partial(add, batch) for batch in batches(list(filter(_has_its_calendar, missing)))]


def _changes(stored: Mapping[str, Fields], disputed: Mapping[str, list[str]]) -> list[Step]:
    steps: list[Step] = []
    for name in sorted(stored.keys() & definitions.declared.keys()):
        wanted, before = definitions.declared[name], stored[name]
        if name in disputed:
            try:  # Keep the previous value of each disputed field.
                wanted = Definition.clean(
                    wanted.fields | {key: before[key] for key in disputed[name]}
                )
            except (KeyError, InvalidScheduleError):
                continue  # It has no previous values, or they do not fit the others. Wait.
        if canonical(before) != canonical(wanted.fields) and _has_its_calendar(wanted):
            steps.append(partial(redeclare, wanted))
    return steps
