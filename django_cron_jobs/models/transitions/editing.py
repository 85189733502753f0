"""What code and operators do to a schedule."""

from __future__ import annotations

from typing import TYPE_CHECKING

from django.apps import apps

from ...core import clock, registry, values
from ...core.payloads import Payload
from ...core.values import Duration
from ...db.transactions import PrimaryQuerySet, write_transaction
from ...scheduling.definitions import Definition
from ..job import Job
from .firing import refuse_while_loading
from .firing_rows import run_of

if TYPE_CHECKING:
    from ..schedule import JobSchedule


class Editing(PrimaryQuerySet["JobSchedule"]):
    def upsert(
        self,
        name: str,
        *,
        job_name: str,
        cron: str,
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
    ) -> JobSchedule:
        """Create or update a schedule. While apps are loading, declare it and run no query."""
        definition = Definition.clean(locals())
        columns = definition.stored_values()
        if not apps.ready:
            registry.declare(definition)
            return self.model(**columns)
        with write_transaction(self.db):
            schedule, _ = self.update_or_create(name=name, defaults=columns)
            if schedule.retired_at:  # No code declares it any more, so the caller takes it over.
                schedule.retired_at = schedule.declared = None
                schedule.save(using=self.db)
        return schedule

    def set_enabled(self, name: str, enabled: bool) -> JobSchedule:
        """Pause a schedule, or resume it from its next future time."""
        refuse_while_loading("set_enabled")
        schedule = self.get(name=name)
        schedule.enabled = values.boolean("enabled", enabled)
        schedule.save(using=self.db, update_fields=["enabled"])
        return schedule

    def remove(self, name: str) -> bool:
        """Delete a schedule, and keep its jobs. Returns whether it existed."""
        refuse_while_loading("remove")
        with write_transaction(self.db):
            return self.filter(name=name).delete()[0] > 0

    def trigger(self, name: str) -> Job:
        """Run a schedule now, even a paused one. Raises JobConflict if it may not overlap."""
        refuse_while_loading("trigger")
        return Job.objects.using(self.db).insert(run_of(self.get(name=name), clock.now()))
