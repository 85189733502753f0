"""What a deploy does to schedules. maintenance/deploys.py decides when."""

from collections.abc import Sequence

from ...core import clock, logs, registry
from ...db.bulk import batches
from ...db.transactions import write_transaction
from ...scheduling.definitions import Definition
from ...scheduling.merging import merge
from .firing import Firing

logger = logs.get_logger("schedules")


class Declaring(Firing):
    def add_declared(self, definitions: Sequence[Definition]) -> None:
        rows = [self.model(**each.as_declared(), **each.stored_values()) for each in definitions]
        for row in rows:
            row.settle(stored=None)
        for batch in batches(rows, lambda row: len(ascii(row.declared))):
            self.bulk_create(batch, ignore_conflicts=True)  # Another worker may be as quick.

    def redeclare(self, definition: Definition) -> None:
        """Take the fields that code has changed since it last declared this schedule."""
        with write_transaction(self.db):
            for schedule in self.select_for_update().filter(name=definition.name):
                changes, overruled = merge(schedule.declaration, definition, schedule.fields())
                changes |= definition.as_declared(schedule.declared_extra)
                vars(schedule).update(changes)
                schedule.save(using=self.db, update_fields=changes)
                for field in overruled:
                    logger.warning(
                        "Schedule %s: the %s in code replaces an operator's edit", schedule, field
                    )

    def retire(self, name: str) -> None:
        if self.filter(name=name, retired_at=None).update(
            retired_at=clock.now(), next_run_at=None, owed_since=None
        ):
            logger.info("Schedule %s is no longer declared in code, and is retired", name)

    def revive(self, name: str) -> None:
        with write_transaction(self.db):
            retired = self.filter(name=name).exclude(retired_at=None)
            if retired.update(retired_at=None, next_run_at=None, owed_since=None):
                self.filter(name=name).arm(clock.now())
                logger.info("Schedule %s is declared in code again", name)

    def remember_handlers(self) -> None:
        """Store each known handler's queue and priority, for workers that lack the handler."""
        in_use = self.values_list("job_name", "handler_queue", "handler_priority").distinct()
        for job_name, *stored in in_use:
            queue, priority, *_ = registry.resolve_options(job_name)
            if job_name in registry.handlers and stored != [queue, priority]:
                self.filter(job_name=job_name).update(
                    handler_queue=queue, handler_priority=priority
                )
