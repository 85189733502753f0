"""The cells that describe a schedule, shared by the dashboard, the list and its own page."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import tzinfo
from functools import cached_property

from django.utils.html import format_html, format_html_join
from django.utils.text import capfirst
from django.utils.translation import gettext as _
from django.utils.translation import ngettext

from ...engine.schedules.catch_up import WaitingTimes
from ...models import Job, JobSchedule
from ...monitoring import late_schedules, stats
from ...monitoring.schedule_states import State, state_of
from .. import display
from ..access import Access

STRIP_LENGTH = 10
LARGE_COLUMNS = ("payload", "declared", "description")
_BADGE_STYLES = {State.DISABLED: "paused", State.FINISHED: "retired", State.UNARMED: "pending"}
_BUTTON = '<button class="{}" formaction="{}" id="{}" aria-label="{}: {}">{}</button>'


def describe_run(job: Job, zone: tzinfo | None = None) -> str:
    took = "" if job.duration is None else f", {display.duration(job.duration)}"
    due = display.time_text(job.first_due, zone)
    return f"#{job.pk} {display.status_label(job.status)}{took}, {due}"


def why_late(late: late_schedules.LateSchedule, access: Access) -> str:
    since = display.relative(late.since, display.zone_of(late.schedule))
    wording = _("The run that was due {since} has had no success: {cause}.")
    why = format_html(wording, since=since, cause=late.cause.label)
    return display.join([why, access.jobs.link(late.job)]) if late.job else why


@dataclass
class ScheduleRow:
    schedule: JobSchedule
    runs: list[Job]
    access: Access
    late: late_schedules.LateSchedule | None

    @classmethod
    def of(
        cls, schedules: Sequence[JobSchedule], access: Access, runs: int = STRIP_LENGTH
    ) -> list[ScheduleRow]:
        recent = stats.recent_runs(schedules, runs)
        late = {each.schedule: each for each in late_schedules.explain(schedules)}
        return [cls(each, recent[each.pk], access, late.get(each)) for each in schedules]

    def why_late(self) -> str:
        return why_late(self.late, self.access) if self.late else ""

    @cached_property
    def zone(self) -> tzinfo | None:
        return display.zone_of(self.schedule)

    def link(self) -> str:
        return self.access.schedules.link(self.schedule)

    def timing(self) -> str:
        where = filter(None, [self.schedule.timezone, self.schedule.calendar])
        return display.two_lines(display.code(self.schedule.cron), ", ".join(where))

    def next_run(self) -> str:
        schedule = self.schedule
        state, due, zone = state_of(schedule), schedule.next_run_at, self.zone
        badge = display.badge(_BADGE_STYLES.get(state, state), state.label)
        if state in (State.ACTIVE, State.OVERDUE):
            headline = badge if state == State.OVERDUE else display.relative(due, zone)
            return display.two_lines(headline, display.time(due, zone))
        if state == State.DISABLED and (until := self.schedule.paused_until):
            return display.two_lines(badge, format_html(_("until {}"), display.time(until, zone)))
        return badge

    def catching_up(self) -> str:
        regular, backfill, total, _next = WaitingTimes.of(self.schedule)
        if total:
            done = total - len(backfill)
            words = _("Backfill: %(done)d of %(total)d begun.") % {"done": done, "total": total}
            return display.bar(done, total, words)
        wording = ngettext(
            "%d due time is waiting to run.", "%d due times are waiting to run.", len(regular)
        )
        return wording % len(regular) if regular else ""

    def outcome(self, details: str = "") -> str:
        """The last result, or why the schedule is late. Any catching up follows it."""
        badge = display.badge("overdue", _("Late"))
        late = self.late and display.two_lines(badge, details or capfirst(self.late.cause.label))
        waiting = self.catching_up()
        return format_html("{}{}", late or self.last_result(), waiting and display.aside(waiting))

    def last_result(self) -> str:
        schedule = self.schedule
        if not schedule.last_result:
            return display.NOTHING
        details = format_html(
            "{} \N{MIDDLE DOT} {}",
            display.duration(schedule.last_duration),
            display.relative(schedule.last_run_at, self.zone),
        )
        badge = display.status(schedule.last_result)
        if url := self._last_result_url():
            badge = format_html('<a href="{}" class="cron-result">{}</a>', url, badge)
        return display.two_lines(badge, details)

    def _last_result_url(self) -> str:
        last = self.schedule.last_result, self.schedule.last_run_at
        for job in reversed(self.runs):
            if (job.status, job.started_at or job.finished_at) == last:
                return self.access.jobs.page_url(job.pk)
        further_back = self.schedule.stats.last_job_id
        return self.access.jobs.page_url(further_back) if further_back and self.runs else ""

    def strip(self) -> str:
        """One mark for each recent run."""
        if not self.runs:
            return display.NOTHING
        jobs = self.access.jobs
        mark = (
            '<a id="run-{0}" href="{3}" data-state="{1}" title="{2}" aria-label="{2}"></a>'
            if jobs.can_view
            else '<span role="img" data-state="{1}" title="{2}" aria-label="{2}"></span>'
        )
        runs = (
            (job.pk, job.status, describe_run(job, self.zone), jobs.page_url(job.pk))
            for job in self.runs
        )
        return format_html('<span class="cron-strip">{}</span>', format_html_join("", mark, runs))

    def results(self) -> str:
        """The outcome and the recent runs in one cell, because the list has less room."""
        return format_html("{}{}", self.outcome(self.why_late()), self.strip() if self.runs else "")

    def buttons(self) -> str:
        """The buttons submit the form around them, which must have a page snapshot."""
        if not self.access.schedules.can_change:
            return ""
        toggle = ("disable", _("Disable")) if self.schedule.enabled else ("enable", _("Enable"))
        return format_html(
            '<span class="cron-buttons" id="buttons-{}">{}{}</span>',
            self.schedule.pk,
            self._button("run_now", _("Run now"), "cron-button cron-primary"),
            self._button(*toggle, "cron-button"),
        )

    def _button(self, action: str, label: str, classes: str) -> str:
        url = self.access.schedules.url(action, self.schedule.pk)
        return format_html(
            _BUTTON, classes, url, f"{action}-{self.schedule.pk}", label, self.schedule.name, label
        )
