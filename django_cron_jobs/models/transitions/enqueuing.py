"""Turning rows of values into saved jobs."""

from __future__ import annotations

import secrets
from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING

from django.db import connections, models

from ...db import bulk, notify
from ...db.bulk import Row

if TYPE_CHECKING:
    from ..job import Job


def insert_jobs(jobs: models.QuerySet[Job], given: Sequence[Row]) -> list[Job]:
    """One statement. The columns that a row leaves out take their defaults."""
    alias, defaults = jobs.db, _defaults(jobs.model)
    rows = [defaults | row for row in given]
    for row, job_id in zip(rows, _insert(jobs, rows), strict=True):
        row["id"] = job_id
    return [jobs.model.from_db(alias, defaults.keys(), row.values()) for row in rows]


def _insert(jobs: models.QuerySet[Job], rows: Sequence[Row]) -> list[int]:
    connection = connections[jobs.db]
    if connection.vendor == "sqlite":  # It has one writer, and RETURNING only since 3.35.
        [last] = bulk.insert(jobs, rows)
        return list(range(last - len(rows) + 1, last + 1))
    if connection.features.can_return_rows_from_bulk_insert:
        return bulk.insert(jobs, rows, notify.returning_id(jobs.db))
    if len(rows) == 1:
        return bulk.insert(jobs, rows)
    # MySQL tells only the first id. The others ascend, but may have gaps.
    token = secrets.token_hex(16)
    [first] = bulk.insert(jobs, [row | {"token": token} for row in rows])
    return list(jobs.filter(id__gte=first, token=token).order_by("id").values_list("id", flat=True))


@cache
def _defaults(model: type[Job]) -> Row:
    """In the order of the model's fields. Rows always bring their own payload and times."""
    return {
        field.attname: models.DEFERRED if field.generated else field.get_default()
        for field in model._meta.concrete_fields
    }
