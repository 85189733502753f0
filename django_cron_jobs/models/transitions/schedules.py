"""Every change of a schedule's state. Start at `fire_due`."""

from __future__ import annotations

import random
import secrets
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Self

from django.apps import apps
from django.core.exceptions import AppRegistryNotReady
from django.db import DatabaseError, DataError, IntegrityError

from ...core import clock, logs, registry, values
from ...core.payloads import Payload
from ...core.values import Duration
from ...cron import Timetable
from ...db.bulk import BATCH_SIZE, batches
from ...db.transactions import PrimaryQuerySet, is_lock_timeout, write_transaction
from ...exceptions import InvalidScheduleError
from ...scheduling import merging
from ...scheduling.definitions import Definition
from ..job import Job
from . import firing

if TYPE_CHECKING:
    from ..schedule import JobSchedule

logger = logs.get_logger("schedules")


class JobScheduleQuerySet(PrimaryQuerySet["JobSchedule"]):
    def active(self) -> Self:
        # Not enabled=True: that becomes a bare column, for which SQLite uses no index.
        return self.filter(enabled__in=[True], retired_at=None)

    def broken(self) -> Self:
        return self.filter(enabled__in=[False], retired_at=None).exclude(last_error="")

    def due(self, now: datetime) -> Self:
        return self.active().filter(next_run_at__lte=now).order_by("next_run_at")

    def unarmed(self) -> Self:
        return self.active().filter(next_run_at=None, finished=False)

    # Firing.

    def fire_due(self, now: datetime | None = None) -> int:
        """Turn each due time into one job. Returns the number of swaps won, skips included."""
        _refuse_while_loading("fire_due")
        now = clock.now() if now is None else clock.to_utc("now", now)
        self.arm(now)
        due = list(self.due(now).values_list("pk", flat=True))
        return sum(self.with_ids(batch).fire_batch(now) for batch in batches(due))

    def fire_batch(self, now: datetime) -> int:
        """Fire the longest overdue schedules, as many as fit one transaction."""
        firings = firing.plan(self._evaluable(self.due(now)[:BATCH_SIZE]), now)
        try:
            return self._fire(firings, now) if firings else 0
        except DatabaseError as error:
            if not (isinstance(error, DataError | IntegrityError) or is_lock_timeout(error)):
                raise
        return self._fire_one_by_one(firings, now)  # Usually a guard is being taken right now.

    def _fire(self, firings: Sequence[firing.Firing], now: datetime) -> int:
        """The swap and the job's INSERT commit together or not at all.

        Every worker reads the same `next_run_at`, but only one can replace it, and only that
        one inserts. A crash before the commit undoes both, and leaves the schedule due.
        """
        jobs = Job.objects.using(self.db)
        with write_transaction(self.db):  # This is transaction.atomic.
            won = self._swap(firings)
            inserted = jobs.insert_many(firing.rows_for(won, jobs, now))
        firing.announce(inserted)
        return len(won)

    def _swap(self, firings: Sequence[firing.Firing]) -> list[firing.Firing]:
        """Compare and swap `next_run_at`. Returns the firings for which this call won."""
        # The lock only saves waiting behind another transaction. The comparison decides.
        rows = self.with_ids([each.schedule.pk for each in firings])
        free = set(rows.lock_unless_busy().values_list("pk", flat=True))
        groups = defaultdict(list)
        for schedule, occurrence in firings:
            if schedule.pk in free:
                groups[schedule.next_run_at, occurrence.next_run_at].append(schedule.pk)

        token = secrets.token_hex(16)
        for (old, new), ids in groups.items():
            self.active().with_ids(ids).filter(next_run_at=old).update(
                next_run_at=new, finished=new is None, last_error="", firing_token=token
            )
        won = set(rows.filter(firing_token=token).values_list("pk", flat=True))
        return [each for each in firings if each.schedule.pk in won]

    def _fire_one_by_one(self, firings: Sequence[firing.Firing], now: datetime) -> int:
        """One row must not hold up the rest. The longest overdue is the likeliest, so goes last."""
        untried, won, has_waited = list(firings), 0, False
        while untried:
            one = untried.pop()
            try:
                won += self._fire([one], now)
            except (DataError, IntegrityError) as error:
                logger.warning("Schedule %s could not fire, and stays due: %s", one.schedule, error)
            except DatabaseError as error:
                # A second wait ends the round, or many could outlast the worker's lease.
                if has_waited or not (untried and is_lock_timeout(error)):
                    raise
                has_waited = True
                random.shuffle(untried)  # So that it is not the same rows that are left each time.
        return won

    def arm(self, now: datetime) -> None:
        """Give a next time to enabled rows that have none, such as a fixture's."""
        for schedule, timetable in self._evaluable(self.unarmed()):
            upcoming = timetable.next_after(now)
            self.unarmed().filter(pk=schedule.pk).update(
                next_run_at=upcoming, finished=upcoming is None, last_error=""
            )

    def _evaluable(self, rows: Iterable[JobSchedule]) -> Iterator[tuple[JobSchedule, Timetable]]:
        """Each row with its timetable. One that cannot be evaluated is disabled instead."""
        for schedule in rows:
            try:
                yield schedule, schedule.definition().timetable
            except InvalidScheduleError:
                self.active().filter(pk=schedule.pk)._disable_if_invalid()

    def _disable_if_invalid(self) -> None:
        with write_transaction(self.db):
            for schedule in self.lock_unless_busy():  # Read again: it may have been corrected.
                try:
                    schedule.definition()
                except InvalidScheduleError as error:
                    self.update(enabled=False, next_run_at=None, last_error=str(error))
                    logger.warning("Schedule %s is disabled until corrected. %s", schedule, error)

    # What code and operators do.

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
    ) -> JobSchedule:
        """Create or update a schedule. While apps are loading, declare it and run no query."""
        definition = Definition.clean(
            name=name,
            job_name=job_name,
            cron=cron,
            payload=payload,
            timezone=timezone,
            enabled=enabled,
            unique_key=unique_key,
            allow_overlap=allow_overlap,
            missed_run_policy=missed_run_policy,
            description=description,
            queue=queue,
            priority=priority,
            max_attempts=max_attempts,
            retry_delay=retry_delay,
            timeout=timeout,
        )
        columns = definition.stored_values()
        if not apps.ready:
            registry.declare(definition)
            return self.model(**columns)
        if enabled is False:
            columns["last_error"] = ""  # Asked for, so that a correction does not resume it.
        with write_transaction(self.db):
            schedule, _ = self.update_or_create(name=name, defaults=columns)
            if schedule.retired_at:  # Code has let go of it, so it is the caller's from now on.
                schedule.retired_at = schedule.declared = None
                schedule.save(using=self.db)
        return schedule

    def set_enabled(self, name: str, enabled: bool) -> JobSchedule:
        """Pause a schedule, or resume it from its next future time."""
        _refuse_while_loading("set_enabled")
        if enabled is False:
            # Not through save(): a row that no longer passes its checks can still be paused.
            self.filter(name=name).update(enabled=False, last_error="")
            return self.get(name=name)
        schedule = self.get(name=name)
        schedule.enabled = values.boolean("enabled", enabled)
        schedule.save(using=self.db, update_fields=["enabled"])
        return schedule

    def remove(self, name: str) -> bool:
        """Delete a schedule, and keep its jobs. Returns whether it existed."""
        _refuse_while_loading("remove")
        with write_transaction(self.db):
            return self.filter(name=name).delete()[0] > 0

    def trigger(self, name: str) -> Job:
        """Run a schedule now, even a paused one. Raises JobConflict if it may not overlap."""
        _refuse_while_loading("trigger")
        return Job.objects.using(self.db).insert(firing.run_of(self.get(name=name), clock.now()))

    # What a deploy does. maintenance/deploys.py decides when.

    def add_declared(self, definitions: Sequence[Definition]) -> None:
        rows = [self.model(declared=vars(each), **each.stored_values()) for each in definitions]
        for row in rows:
            row.settle(stored=None)
        for batch in batches(rows, lambda row: len(ascii(row.declared))):
            self.bulk_create(batch, ignore_conflicts=True)  # Another worker may be as quick.

    def redeclare(self, definition: Definition) -> None:
        """Take the fields that code has changed since it last declared this schedule."""
        with write_transaction(self.db):
            for schedule in self.select_for_update().filter(name=definition.name):
                overruled = merging.merge(schedule, definition)
                schedule.save(using=self.db)
                for field in overruled:
                    logger.warning(
                        "Schedule %s: the %s in code replaces an operator's edit", schedule, field
                    )

    def retire(self, name: str) -> None:
        if self.filter(name=name, retired_at=None).update(retired_at=clock.now(), next_run_at=None):
            logger.info("Schedule %s is no longer declared in code, and is retired", name)

    def revive(self, name: str) -> None:
        with write_transaction(self.db):
            retired = self.filter(name=name).exclude(retired_at=None)
            if retired.update(retired_at=None, next_run_at=None):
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


def _refuse_while_loading(method: str) -> None:
    if not apps.ready:
        raise AppRegistryNotReady(
            f"JobSchedule.objects.{method}() needs the database, which must not be used while "
            "apps are loading. Only upsert() may be called from AppConfig.ready()."
        )
