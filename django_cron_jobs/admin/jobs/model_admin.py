from typing import Any

from django.contrib import admin
from django.contrib.admin.views.main import ChangeList
from django.http import HttpRequest
from django.utils.translation import gettext, ngettext
from django.utils.translation import gettext_lazy as _

from ...core.states import ACTIVE
from ...models import Job
from ...models.job import JobQuerySet
from .. import display
from .base import BaseJobAdmin
from .changelist import JobList
from .filters import NameFilter, QueueFilter, ScheduleFilter, StatusFilter


class JobAdmin(BaseJobAdmin):
    actions = ["replay", "cancel"]
    buttons = tuple(actions)
    list_display = ["job", "state", "source", "due", "took"]
    list_filter = [StatusFilter, NameFilter, QueueFilter, ScheduleFilter]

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
        self.report(
            request,
            newest,
            count,
            entry=gettext("Cancelled."),
            summary=ngettext("Cancelled %d job.", "Cancelled %d jobs.", count),
            otherwise=gettext("Only waiting and running jobs can be cancelled."),
        )
