"""PostgreSQL's short cut for an idle worker: a claim in one statement instead of five."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from django.db import connections, models

from ...core import clock
from ...db.bulk import Row
from .job_values import CLAIM_COLUMNS

if TYPE_CHECKING:
    from ..job import Job

# When every pending job fits into the free slots, there is no order to decide.
_SQL = f"""
    WITH front AS (
        SELECT ARRAY(
            SELECT id FROM django_cron_jobs_job WHERE status = 'pending'
            ORDER BY run_at, id LIMIT %(slots)s + 1
        ) AS ids
    )
    UPDATE django_cron_jobs_job
    SET status = 'processing', worker = %(worker)s, token = %(token)s,
        attempts = attempts + 1, started_at = %(now)s
    WHERE id = ANY(ARRAY(
        SELECT id FROM django_cron_jobs_job
        WHERE id = ANY((SELECT ids FROM front WHERE cardinality(ids) <= %(slots)s)::bigint[])
            -- || hides these columns' indexes, which stale statistics would make tempting.
            AND status || '' = 'pending' AND name || '' = ANY(%(names)s::text[])
            AND (cardinality(%(queues)s::text[]) = 0 OR queue = ANY(%(queues)s::text[]))
        FOR UPDATE SKIP LOCKED
    ))
    RETURNING {", ".join(CLAIM_COLUMNS)}
"""


def take_all(
    jobs: models.QuerySet[Job],
    worker: str,
    token: str,
    slots: int,
    names: Sequence[str],
    queues: Sequence[str],
) -> list[Row]:
    """The claimed rows. There are none if more than `slots` jobs were pending."""
    parameters: dict[str, Any] = {
        "worker": worker,
        "token": token,
        "now": clock.now(),
        "slots": slots,
        "names": list(names),
        "queues": list(queues),
    }
    connection = connections[jobs.db]
    with connection.cursor() as cursor:
        cursor.execute(_SQL, parameters)
        rows = [dict(zip(CLAIM_COLUMNS, values, strict=True)) for values in cursor.fetchall()]
    for name in CLAIM_COLUMNS:
        if convert := getattr(jobs.model._meta.get_field(name), "from_db_value", None):
            for row in rows:
                row[name] = convert(row[name], None, connection)
    return rows
