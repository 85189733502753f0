from typing import Any

from django import forms
from django.contrib import admin, messages
from django.contrib.admin.views.main import ChangeList
from django.core.exceptions import PermissionDenied
from django.http import HttpRequest, HttpResponse
from django.utils.decorators import method_decorator
from django.utils.html import format_html
from django.utils.translation import gettext, ngettext
from django.utils.translation import gettext_lazy as _
from django.views.decorators.http import require_POST

from ...db.bulk import id_in
from ...db.pending import EVERY_QUEUE
from ...db.transactions import write_transaction
from ...engine import pauses
from ...models import Job, QueuePause
from ...models.job import JobQuerySet, jobs_db
from ...monitoring import backlogs
from ...states import ACTIVE, AFTER_ITS_CHILDREN, WAITING, Status
from .. import confirmation, display
from ..fields import DeadlineField
from . import explanations
from .by_hand import RunByHand
from .changelist import JobList
from .filters import DayFilter, NameFilter, ParentFilter, QueueFilter, ScheduleFilter, StatusFilter

_NAMED = "queue:"  # A prefix, so that a queue named "all" differs from the choice of every queue.


class PauseForm(forms.Form):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        named = [(_NAMED + name, name) for name in sorted(backlogs.queue_names())]
        choices = [("", "---------"), *named, ("all", _("Every queue, future ones too"))]
        self.fields["queue"] = forms.ChoiceField(label=_("Queue"), choices=choices)
        self.fields["until"] = DeadlineField(
            gettext("Until"), gettext("Leave empty to pause until somebody resumes it.")
        )


