"""A job's story in order: its attempts, and what operators did in between."""

from datetime import UTC, datetime
from typing import Any

from django.contrib.admin.models import LogEntry
from django.contrib.contenttypes.models import ContentType

from ...models import Job, JobAttempt
from ...states import Status
from ...util import clock
from .. import display

MAX_EVENTS = 50


def timeline(job: Job) -> dict[str, Any]:
    attempts = list(JobAttempt.objects.filter(job_id=job.pk).order_by("-id")[: MAX_EVENTS + 1])
    events = [_attempt(each, each is attempts[0]) for each in reversed(attempts[:MAX_EVENTS])]
    events += [
        {"at": entry.action_time.astimezone(UTC), "entry": entry} for entry in _operators(job)
    ]
    running = job.status == Status.PROCESSING and job.started_at is not None
    return {
        "events": sorted(events, key=lambda event: event["at"]),
        "is_cut": len(attempts) > MAX_EVENTS,
        # An attempt has no row until it ends.
        "running_for": _between(job.started_at, clock.now()) if running else None,
    }


def _attempt(attempt: JobAttempt, is_latest: bool) -> dict[str, Any]:
    return {
        "at": attempt.finished_at,
        "attempt": attempt,
        "is_latest": is_latest,
        "badge": display.badge(attempt.outcome, attempt.get_outcome_display()),
        "waited": _between(attempt.due_at, attempt.started_at),
    }


def _operators(job: Job) -> list[LogEntry]:
    entries = LogEntry.objects.filter(
        content_type=ContentType.objects.get_for_model(Job), object_id=str(job.pk)
    )
    return list(entries.select_related("user")[:MAX_EVENTS])


def _between(start: datetime | None, end: datetime | None) -> str:
    return display.duration((end - start).total_seconds() if start and end else None)
