"""What there is to do, and when: all that an idle worker has to ask, in one statement."""

from __future__ import annotations

from datetime import datetime
from typing import NamedTuple

from django.db import router

from ..db.dialects import dialect_of
from ..models import Job

# By hand, because the ORM has no way to join unrelated queries. The bound on each time keeps out
# PostgreSQL's 'infinity', which Python cannot read.
_ACTIVE = "FROM django_cron_jobs_jobschedule WHERE enabled = TRUE AND retired_at IS NULL"
_SOONEST = (
    "SELECT run_at FROM django_cron_jobs_job "
    "WHERE status = '{}' AND run_at < '9999-01-01' ORDER BY run_at LIMIT 1"
)
_SQL = f"""SELECT
    (SELECT next_run_at {_ACTIVE} AND next_run_at < '9999-01-01' ORDER BY next_run_at LIMIT 1),
    ({_SOONEST.format("scheduled")}),
    ({_SOONEST.format("pending")}),
    (SELECT id {_ACTIVE} AND next_run_at IS NULL AND NOT finished LIMIT 1)"""


class Poll(NamedTuple):
    next_firing: datetime | None = None
    next_scheduled_job: datetime | None = None
    has_pending_jobs: bool = False
    has_unarmed_schedules: bool = False

    @classmethod
    def read(cls) -> Poll:
        dialect = dialect_of(router.db_for_write(Job))
        [(*times, pending, unarmed)] = dialect.execute(_SQL)
        firing, scheduled = (each and dialect.from_column(each) for each in times)
        return cls(firing, scheduled, pending is not None, unarmed is not None)
