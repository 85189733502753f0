"""Unresolved dead letters, grouped by what went wrong."""

from typing import Any, NamedTuple

from django.db.models import Count, Max, Min

from ...models import Job
from ...models.job import JobQuerySet
from ...monitoring import stats

CAUSE = ("name", "error_type", "error_place")
MAX_GROUPED = stats.MOST_COUNTED
MAX_CAUSES = 25


class Causes(NamedTuple):
    groups: list[dict[str, Any]]  # The largest first.
    has_more: bool
    is_sampled: bool  # Whether only the newest MAX_GROUPED were counted.


def newest_first() -> list[str]:
    """The order in which this database reads unresolved dead letters without sorting them."""
    return [f"-{column}" for column in stats.unresolved_dead_letters().query.order_by]


def causes(letters: JobQuerySet) -> Causes:
    letters = letters.unresolved().order_by()
    times = letters.order_by(*newest_first()).values_list("finished_at", flat=True)
    cutoff = next(iter(times[MAX_GROUPED : MAX_GROUPED + 1]), None)
    if cutoff:
        letters = letters.filter(finished_at__gte=cutoff)
    rows = letters.values(*CAUSE).annotate(
        count=Count("id"), first=Min("finished_at"), last=Max("finished_at"), sample_id=Max("id")
    )
    groups = [dict(row) for row in rows.order_by("-count", "-sample_id")[: MAX_CAUSES + 1]]
    samples = Job.objects.filter(id__in=[group["sample_id"] for group in groups])
    errors = dict(samples.values_list("id", "last_error"))
    for group in groups:
        group["sample"] = errors.get(group["sample_id"], "")
    return Causes(groups[:MAX_CAUSES], len(groups) > MAX_CAUSES, bool(cutoff))
