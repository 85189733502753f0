"""Backfills, and the due times that wait under run-all."""

from datetime import datetime
from typing import Any

from django import forms
from django.contrib import messages
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.utils.html import format_html
from django.utils.translation import gettext, ngettext
from django.utils.translation import gettext_lazy as _

from ...db.transactions import write_transaction
from ...engine.schedules import backfill
from ...engine.schedules.definitions import digest
from ...engine.schedules.runs import run_row
from ...exceptions import InvalidInputError
from ...models import Job, JobSchedule
from ...models.schedule import JobScheduleQuerySet
from ...util import clock
from ..base import BaseAdmin
from ..jobs.explanations import no_taker


class BackfillForm(forms.Form):
    start = forms.CharField(label=_("From"), help_text=_("Such as 2027-01-15 or 2027-01-15 09:30."))
    end = forms.CharField(label=_("To"), help_text=_("A date alone includes that day."))
    again = forms.BooleanField(
        label=_("Again: also the times that have run, or whose record may be gone"), required=False
    )


class CatchingUp(BaseAdmin):
    buttons: tuple[str, ...] = ("stop_catching_up",)
    views = {"backfill": "<int:pk>/backfill/"}

    def backfill_view(self, request: HttpRequest, pk: int) -> HttpResponse:
        """It runs only the very times that it has shown."""
        schedule, form = self.object_to_change(request, pk), BackfillForm(request.POST or None)
        schedules, times = JobSchedule.objects.all(), None
        if form.is_valid():
            try:
                with write_transaction(schedules.db):
                    schedule, times = backfill.plan(schedules, schedule.name, **form.cleaned_data)
                    if times and request.POST.get("shown") == digest(times):
                        backfill.begin(schedule, times)
                        return self._confirm_backfill(request, schedule, times)
            except InvalidInputError as error:
                form.add_error(error.field if error.field in form.fields else None, error.reason)
        lead = gettext("Each due time gets a job of its own, oldest first. Times are in %(zone)s.")
        context: dict[str, Any] = {
            "lead": lead % {"zone": schedule.timezone},
            "times": times,
            "shown": digest(times),
            "zone": schedule.timetable and schedule.timetable.zone,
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
        if why := no_taker(Job(**run_row(schedule, None, clock.now()))):
            self.message_user(request, why, messages.WARNING)
        return HttpResponseRedirect(self.section(request).page_url(schedule.pk))

    def stop_catching_up(self, request: HttpRequest, schedules: JobScheduleQuerySet) -> None:
        # A second click must not go on to stop the other kind.
        has_backfill = request.POST.get("kind") == "backfill"
        with write_transaction(schedules.db):
            schedule = schedules.select_for_update().first()
            is_as_shown = schedule and bool(schedule.backfill_total) == has_backfill
            count = (
                JobSchedule.objects.stop_catching_up(schedule.name)
                if schedule and is_as_shown
                else 0
            )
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