class JobAdmin(RunByHand):
    actions = ["replay", "cancel", "run_now"]
    buttons = (*actions, "restart")
    views = {
        **RunByHand.views,
        "is_waiting": "<int:pk>/is-waiting/",
        "pause_queue": "pause-queue/",
        "resume_queue": "resume-queue/<int:pk>/",
    }
    list_display = ["job", "state", "source", "due", "took"]
    list_filter = [StatusFilter, NameFilter, QueueFilter, ScheduleFilter, DayFilter, ParentFilter]

    def get_changelist(self, request: HttpRequest, **kwargs: Any) -> type[ChangeList]:
        return JobList

    @admin.display(description=_("Queue, schedule"), ordering="queue")
    def source(self, job: Job) -> str:
        return display.two_lines(job.queue, job.schedule_name)

    @admin.display(description=_("Due"), ordering="run_at")
    def due(self, job: Job) -> str:
        if job.run_at == AFTER_ITS_CHILDREN:
            return gettext("After its children")
        return display.two_lines(display.relative(job.run_at), display.time(job.run_at))

    @admin.display(description=_("Took"))
    def took(self, job: Job) -> str:
        attempts = ngettext("%d attempt", "%d attempts", job.attempts) % job.attempts
        return display.two_lines(display.duration(job.duration), attempts * (job.attempts > 1))

    @admin.action(description=_("Cancel selected jobs"), permissions=["change"])
    def cancel(self, request: HttpRequest, jobs: JobQuerySet) -> None:
        jobs = jobs.filter(status__in=ACTIVE, cancel_requested=False).order_by()
        newest = self.newest(jobs)
        with self.reporting_lateness(request, jobs):
            count = jobs.cancel()
        # A job may start at any moment, so only now can we tell which ones were already running.
        cancelled = Job.objects.filter(id_in([job.pk for job in newest]), status=Status.CANCELLED)
        ids = set(cancelled.values_list("id", flat=True))
        ended = [job for job in newest if job.pk in ids]
        running = [job for job in newest if job.pk not in ids]
        done = count - len(running)
        summary = ngettext(
            "Cancelled {count} job: {jobs}.", "Cancelled {count} jobs: {jobs}.", done
        )
        refusal = "" if count else gettext("Only waiting and running jobs can be cancelled.")
        self.report(request, ended, done, gettext("Cancelled."), summary, refusal)
        if count:
            summary = ngettext(
                "Asked {count} running job to stop: {jobs}. It may complete first.",
                "Asked {count} running jobs to stop: {jobs}. They may complete first.",
                len(running),
            )
            entry = gettext("Asked its worker to stop it.")
            self.report(request, running, len(running), entry, summary)

    @admin.action(description=_("Run selected scheduled jobs now"), permissions=["change"])
    def run_now(self, request: HttpRequest, jobs: JobQuerySet) -> None:
        jobs = jobs.filter(status=Status.SCHEDULED)  # A pending job would lose its place in line.
        jobs = jobs.exclude(run_at=AFTER_ITS_CHILDREN)
        newest = self.newest(jobs)
        count = jobs.reschedule()
        summary = ngettext(
            "Moved {count} job to now: {jobs}.", "Moved {count} jobs to now: {jobs}.", count
        )
        refusal = gettext("Only jobs that are not yet due can be moved to now.")
        self.report(request, newest, count, gettext("Moved to now."), summary, refusal)

    def is_waiting_view(self, request: HttpRequest, pk: int) -> HttpResponse:
        """Polled by actions.js. Answers 200 while no worker can take the job, and then 204."""
        if not self.has_view_or_change_permission(request):
            raise PermissionDenied
        job = self.get_queryset(request).filter(pk=pk, status__in=WAITING).first()
        return HttpResponse(status=200 if job and explanations.wait_reason(job) else 204)

    def pause_queue_view(self, request: HttpRequest) -> HttpResponse:
        if not self.access(request).can_pause_queues:
            raise PermissionDenied
        form = PauseForm(
            request.POST or None, initial={"queue": _NAMED + request.GET.get("queue", "")}
        )
        if not form.is_valid():
            lead = gettext(
                "Running jobs finish, and schedules go on firing. The other jobs wait, except "
                "that one with a “start within” time expires once that has passed."
            )
            return self.form_page(
                request, gettext("Pause a queue"), form, gettext("Pause"), lead=lead
            )
        choice, until = form.cleaned_data["queue"], form.cleaned_data["until"]
        names = [] if choice == "all" else [choice.removeprefix(_NAMED)]
        consequence = gettext("Going on replaces that with a pause that has no end.")
        if until:
            wording = gettext("Going on replaces that with a pause until {time}.")
            consequence = format_html(wording, time=display.time(until))
        with write_transaction(jobs_db()):
            earlier = QueuePause.objects.in_force().filter(queue__in=names or [EVERY_QUEUE])
            others = [each for each in earlier.select_for_update() if each.until != until]
            question = consequence, gettext("Replace it")
            confirmation.require_seen(request, others, *question, is_replaced=True)
            [pause] = pauses.pause(names, everything=not names, until=until)
        self.record(request, [pause], gettext("Paused."))
        self.message_user(request, explanations.pause_in_words(pause), messages.SUCCESS)
        return self.go_back(request)

    @method_decorator(require_POST)
    def resume_queue_view(self, request: HttpRequest, pk: int) -> HttpResponse:
        """Lift one pause. Any others stay, since each has its own button."""
        if not self.access(request).can_pause_queues:
            raise PermissionDenied
        with write_transaction(jobs_db()):
            paused = {
                pause.pk: pause for pause in QueuePause.objects.in_force().select_for_update()
            }
            if pk not in paused:
                self.message_user(request, gettext("That pause has ended already."), "warning")
                return self.go_back(request)
            consequence = gettext("Somebody has paused it again since. Going on ends their pause.")
            confirmation.require_seen(request, [paused[pk]], consequence, gettext("Resume anyway"))
            self.record(request, pauses.lift([queue := paused[pk].queue]), gettext("Resumed."))
        level, text = messages.SUCCESS, gettext("Resumed the queue “{queue}”.")
        if not queue and len(paused) > 1:
            text = gettext("Resumed every queue that has no pause of its own.")
        elif not queue:
            text = gettext("Resumed every queue.")
        elif any(each.queue == EVERY_QUEUE for each in paused.values()):
            level = messages.WARNING
            text = gettext(
                "The queue “{queue}” has no pause of its own now, but every queue is paused."
            )
        self.message_user(request, format_html(text, queue=queue), level)
        return self.go_back(request)
