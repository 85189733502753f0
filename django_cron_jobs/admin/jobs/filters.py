"""The job list's filters. None of them reads the whole table to find its choices."""

from datetime import UTC, date, datetime, time, timedelta
from typing import Any

from django.contrib import admin
from django.contrib.admin.options import IncorrectLookupParameters
from django.db.models import Q
from django.http import HttpRequest
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from ...handlers import registry
from ...models import Job, JobSchedule
from ...states import Status
from ...util import clock
from .search import read_id

_SAMPLE = 500
_MAX_CHOICES = 30


def _only(column: str, value: Any) -> Q:
    # With "=", the planner would drop the column from ORDER BY, and might not use its index.
    return Q(**{f"{column}__gte": value, f"{column}__lte": value})


def _recent(column: str) -> set[Any]:
    """The column's values among the newest jobs. DISTINCT would read the whole table."""
    return set(Job.objects.order_by("-id").values_list(column, flat=True)[:_SAMPLE])


class JobFilter(admin.SimpleListFilter):
    parameter_name: str

    def has_output(self) -> bool:
        return True  # Otherwise Django ignores a filter that has no choices to offer.

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[Any, Any]]:
        return [(name, name) for name in sorted({*self.offered(), self.value() or ""} - {""})]

    def offered(self) -> set[str]:
        return _recent(self.parameter_name)

    def queryset(self, request: HttpRequest, queryset: Any) -> Any:
        return queryset.filter(self.condition()) if self.value() else queryset

    def condition(self) -> Q:
        return Q(**{self.parameter_name: self.wanted()})

    def wanted(self) -> Any:
        return self.value()


class StatusFilter(JobFilter):
    title = _("status")
    parameter_name = "status"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[Any, Any]]:
        return list(Status.choices)


class NameFilter(JobFilter):
    title = _("name")
    parameter_name = "name"

    def offered(self) -> set[str]:
        return super().offered() | set(registry.handlers)

    def condition(self) -> Q:
        return _only("name", self.value())


class QueueFilter(JobFilter):
    title = _("queue")
    parameter_name = "queue"

    def offered(self) -> set[str]:
        return super().offered() | {
            registry.resolve_options(name).queue for name in registry.handlers
        }


class IdFilter(JobFilter):
    def wanted(self) -> int:
        if (pk := read_id(self.value() or "")) is None:
            raise IncorrectLookupParameters
        return pk


class ScheduleFilter(IdFilter):
    title = _("schedule")
    parameter_name = "schedule"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[Any, Any]]:
        schedules = JobSchedule.objects.order_by("name").values_list("pk", "name")
        chosen = schedules.filter(pk=self.wanted()) if self.value() else []
        return list(dict([*schedules[:_MAX_CHOICES], *chosen]).items())

    def condition(self) -> Q:
        return _only("schedule_id", self.wanted())


class ParentFilter(IdFilter):
    """Only the links on a parent's page set it."""

    title = _("parent")
    parameter_name = "parent"

    def has_output(self) -> bool:
        return bool(self.value())

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[Any, Any]]:
        return [(self.wanted(), f"#{self.wanted()}")] if self.value() else []


class DayFilter(JobFilter):
    """Jobs due on one day, or due then before a replay. A date field offers the other days."""

    title = _("day due")
    parameter_name = "day"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[Any, Any]]:
        today = clock.now().astimezone(timezone.get_current_timezone()).date()
        days = {str(today): _("Today"), str(today - timedelta(days=1)): _("Yesterday")}
        return list(({day: day for day in filter(None, [self.value()])} | days).items())

    def condition(self) -> Q:
        try:
            start = datetime.combine(date.fromisoformat(self.wanted()), time())
            first, end = (
                timezone.make_aware(each).astimezone(UTC)
                for each in (start, start + timedelta(days=1))
            )
        except (ValueError, OverflowError):
            raise IncorrectLookupParameters from None
        # Naming every status lets the database use its index on status and due time.
        due = Q(run_at__gte=first, run_at__lt=end, status__in=Status.values)
        replayed = Q(replayed_from__gte=first, replayed_from__lt=end)
        return due | replayed if Job.objects.filter(replayed).exists() else due
