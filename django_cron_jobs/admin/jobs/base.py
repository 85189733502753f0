"""What jobs and dead letters share: a page that only shows, and the transitions."""

from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from datetime import datetime
from typing import Any

from django.contrib import admin, messages
from django.core.exceptions import PermissionDenied
from django.http import HttpRequest, HttpResponse
from django.template.response import TemplateResponse
from django.utils.html import format_html
from django.utils.translation import gettext, ngettext
from django.utils.translation import gettext_lazy as _

from ...db.bulk import id_in
from ...engine.jobs.replay import replay
from ...models import Job, JobSchedule
from ...models.job import JobQuerySet
from ...states import ACTIVE, Status
from .. import display
from ..base import BaseAdmin, is_themed
from ..paging import BoundedPaginator, posted_floor
from . import explanations, search
from .timeline import timeline

REPLAYABLE = (Status.FAILED, Status.CANCELLED)
MAX_RECORDED = 5_000  # History entries for one action.


class BaseJobAdmin(BaseAdmin):
    paginator = BoundedPaginator
    list_per_page = 50
    search_fields = ["name", "schedule_name", "unique_key", "last_error"]
    search_help_text = _(
        "A job's number, a value in its payload (4711, or customer_id=4711), "
        "or text in its name, schedule, unique key or error."
    )

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def get_search_results(self, request: HttpRequest, queryset: Any, search_term: str) -> Any:
        if not search_term.strip() or "\x00" in search_term:
            return queryset, False
        by_django = super().get_search_results

        def in_text(jobs: JobQuerySet) -> Any:
            return by_django(request, jobs, search_term)[0]

        found = search.search(queryset, search_term, in_text, down_to=posted_floor(request))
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
        """There is no form: a job's state changes only through its transitions."""
        if request.method == "POST" or object_id is None:
            raise PermissionDenied
        job = self.get_object(request, object_id)
        if not self.has_view_or_change_permission(request, job):
            raise PermissionDenied
        if job is None:
            return self.job_not_found(request, object_id)
        request.current_app = self.admin_site.name
        context = self.admin_site.each_context(request) | self._page(request, job)
        return TemplateResponse(
            request, "django_cron_jobs/job.html", context | (extra_context or {})
        )

    def job_not_found(self, request: HttpRequest, object_id: str) -> HttpResponse:
        gone = gettext("There is no job %(id)s. Finished jobs are pruned after a while.")
        self.message_user(request, gone % {"id": object_id}, messages.WARNING)
        return self.go_back(request)

    def _page(self, request: HttpRequest, job: Job) -> dict[str, Any]:
        access = self.access(request)
        explanations.mark_abandoned([job])
        own = access.jobs if self.model is Job else access.dead_letters
        can_change = self.has_change_permission(request, job)
        unresolved = job.status == Status.FAILED and job.resolved_at is None
        offers = [
            (own, "replay", gettext("Replay"), can_change and job.status in REPLAYABLE),
            (own, "run_now", gettext("Run now"), can_change and job.status == Status.SCHEDULED),
            (own, "cancel", gettext("Cancel"), can_change and job.status in ACTIVE),
            (
                access.dead_letters,
                "resolve",
                gettext("Resolve"),
                unresolved and access.dead_letters.can_change,
            ),
            (
                access.dead_letters,
                "reopen",
                gettext("Reopen"),
                bool(job.resolved_at) and access.dead_letters.can_change,
            ),
        ]
        # By SQL, a schedule can be deleted from under its jobs.
        schedule = JobSchedule.objects.filter(pk=job.schedule_id or 0).first()
        outdated = (
            explanations.outdated(job, schedule) if schedule and job.status in REPLAYABLE else []
        )
        cause = {"name": job.name, "error_type": job.error_type, "error_place": job.error_place}
        return {
            # Django's own has the breadcrumbs. A theme's needs a form.
            "base": "admin/base_site.html" if is_themed() else "admin/change_form.html",
            "title": str(job),
            "opts": self.opts,
            "original": job,
            "has_view_permission": True,
            "job": job,
            "buttons": [(label, at.url(name, job.pk)) for at, name, label, on in offers if on],
            "schedule": access.schedules.link(schedule) if schedule else job.schedule_name,
            "options": explanations.options_of(job.name, job),
            "standing": explanations.standing(job),
            "is_active": job.status in ACTIVE,
            "no_taker": explanations.no_taker(job) if job.status == Status.PENDING else "",
            "outdated": outdated,
            "backfill": schedule and explanations.backfill_of(job, schedule, access),
            "run_now_url": (
                access.schedules.url("run_now", job.schedule_id)
                if outdated and access.schedules.can_change
                else ""
            ),
            "same_cause_url": access.dead_letters.list_url(**cause) if unresolved else "",
            **timeline(job),
        }

    @admin.action(description=_("Replay selected jobs"), permissions=["change"])
    def replay(self, request: HttpRequest, jobs: JobQuerySet) -> None:
        jobs = jobs.filter(status__in=REPLAYABLE)
        newest = self.newest(jobs)
        count, blocked = replay(jobs)
        replayed = [job for job in newest if job.pk not in blocked]
        not_replayable = gettext("Nothing was replayed: only failed or cancelled jobs can be.")
        self.report(
            request,
            replayed,
            count,
            entry=gettext("Replayed."),
            summary=ngettext(
                "Replayed {count} job: {jobs}.", "Replayed {count} jobs: {jobs}.", count
            ),
            otherwise="" if blocked else not_replayable,
        )
        self._name_the_holders(request, blocked.values())
        self.warn_of_each(request, explanations.outdated_replays(replayed, self.access(request)))

    def _name_the_holders(self, request: HttpRequest, holders: Collection[Job]) -> None:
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

    def as_seen(self, request: HttpRequest, jobs: JobQuerySet) -> JobQuerySet:
        """Leave out jobs that ended after the page was made, as one replayed by a first click."""
        with suppress(ValueError):
            seen = datetime.fromisoformat(request.POST.get("finished_by", ""))
            jobs = jobs.exclude(finished_at__gt=seen)
        return super().as_seen(request, jobs).order_by()  # type: ignore[no-any-return]

    def newest(self, jobs: JobQuerySet) -> list[Job]:
        """Those whose history gets an entry: as Jobs, since a replayed one is no dead letter."""
        rows = jobs.order_by("-id").values_list("id", "name")[:MAX_RECORDED]
        return [Job(id=pk, name=name) for pk, name in rows]

    def report(
        self,
        request: HttpRequest,
        jobs: list[Job],
        count: int,
        *,
        entry: str,
        summary: str,
        otherwise: str = "",
        sequel: str = "",
    ) -> None:
        if count:
            among = gettext("%(entry)s One of %(count)d jobs.") % {"entry": entry, "count": count}
            self.record(request, jobs, entry if count == 1 else among)
            names = sorted({job.name for job in jobs})
            named = ", ".join(names[:3] + ["…"] * (len(names) > 3))
            if count == len(jobs) == 1:
                named = self.access(request).jobs.link(jobs[0])
            text = format_html("{} {}", format_html(summary, count=count, jobs=named), sequel)
            self.message_user(request, text, messages.SUCCESS)
        elif otherwise:
            self.message_user(request, otherwise, messages.WARNING)
