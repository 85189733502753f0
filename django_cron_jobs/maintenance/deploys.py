"""Bringing schedules in line with code, without undoing what operators have changed."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import partial
from itertools import chain
from typing import Any

from django.db import DatabaseError, connections, router
from django.db.migrations.executor import MigrationExecutor

from ..core import logs, registry
from ..db.bulk import batches
from ..db.dialects import dialect_of
from ..models import JobSchedule, Worker
from ..models.worker import WorkerQuerySet
from ..scheduling.definitions import read_declared, version
from . import holds

logger = logs.get_logger("schedules")


def reconcile(fleet: WorkerQuerySet, between_steps: Callable[[], None] = lambda: None) -> bool:
    """Write this worker's declarations where the fleet agrees, and retire what nobody declares.

    Returns False if some of that has to wait, because another transaction keeps a row locked.
    """
    # Read the schedules before the workers, or a new worker's schedule could seem to be nobody's.
    stored = _stored_declarations()
    retired = set(JobSchedule.objects.exclude(retired_at=None).values_list("name", flat=True))
    versions = defaultdict(set)
    for declarations in fleet.values_list("declarations", flat=True):
        for name, digest in declarations.items():
            versions[name].add(digest)

    agreed = {name for name, seen in versions.items() if len(seen) == 1}
    gone = [name for name, declared in stored.items() if declared and name not in versions]
    steps: list[Callable[[], None]] = [
        *_additions(stored),
        *_changes({name: stored[name] for name in stored.keys() & agreed}),
        *(partial(JobSchedule.objects.revive, name) for name in retired & agreed),
        *(partial(JobSchedule.objects.retire, name) for name in gone if name not in retired),
        JobSchedule.objects.remember_handlers,
    ]
    is_complete = True
    for step in steps:
        between_steps()
        try:
            step()
        except DatabaseError as error:
            if not dialect_of(fleet.db).is_lock_timeout(error):
                raise
            logger.warning("A schedule is locked, so a change in the code waits: %s", error)
            is_complete = False
    for _ in chain(
        JobSchedule.objects.resume_corrected(), holds.release_outdated(fleet.only("limits"))
    ):
        between_steps()
    return is_complete


def write_after_migrate(using: str, plan: object = None, **kwargs: Any) -> None:
    # `flush` sends this signal too, with no plan. Writing then would break serialized_rollback.
    if plan is None or not registry.declarations or using != router.db_for_write(JobSchedule):
        return
    if not router.allow_migrate_model(using, JobSchedule) or has_unapplied_migrations(using):
        return
    stored = _stored_declarations()
    steps = _additions(stored)
    if not Worker.objects.alive().exists():  # Live workers may be running older code.
        retired = JobSchedule.objects.exclude(retired_at=None).values_list("name", flat=True)
        steps += _changes(stored)
        steps += [
            partial(JobSchedule.objects.revive, name)
            for name in registry.declarations.keys() & retired
        ]
    for step in steps:
        step()


def has_unapplied_migrations(alias: str) -> bool:
    executor = MigrationExecutor(connections[alias])
    return bool(executor.migration_plan(executor.loader.graph.leaf_nodes("django_cron_jobs")))


def _stored_declarations() -> dict[str, Any]:
    rows = JobSchedule.objects.values_list("name", "declared", "declared_extra")
    return {name: read_declared(*columns) for name, *columns in rows}


def _additions(stored: Mapping[str, Any]) -> list[Callable[[], None]]:
    missing = [each for name, each in sorted(registry.declarations.items()) if name not in stored]
    return [partial(JobSchedule.objects.add_declared, batch) for batch in batches(missing)]


def _changes(stored: Mapping[str, Any]) -> list[Callable[[], None]]:
    return [
        partial(JobSchedule.objects.redeclare, definition)
        for name, definition in registry.declarations.items()
        if name in stored and version(stored[name]) != version(definition.fields)
    ]
