"""Reading pending jobs in the order in which they are claimed.

Always straight from the index. When MySQL or MariaDB sorts instead, it locks every candidate, and
other workers find nothing to claim.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from django.db.models import QuerySet
from django.db.models.sql.datastructures import BaseTable

from ...core.states import Status
from ...db.bulk import Row

INDEX = "cron_jobs_job_claim"
ORDER_IN_QUEUE = ("-priority", "run_at", "id")
ORDER = ("queue", *ORDER_IN_QUEUE)


class _ThroughIndex(BaseTable):
    """Left to itself, MySQL scans and sorts a small table whose jobs are mostly pending."""

    def as_mysql(self, compiler: Any, connection: Any) -> tuple[str, Any]:
        table, params = self.as_sql(compiler, connection)
        return f"{table} FORCE INDEX ({INDEX})", params


def front(
    jobs: QuerySet[Any], limit: int, queues: Sequence[str], columns: Sequence[str]
) -> list[Row]:
    """At least the first `limit` pending jobs of each of `queues`, or of every queue."""
    pending = jobs.filter(status=Status.PENDING).order_by(*ORDER).values(*columns)
    table = jobs.model._meta.db_table
    pending.query.alias_map[table] = _ThroughIndex(table, table)
    if queues:
        in_line = pending.order_by(*ORDER_IN_QUEUE)  # MariaDB would sort by the one queue.
        return [row for queue in queues for row in in_line.filter(queue=queue)[:limit]]
    rows = page = list(pending[:limit])
    while len(page) == limit > 0:
        last_queue = page[-1]["queue"]
        if page[0]["queue"] != last_queue:  # The page ends partway into that queue's share.
            rows = [row for row in rows if row["queue"] != last_queue]
            page = list(pending.filter(queue__gte=last_queue)[:limit])
        else:
            page = list(pending.filter(queue__gt=last_queue)[:limit])
        rows = rows + page
    return rows
