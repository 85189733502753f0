"""The list of jobs, at any size.

A list that an index answers reads one page of that index. Any other filter or sort looks
through one stretch of the table at a time, and offers the stretch before it.
"""

from functools import cached_property
from typing import Any

from django.contrib.admin.views.main import ORDER_VAR
from django.db.models import F
from django.http import HttpRequest

from ...db.dialects import dialect_of
from ...models import Job
from ...states import Status
from ..paging import STRETCH_VAR, BoundedList, posted_floor
from .filters import JobFilter

STRETCH = 20_000

# For each set of filters that an index answers, that index's order.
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
        if self.query.strip() or "day" in self._chosen:  # Each has already narrowed it enough.
            return jobs if ORDER_VAR in self.params else jobs.order_by((F("id") + 0).desc())
        plain = not self.params.keys() & {ORDER_VAR, STRETCH_VAR}
        if plain and frozenset(self._chosen) in _INDEX_ORDERS:
            return jobs.order_by(*_INDEX_ORDERS[frozenset(self._chosen)])

        if self._has_few_candidates():
            jobs = jobs.filter(status__in=Status.values)  # Lets a queue filter use the index.
            order: list[Any] = [(F("id") + 0).desc()]  # + 0 stops a walk of the primary key.
        else:
            as_shown = posted_floor(request)
            self.floor = self._find_floor() if as_shown is None else as_shown
            jobs = jobs.filter(id__gt=self.floor or 0)
            # To stop at the floor, MariaDB needs the filter as a range, and PostgreSQL needs =.
            if dialect_of(jobs.db).orders_by_fixed_columns:
                jobs = jobs.filter(**self._lead)
            order = _INDEX_ORDERS[frozenset(self._lead)]
        return jobs if ORDER_VAR in self.params else jobs.order_by(*order)

    @cached_property
    def _chosen(self) -> dict[str, JobFilter]:
        filters = [each for each in self.filter_specs if isinstance(each, JobFilter)]
        return {each.parameter_name: each for each in filters if each.value()}

    @cached_property
    def _lead(self) -> dict[str, Any]:
        """The filter, if any, whose index is in the order of ids."""
        for name in "schedule", "name":
            if name in self._chosen:
                return {name: self._chosen[name].wanted()}
        return {}

    def _has_few_candidates(self) -> bool:
        """Whether the status and the queue alone leave less than one stretch."""
        names = self._chosen.keys() & {"status", "queue"}
        if not names:
            return False
        conditions = [self._chosen[name].condition() for name in names]
        candidates = Job.objects.filter(*conditions, status__in=Status.values)
        return not candidates.order_by("status").values("id")[STRETCH : STRETCH + 1]

    def _find_floor(self) -> int | None:
        jobs = Job.objects.filter(*(self._chosen[name].condition() for name in self._lead))
        if STRETCH_VAR in self.params:
            jobs = jobs.filter(id__lte=self.params[STRETCH_VAR])
        ids = jobs.order_by(*_INDEX_ORDERS[frozenset(self._lead)]).values_list("id", flat=True)
        return next(iter(ids[STRETCH : STRETCH + 1]), None)
