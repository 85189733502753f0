"""Keeping `owed_since` true. Firing sets it, and these take it back.

A success does not, since a finishing job never locks its schedule. It leaves its mark in the
counters, which every reader takes into account, and a worker carries that over later.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from django.db.models import Case, F, QuerySet, When

from ...db import bulk
from ...db.transactions import PrimaryQuerySet, write_transaction
from ...scheduling.debts import COLUMNS, Account

if TYPE_CHECKING:
    from ..schedule import JobSchedule  # noqa: F401

# ScheduleStats.covered, for the database.
_COVERED = Case(
    When(stats__covered_as_of=F("stats__last_success_at"), then="stats__covered_until"),
    default="stats__last_success_at",
)


class Owing(PrimaryQuerySet["JobSchedule"]):
    def accounts(self, *first: str) -> QuerySet[Any, Any]:
        """Rows of the `first` columns, followed by those of an Account."""
        return self.annotate(covered=_COVERED).values_list(*first, *COLUMNS, "covered")

    def credit_successes(self) -> int:
        """For one batch of the schedules whose oldest debt is paid. Returns how many."""
        paid = self.filter(owed_since__isnull=False).accounts("pk")
        paid = paid.filter(covered__gte=F("owed_since")).order_by("owed_since")
        covered = {row[0]: row[-1] for row in paid[: bulk.BATCH_SIZE]}
        if not covered:
            return 0
        with write_transaction(self.db):
            rows = self.with_ids(covered).lock_unless_busy().values_list("pk", *COLUMNS)
            changes = {
                pk: {"owed_since": Account.read([*own, covered[pk]]).arrears()} for pk, *own in rows
            }
            bulk.update(self, changes)
        return len(changes)


@contextmanager
def excusing_schedules(jobs: QuerySet[Any]) -> Iterator[None]:
    """An operator who deals with these jobs knows what their schedules have not done."""
    ids = set(jobs.order_by().exclude(schedule=None).values_list("schedule_id", flat=True))
    yield
    schedules = jobs.model.schedule.field.related_model.objects.using(jobs.db)
    for batch in bulk.batches(sorted(ids)):
        schedules.with_ids(batch).filter(owed_since__isnull=False).update(owed_since=None)
