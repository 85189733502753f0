"""Cursor pagination. Unlike an offset, a cursor is as fast on the last page as on the first."""

from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from typing import Any

from django.db.models import QuerySet

from ..cron.zones import TICK
from ..db.dialects import dialect_of
from ..monitoring.documents import Document
from .routing import Call, whole_number

PARAMETERS = ("cursor", "limit")
PAGE_SIZE, MAX_PAGE_SIZE = 50, 500

_FIRST_INSTANT = datetime.min.replace(tzinfo=UTC)
_MOST_TICKS = (datetime.max - datetime.min) // TICK

Describe = Callable[[list[Any]], Iterable[Document]]


def by_id(call: Call, rows: QuerySet[Any], describe: Describe, *index_prefix: str) -> Document:
    """`index_prefix` names columns that the filter fixes, to steer the planner to their index."""
    if not dialect_of(rows.db).orders_by_fixed_columns:
        index_prefix = ()
    if cursor := call.parameters.get("cursor"):
        rows = rows.filter(pk__lt=whole_number("cursor", cursor))
    return _page(call, rows.order_by(*index_prefix, "-pk"), describe, lambda row: str(row.pk))


def by_due_time(call: Call, jobs: QuerySet[Any], describe: Describe) -> Document:
    if cursor := call.parameters.get("cursor"):
        job_id, _, ticks = cursor.partition(".")
        elapsed = TICK * whole_number("cursor", ticks, minimum=0, maximum=_MOST_TICKS)
        due_at, last_id = _FIRST_INSTANT + elapsed, whole_number("cursor", job_id)
        jobs = jobs.filter(run_at__lte=due_at).exclude(run_at=due_at, pk__gte=last_id)
    return _page(
        call,
        jobs.order_by("-run_at", "-pk"),
        describe,
        lambda job: f"{job.pk}.{(job.run_at - _FIRST_INSTANT) // TICK}",
    )


def limit(call: Call) -> int:
    typed = call.parameters.get("limit", str(PAGE_SIZE))
    return whole_number("limit", typed, maximum=MAX_PAGE_SIZE)


def _page(
    call: Call, rows: QuerySet[Any], describe: Describe, cursor_after: Callable[[Any], str]
) -> Document:
    size = limit(call)
    found, following = list(rows[: size + 1]), None
    if len(found) > size:
        query = call.request.GET.copy()
        query["cursor"] = cursor_after(found[size - 1])
        following = f"{call.request.path}?{query.urlencode()}"
    return {"results": list(describe(found[:size])), "next": following}
