"""Pagination that never counts a whole table."""

from functools import cached_property
from typing import Any

from django.contrib.admin.views.main import PAGE_VAR, ChangeList
from django.core.paginator import Paginator
from django.http import HttpRequest

from ..monitoring import masked, stats
from .jobs.explanations import mark_states

_LISTED_COLUMNS = (
    *("name", "status", "queue", "schedule_name", "attempts", "last_error", "cancel_requested"),
    *("run_at", "started_at", "first_started_at", "finished_at", "resolved_at", "worker"),
    *("attempts_before_replay", "never_expires", "awaited_guard", "progress", "unique_key"),
)
WINDOW_VAR = "id__lte"


class AtLeast(int):
    """A count that reached its cap. The admin prints it as "10000+"."""

    def __str__(self) -> str:
        return f"{self:d}+"


class BoundedPaginator(Paginator):  # type: ignore[type-arg]
    @cached_property
    def ids(self) -> list[int]:
        rows: Any = self.object_list
        return list(rows.values_list("pk", flat=True)[: stats.MOST_COUNTED + 1])

    @cached_property
    def count(self) -> int:
        found = len(self.ids)
        return AtLeast(stats.MOST_COUNTED) if found > stats.MOST_COUNTED else found


class UncountedList(ChangeList):
    """Keeps Django from offering "Show all" on an unfiltered list, for lack of a total."""

    def get_results(self, request: HttpRequest) -> None:
        super().get_results(request)
        if not (self.query or self.get_filters_params()):
            self.full_result_count = self.result_count


class BoundedList(UncountedList):
    """A list of jobs that runs its query once, for the ids, and counts and pages those."""

    paginator: BoundedPaginator
    cutoff_id: int | None = None  # The list has looked only at jobs with a greater id.

    def get_results(self, request: HttpRequest) -> None:
        super().get_results(request)
        page = self.result_list.query
        ids = self.paginator.ids[page.low_mark : page.high_mark]
        self.result_list = self.queryset.filter(pk__in=ids).only(*_LISTED_COLUMNS)
        found: Any = getattr(request, "job_search", None)
        self.cutoff_id = found.cutoff_id if found else self.cutoff_id
        mark_states(masked.jobs(self.result_list))
        for job in self.result_list if found else ():
            job.why_found = found.reasons.get(job.pk, "")

    @property
    def older_url(self) -> str:
        return (
            self.get_query_string({WINDOW_VAR: self.cutoff_id}, [PAGE_VAR])
            if self.cutoff_id
            else ""
        )

    @property
    def newest_url(self) -> str:
        return self.get_query_string(remove=[WINDOW_VAR]) if WINDOW_VAR in self.params else ""
