"""What an operator can do to schedules, from a row's button or for a selection."""

from collections.abc import Callable, Collection, Iterable
from datetime import datetime
from typing import Any

from django import forms
from django.contrib import admin, messages
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.utils.html import format_html
from django.utils.translation import gettext, ngettext
from django.utils.translation import gettext_lazy as _

from ...db.transactions import write_transaction
from ...engine.conflict import JobConflict
from ...engine.schedules import backfill
from ...engine.schedules.definitions import read_declared
from ...engine.schedules.runs import unsaved_run
from ...exceptions import InvalidInputError
from ...models import Job, JobSchedule
from ...models.schedule import JobScheduleQuerySet
from ...states import ACTIVE
from .. import confirmation, display
from ..base import BaseAdmin
from ..fields import DeadlineField
from ..jobs import explanations
from ..snapshot import Snapshot
from .differences import edits
from .rows import LARGE_COLUMNS

_MOST_NAMED = 5


class Refused(Exception):
    """An action does not apply to a schedule. The argument is the reason, as HTML."""


class BackfillForm(forms.Form):
    start = forms.CharField(label=_("From"), help_text=_("Such as 2027-01-15 or 2027-01-15 09:30."))
    end = forms.CharField(label=_("To"), help_text=_("A date alone includes that day."))
    again = forms.BooleanField(
        label=_("Again: also the times that have run, or whose record may be gone"), required=False
    )


def _other_than(states: Collection[Any], schedules: Iterable[JobSchedule]) -> list[JobSchedule]:
    return [each for each in schedules if confirmation.state_of(each).value not in states]


def _question_before_pausing(until: datetime | None) -> tuple[str, str]:
    if until is None:
        consequence = gettext("Going on disables it until somebody enables it.")
        return consequence, gettext("Disable it anyway")
    consequence = gettext("Going on replaces that, and it will resume by itself on {time}.")
    return format_html(consequence, time=display.time(until)), gettext("Pause it anyway")


def _question_before_enabling() -> tuple[str, str]:
    return gettext("Going on ends that pause now."), gettext("Enable it anyway")


