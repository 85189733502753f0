"""What the admins of jobs and of dead letters share: search, the read-only page, and replay."""

from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from datetime import tzinfo
from typing import Any

from django.contrib import admin, messages
from django.core.exceptions import PermissionDenied
from django.http import HttpRequest, HttpResponse
from django.template.response import TemplateResponse
from django.utils.html import format_html
from django.utils.text import capfirst
from django.utils.translation import gettext, ngettext
from django.utils.translation import gettext_lazy as _

from ...db.bulk import id_in
from ...engine.conflict import JobConflict
from ...engine.jobs.replay import IN_BULK, ONE_BY_ONE, replay
from ...exceptions import InvalidInputError
from ...models import Job, JobSchedule
from ...models.job import JobQuerySet
from ...monitoring import late_schedules
from ...states import Status
from .. import confirmation, display
from ..base import BaseAdmin, theme
from ..paging import BoundedPaginator
from ..snapshot import Snapshot
from . import explanations, page, search

MAX_RECORDED = 5_000  # The most history entries that one action writes.


class BaseJobAdmin(BaseAdmin):
    paginator = BoundedPaginator
    list_per_page = 50
    search_fields = search.TEXT_FIELDS
    search_help_text = _(
        "A job's number, or any part of its payload, name, schedule, unique key or error."
    )

    def zone_for(self, request: HttpRequest, **captured: Any) -> tzinfo | None:
        schedules = JobSchedule.objects.all()
        if pk := search.read_id(str(captured.get("object_id", ""))):
            return display.zone_among(schedules.filter(jobs=pk))
        pk = search.read_id(request.GET.get("schedule", ""))
        return display.zone_among(schedules.filter(pk=pk)) if pk else None

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def get_search_results(self, request: HttpRequest, queryset: Any, search_term: str) -> Any:
        if not search_term.strip() or "\x00" in search_term:
            return queryset, False
        found = search.search(queryset, search_term, Snapshot.read(request.POST).cutoff_id)
        vars(request)["job_search"] = found
        return queryset.filter(id_in(found.reasons)), False

    def get_list_display(self, request: HttpRequest) -> Any:
        return [*super().get_list_display(request), *["found_by"] * bool(request.GET.get("q"))]

    @admin.display(description=_("Matches"))
    def found_by(self, job: Job) -> str:
        return str(getattr(job, "why_found", ""))

    @admin.display(description=_("Job"), ordering="id")
    def job(self, job: Job) -> str:
        return str(job)

    @admin.display(description=_("Status"), ordering="status")
    def state(self, job: Job) -> str:
        bar = job.status == Status.PROCESSING and display.progress(job)
        return display.two_lines(display.job_status(job), bar or display.error(job.last_error, 120))

    def changeform_view(
        self,
        request: HttpRequest,
        object_id: str | None = None,
        form_url: str = "",
        extra_context: dict[str, Any] | None = None,
    ) -> HttpResponse:
        """Show the job without a form. Only actions may change a job."""
        if request.method == "POST" or object_id is None:
            raise PermissionDenied
        job = self.get_object(request, object_id)
        if not self.may_see(request, job):
            raise PermissionDenied
        if job is None:
            return self.job_not_found(request, object_id)
        request.current_app = self.admin_site.name
        can_change = self.has_change_permission(request, job)
        context = {
            **self.admin_site.each_context(request),
            # Django's change form gives us breadcrumbs, but a theme's fails without a real form.
            "base": "admin/base_site.html" if theme() else "admin/change_form.html",
            "title": str(job),
            "opts": self.opts,
            "original": job,
            "has_view_permission": True,
            **page.context(job, self.access(request), self.section(request), can_change),
            **(extra_context or {}),
        }
        return TemplateResponse(request, "django_cron_jobs/job.html", context)

    def may_see(self, request: HttpRequest, job: Job | None) -> bool:
        return bool(self.has_view_or_change_permission(request, job))

    def job_not_found(self, request: HttpRequest, object_id: str) -> HttpResponse:
        gone = gettext("There is no job %(id)s. Finished jobs are pruned after a while.")
        self.message_user(request, gone % {"id": object_id}, messages.WARNING)
        return self.go_back(request)

    @admin.action(description=_("Replay selected jobs"), permissions=["change"])
    def replay(self, request: HttpRequest, jobs: JobQuerySet, restart: bool = False) -> None:
        is_chosen = request.POST.get("select_across") != "1"
        jobs = jobs.filter(ONE_BY_ONE if is_chosen else IN_BULK)
        resolved = jobs.exclude(resolved_at=None).only("name", "resolved_at")[:MAX_RECORDED]
        question = gettext("Going on runs it again all the same."), gettext("Replay anyway")
        confirmation.require_seen(request, resolved, *question)
        newest = self.newest(jobs)
        count, refused = replay(jobs, chosen_one_by_one=is_chosen, restart=restart)
        replayed = [job for job in newest if job.pk not in refused]
        summary = ngettext("Replayed {count} job: {jobs}.", "Replayed {count} jobs: {jobs}.", count)
        refusal = gettext("Nothing was replayed: only failed, cancelled or expired jobs can be.")
        entry = gettext("Replayed.")
        if restart:  # Only ever from one job's button.
            entry, summary = gettext("Started over."), gettext("Started {count} job over: {jobs}.")
        self.report(request, replayed, count, entry, summary, "" if refused else refusal)
        errors = refused.values()
        self._warn_of_conflicts(request, [e.job for e in errors if isinstance(e, JobConflict)])
        reasons = [capfirst(e.reason) for e in errors if isinstance(e, InvalidInputError)]
        self.warn_of_each(request, reasons)
        self.warn_of_each(request, explanations.outdated_replays(replayed, self.access(request)))

    def restart(self, request: HttpRequest, jobs: JobQuerySet) -> None:
        if "confirmed" not in request.POST:
            consequence = gettext(
                "The job forgets its saved steps and its children, and does all of its work "
                "again, including what it has already written. This cannot be undone."
            )
            raise confirmation.NotSeen([], consequence, gettext("Start over"))
        self.replay(request, jobs, restart=True)

    def _warn_of_conflicts(self, request: HttpRequest, holders: Collection[Job]) -> None:
        jobs = self.access(request).jobs
        warnings = []
        for holder, count in Counter(holders).most_common():
            wording = ngettext(
                "{count} job was not replayed: {holder} is active, and has the same {guard}.",
                "{count} jobs were not replayed: {holder} is active, and has the same {guard}.",
                count,
            )
            guard = gettext("unique key") if holder.unique_key else gettext("schedule")
            warnings.append(
                format_html(wording, count=count, holder=jobs.link(holder), guard=guard)
            )
        self.warn_of_each(request, warnings)

    @contextmanager
    def reporting_lateness(self, request: HttpRequest, jobs: JobQuerySet) -> Iterator[None]:
        """Name the schedules that stop being late because the block resolves or cancels jobs."""
        with late_schedules.cleared_with(jobs) as cleared:
            yield
        schedules = self.access(request).schedules
        wording = gettext(
            "{name} no longer counts as late, although its runs from {time} on have had no "
            "success. A backfill can run them."
        )
        warnings = [
            format_html(
                wording, name=schedules.link(row), time=display.time(since, display.zone_of(row))
            )
            for row, since in cleared.items()
        ]
        self.warn_of_each(request, warnings)

    def rows_shown(self, request: HttpRequest, rows: Any) -> Any:
        return super().rows_shown(request, rows).order_by()  # An action has no use for the sort.

    def newest(self, jobs: JobQuerySet) -> list[Job]:
        """The jobs that get a history entry. Read them before the action changes them."""
        rows = jobs.order_by("-id").values_list("id", "name")[:MAX_RECORDED]
        return [Job(id=pk, name=name) for pk, name in rows]

    def report(
        self,
        request: HttpRequest,
        jobs: list[Job],
        count: int,
        entry: str,
        summary: str,
        refusal: str = "",
        sequel: str = "",
    ) -> None:
        """Add `entry` to the jobs' history and show `summary`, or show `refusal` if count is 0."""
        if count:
            among = gettext("%(entry)s One of %(count)d jobs.") % {"entry": entry, "count": count}
            self.record(request, jobs, entry if count == 1 else among)
            names = sorted({job.name for job in jobs})
            named = ", ".join(names[:3] + ["…"] * (len(names) > 3))
            if count == len(jobs) == 1:
                named = self.access(request).jobs.link(jobs[0])
            text = display.join([format_html(summary, count=count, jobs=named), sequel])
            self.message_user(request, text, messages.SUCCESS)
        elif refusal:
            self.message_user(request, refusal, messages.WARNING)
