"""Formatting of times, durations, statuses and JSON for the admin's pages."""

import json
import re
from collections.abc import Iterable
from datetime import UTC, datetime, tzinfo
from typing import Any

from django.db.models import QuerySet
from django.utils import timezone
from django.utils.dates import WEEKDAYS_ABBR
from django.utils.html import format_html, format_html_join
from django.utils.text import Truncator
from django.utils.translation import gettext as _

from ..cron.zones import read_zone
from ..exceptions import InvalidScheduleError
from ..models import Job, JobSchedule
from ..monitoring.saved_work import progress_in_words
from ..monitoring.wait_reasons import Reason
from ..states import FINISHED, Status
from ..util import clock, durations
from ..util.text import INVISIBLE, clip, escape

NOTHING = "\N{EN DASH}"
MAX_JSON_SHOWN = 50_000
_STATUS_LABELS = dict(Status.choices)
_WAITING_STYLES: dict[Any, str] = {
    Reason.CHILDREN: Status.PROCESSING,
    Reason.PREDECESSOR: Status.SCHEDULED,
    Reason.SLEEP: "paused",
    Reason.SNOOZE: "paused",
    Reason.RETRY: "retried",
}
_MODULE_PATH = re.compile(r"^(?:[\w<>]+\.)+(?=[A-Z]\w*(?::|$))")
_NOT_TEXT = re.compile(r"(<textarea\b.*?</textarea>|<[^>]*>)", re.DOTALL)


def zone_of(schedule: JobSchedule) -> tzinfo | None:
    """None if the row's zone is not one, and then pages use the site's."""
    try:
        return read_zone(schedule.timezone)
    except InvalidScheduleError:
        return None


def zone_among(schedules: QuerySet[JobSchedule]) -> tzinfo | None:
    return next(map(zone_of, schedules.only("timezone")[:1]), None)


def time_text(instant: datetime, zone: tzinfo | None = None) -> str:
    try:
        local = instant.astimezone(zone or timezone.get_current_timezone())
    except OverflowError:  # The conversion would go before year 1, or past year 9999.
        local = instant.replace(tzinfo=UTC)
    name = local.tzname() or ""
    if name.startswith(("+", "-")):  # Many zones have only an offset, and no abbreviation.
        name = f"UTC{name}"
    return f"{WEEKDAYS_ABBR[local.weekday()]} {local:%Y-%m-%d %H:%M:%S} {name}"


def time(instant: datetime | None, zone: tzinfo | None = None) -> str:
    if instant is None:
        return NOTHING
    return format_html(
        '<time datetime="{}">{}</time>', instant.isoformat(), time_text(instant, zone)
    )


def relative(instant: datetime | None, zone: tzinfo | None = None) -> str:
    """Such as "in 5 min", with the full time as its tooltip."""
    if instant is None:
        return NOTHING
    seconds = (instant - clock.now()).total_seconds()
    wording = _("in %(duration)s") if seconds > 0 else _("%(duration)s ago")
    return format_html(
        '<time datetime="{}" title="{}">{}</time>',
        instant.isoformat(),
        time_text(instant, zone),
        wording % {"duration": duration(max(round(abs(seconds)), 1))},
    )


def duration(seconds: float | None) -> str:
    return durations.rounded(seconds) or NOTHING


def badge(state: str, label: object) -> str:
    """A label with a symbol and a colour, which the style sheet picks by `state`."""
    return format_html('<span class="cron-badge" data-state="{}">{}</span>', state, label)


def aside(text: object) -> str:
    return format_html('<span class="cron-aside">{}</span>', text)


def two_lines(headline: object, second: object) -> str:
    return format_html("{}{}", headline, aside(second))


def code(text: object) -> str:
    return format_html("<code>{}</code>", text)


def link(url: str, text: object) -> str:
    """Plain text if there is no URL, as for a user who may not see the page."""
    return format_html('<a href="{}">{}</a>', url, text) if url else format_html("{}", text)


def join(parts: Iterable[object], separator: str = " ") -> str:
    return format_html_join(separator, "{}", zip(parts))


def status_label(status: str) -> str:
    return str(_STATUS_LABELS.get(status, status))


def status(value: str) -> str:
    return badge(value, status_label(value))


def job_status(job: Job) -> str:
    """Pass the job through `explanations.mark_states` first."""
    if getattr(job, "is_abandoned", False):
        return badge("lost", _("Worker gone"))
    if (reason := getattr(job, "own_reason", Reason.TIME)) in _WAITING_STYLES:
        return badge(_WAITING_STYLES[reason], reason.label)
    if job.status == Status.PROCESSING and job.cancel_requested:
        return badge(job.status, _("Cancelling"))
    if job.status == Status.PROCESSING and job.started_at is None:
        return badge(Status.PENDING, _("Claimed"))
    if job.status == Status.FAILED and job.resolved_at:
        return badge("resolved", _("Failed, resolved"))
    return status(job.status)


def progress(job: Job) -> str:
    """A progress bar for a running job, or the last progress of one that did not complete."""
    words = progress_in_words(job.progress)
    if not (job.progress and words) or job.status == Status.COMPLETED:
        return ""
    if job.status != Status.PROCESSING:
        return aside(_("Its last progress was %s.") % words)
    return bar(job.progress.get("done"), job.progress.get("total"), words)


def children_bar(counts: dict[str, int]) -> str:
    total, ended = sum(counts.values()), sum(counts.get(each, 0) for each in FINISHED)
    return bar(ended, total, _("{:,} of {:,} children have ended").format(ended, total))


def bar(done: float | None, total: float | None, words: str) -> str:
    size = format_html(' value="{}" max="{}"', done, total) if total else ""
    markup = '<span class="cron-progress"><progress aria-label="{}"{}></progress> {}</span>'
    return format_html(markup, _("Progress"), size, words)


def error(text: str, length: int) -> str:
    """Shorten an error for a table cell, dropping the exception's module path first."""
    return Truncator(_MODULE_PATH.sub("", text[:1000])[: length + 1]).chars(length)


def as_json(value: Any) -> str:
    try:
        return clip(json.dumps(value, indent=2, ensure_ascii=False), MAX_JSON_SHOWN)
    except RecursionError:
        return _("This is nested too deeply to show.")


def reveal(html: str) -> str:
    """Show invisible characters as escapes, except in tags and in values that forms submit."""
    if not INVISIBLE.search(html):
        return html
    parts = _NOT_TEXT.split(html)
    parts[::2] = [escape(INVISIBLE, text) for text in parts[::2]]
    return "".join(parts)
