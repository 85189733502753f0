from typing import Any

from django.contrib import admin
from django.contrib.admin.views.main import ChangeList
from django.core.exceptions import PermissionDenied
from django.http import HttpRequest, HttpResponse
from django.utils.translation import gettext, ngettext
from django.utils.translation import gettext_lazy as _

from ...db.bulk import id_in
from ...models import Job
from ...models.job import JobQuerySet
from ...states import ACTIVE, WAITING, Status
from .. import display
from . import explanations
from .base import BaseJobAdmin
from .changelist import JobList
from .filters import DayFilter, NameFilter, QueueFilter, ScheduleFilter, StatusFilter
from .pausing import QueuePausing


class JobAdmin(BaseJobAdmin, QueuePausing):
    actions = ["replay", "cancel", "run_now"]
    buttons = tuple(actions)
    views = {"is_waiting": "<int:pk>/is-waiting/", **QueuePausing.views}
    list_display = ["job", "state", "source", "due", "took"]
    list_filter = [StatusFilter, NameFilter, QueueFilter, ScheduleFilter, DayFilter]

    def get_changelist(self, request: HttpRequest, **kwargs: Any) -> type[ChangeList]:
        return JobList

    @admin.display(description=_("Queue, schedule"), ordering="queue")
    def source(self, job: Job) -> str:
        return display.two_lines(job.queue, job.schedule_name)

    @admin.display(description=_("Due"), ordering="run_at")
    def due(self, job: Job) -> str:
        return display.two_lines(display.relative(job.run_at), display.time(job.run_at))

    @admin.display(description=_("Took"))
    def took(self, job: Job) -> str:
        attempts = ngettext("%d attempt", "%d attempts", job.attempts) % job.attempts
        return display.two_lines(display.duration(job.duration), attempts * (job.attempts > 1))

    @admin.action(description=_("Cancel selected jobs"), permissions=["change"])
    def cancel(self, request: HttpRequest, jobs: JobQuerySet) -> None:
        jobs = jobs.filter(status__in=ACTIVE, cancel_requested=False).order_by()
        newest = self.newest(jobs)
        count = jobs.cancel()
        # Read afterwards, since a job can start at any moment.
        cancelled = Job.objects.filter(id_in([job.pk for job in newest])).filter(
            status=Status.CANCELLED
        )
        ended = set(cancelled.values_list("id", flat=True))
        running = [job for job in newest if job.pk not in ended]
        self.report(
            request,
            [job for job in newest if job.pk in ended],
            left := count - len(running),
            entry=gettext("Cancelled."),
            summary=ngettext(
                "Cancelled {count} job: {jobs}.", "Cancelled {count} jobs: {jobs}.", left
            ),
            otherwise="" if count else gettext("Only waiting and running jobs can be cancelled."),
        )
        self.report(
            request,
            running,
            len(running) if count else 0,
            entry=gettext("Asked its worker to stop it."),
            summary=ngettext(
                "Asked {count} running job to stop: {jobs}. It may complete first.",
                "Asked {count} running jobs to stop: {jobs}. They may complete first.",
                len(running),
            ),
        )

    @admin.action(description=_("Run selected scheduled jobs now"), permissions=["change"])
    def run_now(self, request: HttpRequest, jobs: JobQuerySet) -> None:
        jobs = jobs.filter(status=Status.SCHEDULED)  # A pending job would lose its place in line.
        newest = self.newest(jobs)
        count = jobs.reschedule()
        self.report(
            request,
            newest,
            count,
            entry=gettext("Moved to now."),
            summary=ngettext(
                "Moved {count} job to now: {jobs}.", "Moved {count} jobs to now: {jobs}.", count
            ),
            otherwise=gettext("Only jobs that are not yet due can be moved to now."),
        )

    def is_waiting_view(self, request: HttpRequest, pk: int) -> HttpResponse:
        """200 while no worker would take the job, and 204 from then on."""
        if not self.has_view_or_change_permission(request):
            raise PermissionDenied
        job = self.get_queryset(request).filter(pk=pk, status__in=WAITING).first()
        return HttpResponse(status=200 if job and explanations.no_taker(job) else 204)
