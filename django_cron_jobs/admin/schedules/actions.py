"""What an operator can do to schedules, from a row's button or for a selection."""

from collections.abc import Callable

from django.contrib import admin, messages
from django.http import HttpRequest
from django.utils.html import format_html
from django.utils.translation import gettext, ngettext
from django.utils.translation import gettext_lazy as _

from ...db.transactions import write_transaction
from ...exceptions import InvalidInputError, JobConflict
from ...models import Job, JobSchedule
from ...models.schedule import JobScheduleQuerySet
from .. import display
from ..base import BaseAdmin
from ..jobs import explanations
from .differences import differences


class Refused(Exception):
    """Carries the reason, as HTML."""


class ScheduleActions(BaseAdmin):
    actions = ["run_now", "disable", "enable"]
    buttons = (*actions, "reset")

    @admin.action(description=_("Run selected schedules now"), permissions=["change"])
    def run_now(self, request: HttpRequest, schedules: JobScheduleQuerySet) -> None:
        jobs = self.access(request).jobs
        newest_seen = request.POST.get("newest_job", "")
        queued: dict[tuple[str, str], Job] = {}

        def run(schedule: JobSchedule) -> str:
            # The second half of a double click finds the first half's job, even a finished one.
            if newest_seen.isdecimal():
                since = Job.objects.filter(schedule=schedule, id__gt=int(newest_seen[:19]))
                for job in since.filter(scheduled_for=None).only("name")[:1]:
                    just_run = gettext("it has just been run, as {job}.")
                    raise Refused(format_html(just_run, job=jobs.link(job)))
            schedule.definition()  # A row that is broken says why, instead of making a bad job.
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
            return format_html(gettext("Queued {job}."), job=jobs.link(job))

        self._for_each(request, schedules, run)
        self.warn_of_each(
            request, sorted({explanations.no_taker(job) for job in queued.values()} - {""})
        )

    @admin.action(description=_("Disable selected schedules"), permissions=["change"])
    def disable(self, request: HttpRequest, schedules: JobScheduleQuerySet) -> None:
        def pause(schedule: JobSchedule) -> str:
            JobSchedule.objects.set_enabled(schedule.name, False)
            self.record(request, [schedule], gettext("Disabled."))
            return format_html(gettext("Disabled “{name}”."), name=schedule)

        self._for_each(request, schedules, pause)

    @admin.action(description=_("Enable selected schedules"), permissions=["change"])
    def enable(self, request: HttpRequest, schedules: JobScheduleQuerySet) -> None:
        def resume(schedule: JobSchedule) -> str:
            JobSchedule.objects.set_enabled(schedule.name, True)
            self.record(request, [schedule], gettext("Enabled."))
            return format_html(gettext("Enabled “{name}”."), name=schedule)

        self._for_each(request, schedules, resume)

    def reset(self, request: HttpRequest, schedules: JobScheduleQuerySet) -> None:
        def take_the_code(schedule: JobSchedule) -> str:
            edited = [difference.field for difference in differences(schedule)]
            if not edited:
                raise Refused(gettext("it does not differ from the code."))
            vars(schedule).update({name: schedule.declaration[name] for name in edited})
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
            many = ngettext("Done for %d schedule.", "Done for %d schedules.", len(done))
            summary = done[0] if len(done) == 1 else many % len(done)
            self.message_user(request, summary, messages.SUCCESS)
        self.warn_of_each(request, refusals)
