from datetime import datetime
from typing import Any
from urllib.parse import urlencode

from django.contrib import admin
from django.contrib.admin.options import IncorrectLookupParameters
from django.contrib.admin.views.main import PAGE_VAR, ChangeList
from django.core.exceptions import BadRequest
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.utils.html import format_html
from django.utils.translation import gettext, ngettext
from django.utils.translation import gettext_lazy as _

from ...engine.jobs import replay
from ...models import Job
from ...models.job import JobQuerySet
from ...monitoring import stats
from ...util import clock
from .. import display
from ..access import Access
from ..paging import BoundedList
from ..snapshot import Snapshot
from . import explanations
from .base import BaseJobAdmin
from .causes import CAUSE, Causes, causes, newest_first, with_messages
from .filters import DayFilter
from .search import read_id


class ResolutionFilter(admin.SimpleListFilter):
    """With no choice made, it shows only unresolved dead letters."""

    title = _("resolution")
    parameter_name = "show"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, Any]]:
        return [("resolved", _("Resolved")), ("all", _("All"))]

    def choices(self, changelist: Any) -> Any:
        default, *others = super().choices(changelist)
        return [{**default, "display": _("Unresolved")}, *others]

    def queryset(self, request: HttpRequest, queryset: Any) -> Any:
        if self.value() == "all":
            return queryset
        return queryset.filter(resolved_at__isnull=self.value() != "resolved")


class MessageFilter(admin.SimpleListFilter):
    """Narrows the list to one group's messages. Only the links under "By cause" set it."""

    title = _("message")
    parameter_name = "message"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, Any]]:
        return [(kinds, _("Like this group's")) for kinds in filter(None, [self.value()])]

    def queryset(self, request: HttpRequest, queryset: Any) -> Any:
        cause = {name: request.GET[name] for name in CAUSE if name in request.GET}
        return (
            with_messages(queryset.filter(**cause), kinds) if (kinds := self.value()) else queryset
        )


class DeadLetterList(BoundedList):
    causes = Causes([], False, False)

    def get_results(self, request: HttpRequest) -> None:
        super().get_results(request)
        access = Access(self.model_admin.admin_site, request)
        self.section = section = access.dead_letters
        self.totals = stats.dead_letters()
        self.oldest_url = section.page_url(self.totals.oldest_id or 0)
        self.cause = {name: self.params[name] for name in CAUSE if name in self.params}
        # Hide the groups during a search: their buttons would act on more than the search shows.
        if not self.query and self.params.get("show") != "resolved":
            letters: Any = self.get_queryset(request, [MessageFilter.parameter_name])
            self.causes = causes(letters, only=self.params.get("message", ""))
        for group in self.causes.groups:
            naming = (*CAUSE, "message") if group["is_split"] else CAUSE
            query = self.get_query_string({name: group[name] for name in naming}, [PAGE_VAR])
            group["url"] = section.list_url() + query
            group["sample_url"] = section.page_url(group["sample_id"])
            group["snapshot"] = Snapshot(finished_by=group["last"] and group["last"].isoformat())
        number = read_id(self.query)
        if number and not any(job.pk == number for job in self.result_list):
            visible = Job.objects if access.jobs.can_view else self.root_queryset
            self.elsewhere = visible.filter(pk=number).defer(*Job.LARGE_COLUMNS).first()
            explanations.mark_states([self.elsewhere] if self.elsewhere else [])
            self.elsewhere_url = section.page_url(number)


class DeadLetterAdmin(BaseJobAdmin):
    actions = ["replay", "resolve", "reopen"]
    group_buttons = tuple(actions)
    buttons = (*actions, "restart")
    list_display = ["job", "state", "failed", "tried"]
    list_filter = [ResolutionFilter, DayFilter, MessageFilter]
    list_per_page = 25
    sortable_by = ["job", "failed", "tried"]

    def get_changelist(self, request: HttpRequest, **kwargs: Any) -> type[ChangeList]:
        return DeadLetterList

    def get_ordering(self, request: HttpRequest) -> list[Any]:
        with_resolved = request.GET.get("show") in ("resolved", "all")
        return ["-resolved_at", "-finished_at"] if with_resolved else newest_first()

    @admin.display(description=_("Failed"), ordering="finished_at")
    def failed(self, job: Job) -> str:
        return display.two_lines(display.relative(job.finished_at), display.time(job.finished_at))

    @admin.display(description=_("Attempts"), ordering="attempts")
    def tried(self, job: Job) -> str:
        return ngettext("%d attempt", "%d attempts", job.attempts) % job.attempts

    def job_not_found(self, request: HttpRequest, object_id: str) -> HttpResponse:
        """A dead letter that was replayed is an ordinary job again, so show that page."""
        access, number = self.access(request), read_id(object_id)
        url = access.jobs.page_url(number) if number else ""
        return HttpResponseRedirect(url or access.dead_letters.list_url())

    @admin.action(description=_("Resolve selected jobs"), permissions=["change"])
    def resolve(self, request: HttpRequest, jobs: JobQuerySet) -> None:
        jobs, now = jobs.unresolved(), clock.now()
        newest = self.newest(jobs)
        with self.reporting_lateness(request, jobs):
            count = replay.resolve(jobs, now)
        undo_url = f"{self.section(request).url('reopen_group')}?{urlencode({'resolved_at': now})}"
        button = '<button form="cron-undo" formaction="{}" class="cron-button">{}</button>'
        summary = ngettext("Resolved {count} job: {jobs}.", "Resolved {count} jobs: {jobs}.", count)
        refusal = gettext("There was nothing left to resolve.")
        undo = format_html(button, undo_url, gettext("Undo"))
        self.report(request, newest, count, gettext("Resolved."), summary, refusal, undo)

    @admin.action(description=_("Reopen selected resolved jobs"), permissions=["change"])
    def reopen(self, request: HttpRequest, jobs: JobQuerySet) -> None:
        newest = self.newest(jobs.exclude(resolved_at=None))
        count = replay.reopen(jobs)
        summary = ngettext("Reopened {count} job: {jobs}.", "Reopened {count} jobs: {jobs}.", count)
        refusal = gettext("There was nothing to reopen.")
        self.report(request, newest, count, gettext("Reopened."), summary, refusal)

    def reopen_group(self, request: HttpRequest, jobs: JobQuerySet) -> None:
        """The Undo button. The jobs of one resolve all have the same `resolved_at`."""
        try:
            resolved_at = datetime.fromisoformat(request.GET.get("resolved_at", ""))
        except ValueError:
            raise BadRequest("An undo is named by resolved_at.") from None
        self.reopen(request, jobs.filter(resolved_at=resolved_at))

    def replay_group(self, request: HttpRequest, jobs: JobQuerySet) -> None:
        self.replay(request, self._group(request))

    def resolve_group(self, request: HttpRequest, jobs: JobQuerySet) -> None:
        self.resolve(request, self._group(request))

    def _group(self, request: HttpRequest) -> JobQuerySet:
        """A group's button has its list's query string, so it acts within that list's filters."""
        cause = {name: request.POST.get(name) for name in CAUSE}
        if any(value is None or "\x00" in value for value in cause.values()):
            raise BadRequest(f"A group is named by {', '.join(CAUSE)}.")
        try:
            listed = self.rows_shown(request, self.get_changelist_instance(request).queryset)
        except IncorrectLookupParameters:
            raise BadRequest("The list's filters cannot be read.") from None
        letters: JobQuerySet = listed.unresolved().filter(**cause)
        return with_messages(letters, kinds) if (kinds := request.POST.get("message")) else letters
