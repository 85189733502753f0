"""Times, durations, states and JSON as the pages show them. Each takes whatever a row holds."""

import json
import math
import re
from datetime import UTC, datetime, tzinfo
from itertools import dropwhile
from typing import Any

from django.utils import timezone
from django.utils.dates import WEEKDAYS_ABBR
from django.utils.html import format_html
from django.utils.text import Truncator
from django.utils.translation import gettext as _
from django.utils.translation import gettext_noop

from ..handlers.context import progress_in_words
from ..models import Job
from ..states import WAITING, Status
from ..util import clock
from ..util.masking import mask
from ..util.text import INVISIBLE, clip, escape

NOTHING = "\N{EN DASH}"
MAX_JSON_SHOWN = 50_000
_STATUS_LABELS = dict(Status.choices)
_MODULE_PATH = re.compile(r"^(?:[\w<>]+\.)+(?=[A-Z]\w*(?::|$))")
_NOT_TEXT = re.compile(r"(<textarea\b.*?</textarea>|<[^>]*>)", re.DOTALL)
_UNITS = (
    gettext_noop("%(count)s d"),
    gettext_noop("%(count)s h"),
    gettext_noop("%(count)s min"),
    gettext_noop("%(count)s s"),
)


def time_text(instant: datetime, zone: tzinfo | None = None) -> str:
    try:
        local = instant.astimezone(zone or timezone.get_current_timezone())
    except OverflowError:  # The very first or last day of the calendar.
        local = instant.replace(tzinfo=UTC)
    return f"{WEEKDAYS_ABBR[local.weekday()]} {local:%Y-%m-%d %H:%M:%S} {zone_text(local)}"


def zone_text(local: datetime) -> str:
    name = local.tzname() or ""
    return f"UTC{name}" if name.startswith(("+", "-")) else name  # Many zones have no letters.


def time(instant: datetime | None, zone: tzinfo | None = None) -> str:
    if instant is None:
        return NOTHING
    return format_html(
        '<time datetime="{}">{}</time>', instant.isoformat(), time_text(instant, zone)
    )


def relative(instant: datetime | None) -> str:
    """Such as "in 5 min", with the full time as its tooltip."""
    if instant is None:
        return NOTHING
    seconds = (instant - clock.now()).total_seconds()
    wording = _("in %(duration)s") if seconds > 0 else _("%(duration)s ago")
    return format_html(
        '<time datetime="{}" title="{}">{}</time>',
        instant.isoformat(),
        time_text(instant),
        wording % {"duration": duration(max(round(abs(seconds)), 1))},
    )


def duration(seconds: float | None) -> str:
    if seconds is None or not math.isfinite(seconds):
        return NOTHING
    if seconds < 1:
        return _("%(count)s ms") % {"count": int(seconds * 1000) if seconds >= 0.001 else "<1"}
    if seconds < 60:
        return _("%(count)s s") % {"count": f"{round(seconds, 1):g}"}
    minutes, second = divmod(round(seconds), 60)
    hours, minute = divmod(minutes, 60)
    days, hour = divmod(hours, 24)
    parts = zip((days, hour, minute, second if minutes < 10 else 0), _UNITS, strict=True)
    two_largest = list(dropwhile(lambda part: not part[0], parts))[:2]
    return " ".join(_(unit) % {"count": count} for count, unit in two_largest if count)


def badge(state: str, label: object) -> str:
    """A state in words, which the style sheet gives a symbol and a colour."""
    return format_html('<span class="cron-badge" data-state="{}">{}</span>', state, label)


def two_lines(headline: object, aside: object) -> str:
    return format_html('{}<span class="cron-aside">{}</span>', headline, aside)


def status_label(status: str) -> str:
    return str(_STATUS_LABELS.get(status, status))


def status(value: str) -> str:
    return badge(value, status_label(value))


def job_status(job: Job) -> str:
    if getattr(job, "is_abandoned", False):
        return badge("lost", _("Worker gone"))
    if job.status in WAITING and job.attempts > job.attempts_before_replay:
        return badge("retried", _("Waiting to retry"))
    if job.status == Status.PROCESSING and job.cancel_requested:
        return badge(job.status, _("Cancelling"))
    if job.status == Status.PROCESSING and job.started_at is None:
        return badge(Status.PENDING, _("Claimed"))
    if job.status == Status.FAILED and job.resolved_at:
        return badge("resolved", _("Failed, resolved"))
    return status(job.status)


def progress(job: Job) -> str:
    """A bar while the job is running, and words also once it has stopped short."""
    words = progress_in_words(job.progress)
    if not (job.progress and words) or job.status == Status.COMPLETED:
        return ""
    if job.status != Status.PROCESSING:
        return format_html('<span class="cron-aside">{}</span>', _("It had come to %s.") % words)
    return bar(job.progress.get("done"), job.progress.get("total"), words)


def bar(done: float | None, total: float | None, words: str) -> str:
    size = format_html(' value="{}" max="{}"', done, total) if total else ""
    markup = '<span class="cron-progress"><progress aria-label="{}"{}></progress> {}</span>'
    return format_html(markup, _("Progress"), size, words)


def error(text: str, length: int) -> str:
    """For a narrow cell, where the exception's module would crowd out its message."""
    return Truncator(_MODULE_PATH.sub("", text[:1000])[: length + 1]).chars(length)


def masked_json(value: Any) -> str:
    try:
        return clip(json.dumps(mask(value), indent=2, ensure_ascii=False), MAX_JSON_SHOWN)
    except RecursionError:
        return _("This is nested too deeply to show.")


def reveal(html: str) -> str:
    """Show the invisible characters in a page's text as escapes. What forms submit is left."""
    if not INVISIBLE.search(html):
        return html
    parts = _NOT_TEXT.split(html)
    parts[::2] = [escape(INVISIBLE, text) for text in parts[::2]]
    return "".join(parts)
