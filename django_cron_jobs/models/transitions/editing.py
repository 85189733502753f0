"""What code and operators do to a schedule."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from datetime import date, datetime, timedelta
from typing import TYPE_CHECKING, Any

from django.apps import apps
from django.db import IntegrityError
from django.db.models import OuterRef, Subquery, prefetch_related_objects

from ...core import clock, registry, values
from ...core.payloads import Payload
from ...core.text import abridged
from ...core.values import Duration
from ...db import bulk
from ...db.transactions import PrimaryQuerySet, write_transaction
from ...exceptions import InvalidInputError, InvalidScheduleError, did_you_mean
from ...scheduling.definitions import Definition, in_schedule
from ..job import Job
from .firing import refuse_while_loading
from .firing_rows import guard_of, run_of

if TYPE_CHECKING:
    from ..schedule import JobSchedule

_WORST_CLOCK_LAG = timedelta(minutes=15)
# By the caller, when no code declares it any more.
_TAKEN_OVER = {"retired_at": None, "declared": None}


class Editing(PrimaryQuerySet["JobSchedule"]):
    def upsert(
        self,
        name: str,
        *,
        job_name: str,
        cron: str | None = None,
        every: Duration | str | None = None,
        at: datetime | str | None = None,
        payload: Payload | None = None,
        timezone: str = "UTC",
        enabled: bool | None = None,
        unique_key: str | None = None,
        allow_overlap: bool = False,
        missed_run_policy: str = "run-once",
        description: str = "",
        queue: str | None = None,
        priority: int | None = None,
        max_attempts: int | None = None,
        retry_delay: Duration | None = None,
        timeout: Duration | None = None,
        start_within: Duration | None = None,
        succeed_within: Duration | None = None,
        starts_at: date | str | None = None,
        ends_at: date | str | None = None,
        jitter: Duration | None = None,
    ) -> JobSchedule:
        """Create or update a schedule. While apps are loading, declare it and run no query."""
        definition = Definition.from_arguments(locals())
        columns = definition.stored_values()
        if not apps.ready:
            registry.declare(definition)
            return self.model(**columns)
        if enabled is not None:
            columns["paused_until"] = None
        with write_transaction(self.db):
            schedule, _ = self.update_or_create(name=name, defaults=columns)
            if schedule.retired_at:
                vars(schedule).update(_TAKEN_OVER)
                schedule.save(using=self.db)
        return schedule

    def upsert_many(self, schedules: Iterable[Mapping[str, Any]]) -> list[JobSchedule]:
        """`upsert` with each of these arguments: all of them, or none."""
        definitions = _definitions(schedules)
        if not apps.ready:
            for definition in definitions:
                registry.declare(definition)
            return [self.model(**each.stored_values()) for each in definitions]

        def write() -> dict[str, JobSchedule]:
            in_lock_order = sorted(definitions, key=lambda each: each.name)
            sized = bulk.batches(in_lock_order, lambda each: len(ascii(each.payload)))
            with write_transaction(self.db):
                return {row.name: row for batch in sized for row in self._upsert_batch(batch)}

        try:
            saved = write()
        except IntegrityError:  # Somebody else has just created one of them.
            saved = write()
        return [saved[each.name] for each in definitions]

    def _upsert_batch(self, definitions: Sequence[Definition]) -> list[JobSchedule]:
        table = self.whole_table()
        named = table.filter(name__in=[each.name for each in definitions])
        stored = {row.name: row for row in named.select_for_update().order_by("name")}
        prefetch_related_objects(list(stored.values()), "stats")
        fired = table.with_ids([row.pk for row in stored.values()]).last_fired()
        rows, changes = [], {}
        for definition in definitions:
            columns = definition.stored_values()
            if before := stored.get(definition.name):
                before.last_fired, row = fired[before.pk], copy(before)
                vars(row).update(columns, **_TAKEN_OVER if row.retired_at else {})
            else:
                row = self.model(**columns)
            try:
                row.settle(before, columns)
            except InvalidScheduleError as error:
                raise in_schedule(error, row.name) from None
            if before and (edited := row._edited_fields()):
                changes[row.pk] = {name: getattr(row, name) for name in edited}
            rows.append(row)
        bulk.update(table, changes)
        if new := [row for row in rows if row.pk is None]:
            bulk.insert(table, [vars(row) for row in new])
            ids = dict(named.values_list("name", "pk"))
            for row in new:
                row.pk, row._state.db, row._state.adding = ids[row.name], table.db, False
        for row in rows:
            row._remember(vars(row))
        return rows

    def last_fired(self) -> dict[int, datetime | None]:
        """Each one's latest due time, as far as a host with a slow clock could arm it again."""
        runs = Job.objects.filter(
            schedule=OuterRef("pk"), scheduled_for__lt=clock.now() + _WORST_CLOCK_LAG
        )
        return dict(
            self.values_list("pk", Subquery(runs.order_by("-id").values("scheduled_for")[:1]))
        )

    def set_enabled(
        self, name: str, enabled: bool, *, until: datetime | None = None
    ) -> JobSchedule:
        """Pause a schedule, perhaps `until` some time, or resume it from its next future time."""
        refuse_while_loading("set_enabled")
        schedule = self.get(name=name)
        schedule.enabled = values.boolean("enabled", enabled)
        if enabled and until is not None:
            raise InvalidInputError(
                "until", "only a pause has an end. For the schedule's, set ends_at."
            )
        schedule.paused_until = None if until is None else clock.in_the_future("until", until)
        schedule.save(using=self.db, update_fields=["enabled", "paused_until"])
        return schedule

    def remove(self, name: str) -> bool:
        """Delete a schedule, and keep its jobs. Returns whether it existed."""
        refuse_while_loading("remove")
        with write_transaction(self.db):
            return self.filter(name=name).delete()[0] > 0

    def trigger(self, name: str) -> Job:
        """Run a schedule now, even a paused one. Raises JobConflict if it may not overlap."""
        refuse_while_loading("trigger")
        schedule = self.get(name=name)
        return Job.objects.using(self.db).insert(run_of(schedule, guard_of(schedule), clock.now()))


def _definitions(schedules: Iterable[Mapping[str, Any]]) -> list[Definition]:
    defaults = Editing.upsert.__kwdefaults__ or {}
    required, found = {"name", "job_name"}, dict[str, Definition]()
    known = required | defaults.keys()
    for given in schedules:
        if not (isinstance(given, Mapping) and given.keys() >= required):
            problem = f"{abridged(given)} is not a dict with a name and a job_name."
            raise InvalidScheduleError("schedules", problem)
        for key in given.keys() - known:
            raise InvalidScheduleError(
                key, f"upsert has no such argument.{did_you_mean(key, known)}"
            )
        definition = Definition.from_arguments({**defaults, **given})
        if found.setdefault(definition.name, definition) is not definition:
            raise InvalidScheduleError("name", f"{definition.name!r} is in the list twice.")
    return list(found.values())
