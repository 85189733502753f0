"""What there is to do, and when: all that an idle worker has to ask, in one statement."""

from __future__ import annotations

from datetime import UTC, datetime
from functools import cache
from typing import Any, NamedTuple

from django.db import connections, router
from django.db.backends.base.base import BaseDatabaseWrapper
from django.utils.dateparse import parse_datetime

from ..core.states import Status
from ..models import Job, JobSchedule
from ..models.fields import from_column

_NEVER = datetime(9999, 1, 1, tzinfo=UTC)  # Python cannot read PostgreSQL's 'infinity'.


class Poll(NamedTuple):
    next_firing: datetime | None = None
    next_scheduled_job: datetime | None = None
    has_pending_jobs: bool = False
    has_unarmed_schedules: bool = False

    @classmethod
    def read(cls) -> Poll:
        connection = connections[router.db_for_write(Job)]
        with connection.cursor() as cursor:
            cursor.execute(*_statement(connection.alias))
            *times, pending, unarmed = cursor.fetchone()
        firing, scheduled = (_instant(each, connection) for each in times)
        return cls(firing, scheduled, pending is not None, unarmed is not None)


@cache  # Building it takes far longer than running it.
def _statement(alias: str) -> tuple[str, list[Any]]:
    armed = JobSchedule.objects.active().filter(next_run_at__lt=_NEVER)
    soonest_jobs = Job.objects.filter(run_at__lt=_NEVER).order_by("run_at").values("run_at")
    questions = [
        armed.order_by("next_run_at").values("next_run_at"),
        soonest_jobs.filter(status=Status.SCHEDULED),
        soonest_jobs.filter(status=Status.PENDING),
        JobSchedule.objects.unarmed().values("id"),
    ]
    compiled = [question[:1].query.get_compiler(alias).as_sql() for question in questions]
    return (
        "SELECT " + ", ".join(f"({sql})" for sql, _ in compiled),
        [parameter for _, parameters in compiled for parameter in parameters],
    )


def _instant(value: datetime | str | None, connection: BaseDatabaseWrapper) -> datetime | None:
    stored = parse_datetime(value) if isinstance(value, str) else value  # SQLite answers in text.
    return stored and from_column(stored, connection)