class ScheduleActions(BaseAdmin):
    actions = ["run_now", "disable", "enable"]
    buttons: tuple[str, ...] = (*actions, "reset", "stop_catching_up")
    views = {"pause_until": "<int:pk>/pause-until/", "backfill": "<int:pk>/backfill/"}

    @admin.action(description=_("Run selected schedules now"), permissions=["change"])
    def run_now(self, request: HttpRequest, schedules: JobScheduleQuerySet) -> None:
        jobs = self.access(request).jobs
        newest_seen = Snapshot.read(request.POST).newest_job_id
        queued: dict[tuple[str, str], Job] = {}

        def run(schedule: JobSchedule) -> str:
            # Refuse if it was run by hand since the page was shown, so a double click runs it once.
            if newest_seen is not None:
                since = Job.objects.filter(schedule=schedule, id__gt=newest_seen)
                for job in since.filter(scheduled_for=None).only("name")[:1]:
                    just_run = gettext("it has just been run, as {job}.")
                    raise Refused(format_html(just_run, job=jobs.link(job)))
            try:
                job = JobSchedule.objects.trigger(schedule.name)
            except JobConflict as conflict:
                wording = gettext("{job} is still {status}, and the two may not overlap.")
                status = display.status_label(conflict.job.status).lower()
                reason = format_html(wording, job=jobs.link(conflict.job), status=status)
                raise Refused(reason) from None
            self.record(request, [schedule], gettext("Ran now, as job %(id)d.") % {"id": job.pk})
            queued[job.queue, job.name] = job
            return format_html(
                gettext("Queued {job} for “{name}”."), job=jobs.link(job), name=schedule
            )

        consequence = gettext("Going on runs it once, and leaves that as it is.")
        question = consequence, gettext("Run it anyway")
        self._for_each(request, schedules, run, question, spared=[None])
        waiting = {why: job for job in queued.values() if (why := explanations.wait_reason(job))}
        warnings = [explanations.while_it_waits(job, why, jobs) for why, job in waiting.items()]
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
            end = {"time": display.time_text(until, display.zone_of(schedule))} if until else {}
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
            if schedule.backfill_total:
                wording = gettext(
                    "The backfill of “{name}” goes on unless you stop it on its page."
                )
                caveats.append(format_html(wording, name=self.section(request).link(schedule)))
            done = (
                gettext("Paused “{name}” until {time}.") if until else gettext("Disabled “{name}”.")
            )
            return format_html(done, name=schedule, **end)

        question = _question_before_pausing(until)
        spared = [None, confirmation.paused(until)]
        self._for_each(request, schedules, pause, question, spared, is_replaced=bool(until))
        self.warn_of_each(request, caveats)

    def pause_until_view(self, request: HttpRequest, pk: int) -> HttpResponse:
        schedule, form = self.object_to_change(request, pk), forms.Form(request.POST or None)
        form.fields["until"] = DeadlineField(gettext("Until"))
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
            done = gettext("Enabled “{name}”.")
            if is_finished:
                done = gettext("Enabled “{name}”, but it has no times left.")
            return format_html(done, name=schedule)

        self._for_each(request, schedules, resume, _question_before_enabling(), spared=[None])

    def reset(self, request: HttpRequest, schedules: JobScheduleQuerySet) -> None:
        def reset_to_code(schedule: JobSchedule) -> str:
            edited = edits(schedule)
            if not edited:
                raise Refused(gettext("it does not differ from the code."))
            if Snapshot.read(request.POST).changed(edits=edited):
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

        self._for_each(request, schedules, reset_to_code)

    def backfill_view(self, request: HttpRequest, pk: int) -> HttpResponse:
        """List the times first. Begin only once the operator has confirmed those very times."""
        schedule, form = self.object_to_change(request, pk), BackfillForm(request.POST or None)
        schedules, times, warning = JobSchedule.objects.select_for_update(), None, ""
        if form.is_valid():
            try:
                with write_transaction(schedules.db):
                    plan = backfill.plan(schedules, schedule.name, **form.cleaned_data)
                    schedule, times, warning = plan.schedule, plan.times, plan.warning
                    is_as_shown = Snapshot.read(request.POST).showed("times", times)
                    if times and is_as_shown and "confirm" in request.POST:
                        backfill.begin(plan)
                        return self._confirm_backfill(request, schedule, times)
            except InvalidInputError as error:
                form.add_error(error.field if error.field in form.fields else None, error.reason)
        lead = gettext("Each due time gets a job of its own, oldest first. Times are in %(zone)s.")
        context: dict[str, Any] = {
            "lead": lead % {"zone": schedule.timezone},
            "times": times,
            "warning": warning,
            "snapshot": Snapshot().showing(times=times),
        }
        title = gettext("Backfill “%(name)s”") % {"name": schedule}
        return self.form_page(
            request, title, form, gettext("Show the times"), "backfill", **context
        )

    def _confirm_backfill(
        self, request: HttpRequest, schedule: JobSchedule, times: list[datetime]
    ) -> HttpResponse:
        count = len(times)
        text = (
            ngettext("Began a backfill of %d time.", "Began a backfill of %d times.", count) % count
        )
        self.record(request, [schedule], text)
        self.message_user(request, text, messages.SUCCESS)
        if why := explanations.wait_reason(unsaved_run(schedule)):
            self.message_user(request, why, messages.WARNING)
        return HttpResponseRedirect(self.section(request).page_url(schedule.pk))

    def stop_catching_up(self, request: HttpRequest, schedules: JobScheduleQuerySet) -> None:
        count, snapshot = 0, Snapshot.read(request.POST)
        with write_transaction(schedules.db):
            schedule = schedules.select_for_update().first()
            # After a backfill is stopped, a second click must not also drop run-all's times.
            if schedule and not snapshot.changed(has_backfill=bool(schedule.backfill_total)):
                count = JobSchedule.objects.stop_catching_up(schedule.name)
        if not (schedule and count):
            self.message_user(request, gettext("No time was waiting any more."), messages.WARNING)
            return
        wording = ngettext(
            "Stopped, with {count} time not run. A job that has been made goes on.",
            "Stopped, with {count} times not run. A job that has been made goes on.",
            count,
        )
        self.record(request, [schedule], wording.format(count=count))
        self.message_user(request, format_html(wording, count=count), messages.SUCCESS)

    def save_model(self, request: HttpRequest, obj: Any, form: Any, change: bool) -> None:
        if change and "enabled" in form.changed_data:
            stored = JobSchedule.objects.select_for_update().filter(pk=obj.pk)
            spared = [None] if obj.enabled else [None, confirmation.paused(None)]
            question = (
                _question_before_enabling() if obj.enabled else _question_before_pausing(None)
            )
            confirmation.require_seen(request, _other_than(spared, stored), *question)
            obj.paused_until = None  # The box stands for a pause with no end.
        super().save_model(request, obj, form, change)

    def _for_each(
        self,
        request: HttpRequest,
        schedules: JobScheduleQuerySet,
        change: Callable[[JobSchedule], str],
        question: tuple[str, str] | None = None,
        spared: Collection[Any] = (),
        is_replaced: bool = False,
    ) -> None:
        """Change each schedule under its own lock. One that refuses does not stop the rest.

        `question` is asked first about any whose state is unseen, unless that state is `spared`.
        """

        def checked(schedule: JobSchedule) -> str:
            at_risk = _other_than(spared, [schedule]) if question else []
            if confirmation.unseen(request, at_risk, is_replaced=is_replaced):
                raise Refused(gettext("somebody has just paused it."))
            return change(schedule)

        if question:
            at_risk = _other_than(spared, schedules.select_related(None).defer(*LARGE_COLUMNS))
            confirmation.require_seen(request, at_risk, *question, is_replaced=is_replaced)
        done, refusals = [], []
        unchanged = gettext("Nothing was done to “{name}”: {reason}")
        for pk, name in list(schedules.values_list("pk", "name")):
            try:
                with write_transaction(schedules.db):
                    locked = JobSchedule.objects.select_for_update().filter(pk=pk)
                    done += [checked(schedule) for schedule in locked]
            except (Refused, InvalidInputError) as error:
                reason = error.args[0] if isinstance(error, Refused) else error
                refusals.append(format_html(unchanged, name=name, reason=reason))
        if done:
            more = len(done[_MOST_NAMED:])
            rest = ngettext("Likewise for %d more.", "Likewise for %d more.", more) % more
            summary = display.join(done[:_MOST_NAMED] + [rest] * bool(more))
            self.message_user(request, summary, messages.SUCCESS)
        self.warn_of_each(request, refusals)
