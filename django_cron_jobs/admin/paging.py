"""Pages of a list that is too long to count."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

from django.contrib.admin.views.main import PAGE_VAR, ChangeList
from django.core.paginator import Paginator
from django.http import HttpRequest

from ..monitoring import stats
from .jobs.explanations import mark_abandoned
from .jobs.search import reason_in_text
from .posted import posted_id

if TYPE_CHECKING:
    _Paginator = Paginator[Any]
else:
    _Paginator = Paginator

_LISTED_COLUMNS = (
    *("name", "status", "queue", "schedule_name", "attempts", "last_error", "cancel_requested"),
    *("run_at", "started_at", "finished_at", "resolved_at", "attempts_before_replay"),
    *("progress", "unique_key", "worker"),
)
STRETCH_VAR = "id__lte"


def posted_floor(request: HttpRequest) -> int | None:
    """An action goes as far back as its page did, however the table has grown since."""
    return posted_id(request, "floor")


class AtLeast(int):
    """A count that stopped early. It says so wherever the admin prints it."""

    def __str__(self) -> str:
        return f"{self:d}+"


class BoundedPaginator(_Paginator):
    @cached_property
    def ids(self) -> list[int]:
        rows: Any = self.object_list
        return list(rows.values_list("pk", flat=True)[: stats.MOST_COUNTED + 1])

    @cached_property
    def count(self) -> int:
        found = len(self.ids)
        return AtLeast(stats.MOST_COUNTED) if found > stats.MOST_COUNTED else found


class UncountedList(ChangeList):
    """Without a full count, Django would offer "Show all" on a list that shows all."""

    def get_results(self, request: HttpRequest) -> None:
        super().get_results(request)
        if not (self.query or self.get_filters_params()):
            self.full_result_count = self.result_count


class BoundedList(UncountedList):
    """Searches once, for the ids. They give both the count and the page."""

    paginator: BoundedPaginator
    floor: int | None = None  # The newest job that is older than those looked at.

    def get_results(self, request: HttpRequest) -> None:
        super().get_results(request)
        page = self.result_list.query
        ids = self.paginator.ids[page.low_mark : page.high_mark]
        self.result_list = self.queryset.filter(pk__in=ids).only(*_LISTED_COLUMNS)
        found: Any = getattr(request, "job_search", None)
        self.floor = found.floor if found else self.floor
        mark_abandoned(self.result_list)
        for job in self.result_list if found else ():
            job.why_found = found.reasons.get(job.pk) or reason_in_text(job, self.query)

    @property
    def older_url(self) -> str:
        return self.get_query_string({STRETCH_VAR: self.floor}, [PAGE_VAR]) if self.floor else ""

    @property
    def newest_url(self) -> str:
        return self.get_query_string(remove=[STRETCH_VAR]) if STRETCH_VAR in self.params else ""
