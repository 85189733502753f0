"""The newest runs of many schedules in one query, and the strip that shows them."""

from collections.abc import Sequence
from datetime import datetime

from django.utils.html import format_html, format_html_join

from ...models import Job, JobSchedule
from .. import display
from ..access import Section

STRIP_LENGTH = 10

# A range, and not =, keeps schedule_id in the sort order. Otherwise planners may walk the
# whole table backwards by id, hoping to meet this schedule's runs early. With BETWEEN,
# MariaDB sorts all of its runs.
_NEWEST_RUNS = """
    SELECT * FROM (
        SELECT {columns} FROM django_cron_jobs_job
        WHERE schedule_id >= {pk:d} AND schedule_id <= {pk:d}
        ORDER BY schedule_id DESC, id DESC LIMIT {limit:d}
    ) AS runs_{pk:d}
"""
_COLUMNS = (
    "id, name, schedule_id, status, scheduled_for, created_at, started_at, finished_at, "
    "resolved_at, cancel_requested, attempts, attempts_before_replay, last_error"
)


def recent_runs(schedules: Sequence[JobSchedule], limit: int) -> dict[int | None, list[Job]]:
    """The newest runs of each schedule, by its id, oldest first."""
    runs: dict[int | None, list[Job]] = {schedule.pk: [] for schedule in schedules}
    if runs:
        parts = (_NEWEST_RUNS.format(columns=_COLUMNS, pk=pk, limit=limit) for pk in runs)
        for job in Job.objects.raw(" UNION ALL ".join(parts) + " ORDER BY id"):
            runs[job.schedule_id].append(job)
    return runs


def first_due(run: Job) -> datetime:
    """Not `run_at`, which each retry and replay moves: last night's run stays last night's."""
    due: datetime = run.scheduled_for or run.created_at
    return due


def describe(job: Job) -> str:
    took = "" if job.duration is None else f", {display.duration(job.duration)}"
    due = display.time_text(first_due(job))
    return f"#{job.pk} {display.status_label(job.status)}{took}, {due}"


def strip(runs: Sequence[Job], jobs: Section) -> str:
    cell = (
        '<a id="run-{0}" href="{3}" data-state="{1}" title="{2}" aria-label="{2}"></a>'
        if jobs.can_view
        else '<span role="img" data-state="{1}" title="{2}" aria-label="{2}"></span>'
    )
    cells = ((job.pk, job.status, describe(job), jobs.page_url(job.pk)) for job in runs)
    return format_html('<span class="cron-strip">{}</span>', format_html_join("", cell, cells))
