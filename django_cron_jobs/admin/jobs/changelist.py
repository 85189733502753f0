"""The list of jobs, which stays fast however large the table is.

If an index serves the chosen filters, the list reads one page of that index. Any other filter or
sort is applied to a window of `WINDOW` jobs at a time, with a link to the next older window.
"""

from functools import cached_property
from typing import Any

from django.contrib.admin.views.main import ORDER_VAR
from django.db.models import F
from django.http import HttpRequest

from ...db.dialects import dialect_of
from ...models import Job
from ...states import Status
from ..paging import WINDOW_VAR, BoundedList
from ..snapshot import Snapshot
from .filters import JobFilter

WINDOW = 20_000

# The sets of filters that an index serves, each with the ordering of that index.
_INDEX_ORDERS = {
    frozenset(): ["-id"],
    frozenset({"schedule"}): ["-schedule_id", "-id"],
    frozenset({"name"}): ["-name", "-id"],
    frozenset({"status"}): ["-run_at", "-id"],
    frozenset({"status", "queue"}): ["priority", "-run_at", "-id"],
}


class JobList(BoundedList):
    def get_queryset(self, request: HttpRequest, exclude_parameters: Any = None) -> Any:
        jobs = super().get_queryset(request, exclude_parameters)
        if self.query.strip() or "day" in self._chosen:  # Both already bound the rows read.
            return jobs if ORDER_VAR in self.params else jobs.order_by((F("id") + 0).desc())
        plain = not self.params.keys() & {ORDER_VAR, WINDOW_VAR}
        if plain and frozenset(self._chosen) in _INDEX_ORDERS:
            return jobs.order_by(*_INDEX_ORDERS[frozenset(self._chosen)])

        if self._has_few_candidates():
            jobs = jobs.filter(status__in=Status.values)  # Lets a queue filter use the index.
            order: list[Any] = [(F("id") + 0).desc()]  # + 0 keeps the planner off the id index.
        else:
            # An action uses the same window as its page, even if the table has grown since.
            as_shown = Snapshot.read(request.POST).cutoff_id
            self.cutoff_id = self._find_cutoff() if as_shown is None else as_shown
            jobs = jobs.filter(id__gt=self.cutoff_id or 0)
            # To end the index scan at the cutoff, MariaDB needs a range filter, and PostgreSQL "=".
            if dialect_of(jobs.db).orders_by_fixed_columns:
                jobs = jobs.filter(**self._indexed_filter)
            order = _INDEX_ORDERS[frozenset(self._indexed_filter)]
        return jobs if ORDER_VAR in self.params else jobs.order_by(*order)

    @cached_property
    def _chosen(self) -> dict[str, JobFilter]:
        filters = [each for each in self.filter_specs if isinstance(each, JobFilter)]
        return {each.parameter_name: each for each in filters if each.value()}

    @cached_property
    def _indexed_filter(self) -> dict[str, Any]:
        """The chosen filter, if any, whose index keeps its jobs in order of id."""
        for name in "schedule", "name":
            if name in self._chosen:
                return {name: self._chosen[name].wanted()}
        return {}

    def _has_few_candidates(self) -> bool:
        """Whether the status and queue filters alone leave no more jobs than one window."""
        names = self._chosen.keys() & {"status", "queue"}
        if not names:
            return False
        conditions = [self._chosen[name].condition() for name in names]
        candidates = Job.objects.filter(*conditions, status__in=Status.values)
        return not candidates.order_by("status").values("id")[WINDOW : WINDOW + 1]

    def _find_cutoff(self) -> int | None:
        jobs = Job.objects.filter(
            *(self._chosen[name].condition() for name in self._indexed_filter)
        )
        if WINDOW_VAR in self.params:
            jobs = jobs.filter(id__lte=self.params[WINDOW_VAR])
        ids = jobs.order_by(*_INDEX_ORDERS[frozenset(self._indexed_filter)]).values_list(
            "id", flat=True
        )
        return next(iter(ids[WINDOW : WINDOW + 1]), None)
