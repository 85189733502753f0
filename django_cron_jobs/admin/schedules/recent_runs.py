"""The strip that shows a schedule's newest runs."""

from collections.abc import Sequence

from django.utils.html import format_html, format_html_join

from ...models import Job
from .. import display
from ..access import Section

STRIP_LENGTH = 10


def describe(job: Job) -> str:
    took = "" if job.duration is None else f", {display.duration(job.duration)}"
    due = display.time_text(job.first_due)
    return f"#{job.pk} {display.status_label(job.status)}{took}, {due}"


def strip(runs: Sequence[Job], jobs: Section) -> str:
    cell = (
        '<a id="run-{0}" href="{3}" data-state="{1}" title="{2}" aria-label="{2}"></a>'
        if jobs.can_view
        else '<span role="img" data-state="{1}" title="{2}" aria-label="{2}"></span>'
    )
    cells = ((job.pk, job.status, describe(job), jobs.page_url(job.pk)) for job in runs)
    return format_html('<span class="cron-strip">{}</span>', format_html_join("", cell, cells))
