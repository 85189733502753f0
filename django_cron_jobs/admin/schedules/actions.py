"""What an operator can do to schedules, from a row's button or for a selection."""

from collections.abc import Callable
from datetime import datetime

from django import forms
from django.contrib import admin, messages
from django.http import HttpRequest, HttpResponse
from django.utils.html import format_html, format_html_join
from django.utils.translation import gettext, ngettext
from django.utils.translation import gettext_lazy as _

from ...db.transactions import write_transaction
from ...engine.conflict import JobConflict
from ...engine.schedules.definitions import Definition, read_declared
from ...exceptions import InvalidInputError
from ...models import Job, JobSchedule
from ...models.schedule import JobScheduleQuerySet
from ...states import ACTIVE
from .. import display
from ..base import BaseAdmin
from ..fields import DeadlineField
from ..jobs import explanations
from ..posted import posted_id
from .differences import differences, fingerprint

_MOST_NAMED = 5


class Refused(Exception):
    """Carries the reason, as HTML."""


class ScheduleActions(BaseAdmin):
    actions = ["run_now", "disable", "enable"]
    buttons: tuple[str, ...] = (*actions, "reset")
    views = {"pause_until": "<int:pk>/pause-until/"}

    @admin.action(description=_("Run selected schedules now"), permissions=["change"])
    def run_now(self, request: HttpRequest, schedules: JobScheduleQuerySet) -> None:
        jobs = self.access(request).jobs
        newest_seen = posted_id(request, "newest_job")
        queued: dict[tuple[str, str], Job] = {}

        def run(schedule: JobSchedule) -> str:
            # The second half of a double click finds the first half's job, even a finished one.
            if newest_seen is not None:
                since = Job.objects.filter(schedule=schedule, id__gt=newest_seen)
                for job in since.filter(scheduled_for=None).only("name")[:1]:
                    just_run = gettext("it has just been run, as {job}.")
                    raise Refused(format_html(just_run, job=jobs.link(job)))
            Definition.of(schedule)  # A row that is broken says why, instead of making a bad job.
            try:
                job = JobSchedule.objects.trigger(schedule.name)
            except JobConflict as conflict:
                raise Refused(
                    format_html(
                        gettext("{job} is still {status}, and the two may not overlap."),
                        job=jobs.link(conflict.job),
                        status=display.status_label(conflict.job.status).lower(),
                    )
                ) from None
            self.record(request, [schedule], gettext("Ran now, as job %(id)d.") % {"id": job.pk})
            queued[job.queue, job.name] = job
            return format_html(
                gettext("Queued {job} for “{name}”."), job=jobs.link(job), name=schedule
            )

        self._for_each(request, schedules, run)
        reasons = {explanations.no_taker(job): job for job in queued.values()}
        warnings = [
            explanations.while_it_waits(job, reason, jobs)
            for reason, job in reasons.items()
            if reason
        ]
        self.warn_of_each(request, warnings)

    @admin.action(description=_("Disable selected schedules"), permissions=["change"])
    def disable(
        self, request: HttpRequest, schedules: JobScheduleQuerySet, until: datetime | None = None
    ) -> None:
        jobs, caveats = self.access(request).jobs, list[str]()

        def pause(schedule: JobSchedule) -> str:
            if not (schedule.enabled or schedule.is_broken or until != schedule.paused_until):
                raise Refused(gettext("it is already disabled."))
            JobSchedule.objects.set_enabled(schedule.name, False, until=until)
            end = {"time": display.time_text(until)} if until else {}
            entry = gettext("Paused until %(time)s.") % end if until else gettext("Disabled.")
            self.record(request, [schedule], entry)
            active = Job.objects.filter(status__in=ACTIVE, schedule=schedule).only("name", "status")
            for job in active.order_by("id")[:1]:
                wording = gettext(
                    "{job} of “{name}” is already {status}, and goes on unless you cancel it."
                )
                status = (
                    gettext("running") if job.status == Job.Status.PROCESSING else gettext("queued")
                )
                caveats.append(
                    format_html(wording, job=jobs.link(job), name=schedule, status=status)
                )
            done = (
                gettext("Paused “{name}” until {time}.") if until else gettext("Disabled “{name}”.")
            )
            return format_html(done, name=schedule, **end)

        self._for_each(request, schedules, pause)
        self.warn_of_each(request, caveats)

    def pause_until_view(self, request: HttpRequest, pk: int) -> HttpResponse:
        schedule, form = self.object_to_change(request, pk), forms.Form(request.POST or None)
        form.fields["until"] = DeadlineField()
        if not form.is_valid():
            title = gettext("Pause “%(name)s”") % {"name": schedule}
            lead = gettext("It resumes by itself. The times in between are not run.")
            return self.form_page(request, title, form, gettext("Pause"), lead=lead)
        self.disable(request, JobSchedule.objects.filter(pk=pk), form.cleaned_data["until"])
        return self.go_back(request)

    @admin.action(description=_("Enable selected schedules"), permissions=["change"])
    def enable(self, request: HttpRequest, schedules: JobScheduleQuerySet) -> None:
        def resume(schedule: JobSchedule) -> str:
            if schedule.retired_at:
                raise Refused(gettext("it is retired, and fires only once code declares it again."))
            if schedule.enabled:
                raise Refused(gettext("it is already enabled."))
            is_finished = JobSchedule.objects.set_enabled(schedule.name, True).finished
            self.record(request, [schedule], gettext("Enabled."))
            if is_finished:
                return format_html(
                    gettext("Enabled “{name}”, but it has no times left."), name=schedule
                )
            return format_html(gettext("Enabled “{name}”."), name=schedule)

        self._for_each(request, schedules, resume)

    def reset(self, request: HttpRequest, schedules: JobScheduleQuerySet) -> None:
        def take_the_code(schedule: JobSchedule) -> str:
            edited = [difference.field for difference in differences(schedule)]
            if not edited:
                raise Refused(gettext("it does not differ from the code."))
            if request.POST.get("differences") not in (None, fingerprint(schedule)):
                raise Refused(
                    gettext(
                        "somebody has edited it since you opened the page. "
                        "Look at what differs now, and reset it again."
                    )
                )
            declared = read_declared(schedule.declared)
            vars(schedule).update({name: declared[name] for name in edited})
            schedule.save()
            note = gettext("Reset to code: %(fields)s.") % {"fields": ", ".join(edited)}
            self.record(request, [schedule], note)
            return format_html(gettext("Reset “{name}” to the code."), name=schedule)

        self._for_each(request, schedules, take_the_code)

    def _for_each(
        self,
        request: HttpRequest,
        schedules: JobScheduleQuerySet,
        change: Callable[[JobSchedule], str],
    ) -> None:
        """Change each schedule under its own lock. One that refuses does not stop the rest."""
        done, refusals = [], []
        unchanged = gettext("Nothing was done to “{name}”: {reason}")
        for pk, name in list(schedules.values_list("pk", "name")):
            try:
                with write_transaction(schedules.db):
                    locked = JobSchedule.objects.select_for_update().filter(pk=pk)
                    done += [change(schedule) for schedule in locked]
            except (Refused, InvalidInputError) as error:
                reason = error.args[0] if isinstance(error, Refused) else error
                refusals.append(format_html(unchanged, name=name, reason=reason))
        if done:
            summary = format_html_join(" ", "{}", zip(done[:_MOST_NAMED]))
            if more := len(done[_MOST_NAMED:]):
                rest = ngettext("Likewise for %d more.", "Likewise for %d more.", more) % more
                summary = format_html("{} {}", summary, rest)
            self.message_user(request, summary, messages.SUCCESS)
        self.warn_of_each(request, refusals)
