"""The contents of a job's page: its buttons, its details, and a timeline of its attempts."""

from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from django.contrib.admin.models import LogEntry
from django.contrib.auth import get_user_model
from django.contrib.contenttypes.models import ContentType
from django.core.exceptions import ObjectDoesNotExist, ValidationError
from django.utils.html import format_html
from django.utils.translation import gettext as _

from ...cron import instants
from ...handlers.registry import masked_payload, options_of
from ...models import Job, JobAttempt, JobSchedule
from ...monitoring import masked, saved_work, wait_reasons
from ...monitoring.wait_reasons import Reason, Wait
from ...states import ACTIVE, FINISHED, Outcome, Status, StepKind
from ...util import clock
from .. import confirmation, display
from ..access import Access, Section
from ..snapshot import Snapshot
from .causes import CAUSE
from .explanations import mark_states, obstacle, outdated

MAX_EVENTS = 50


def context(job: Job, access: Access, section: Section, can_change: bool) -> dict[str, Any]:
    """`section` is Jobs or Dead letters, whichever the page was opened under."""
    mark_states(masked.jobs([job]))
    wait = wait_reasons.wait_of(job)
    letters, unresolved = access.dead_letters, job.status == Status.FAILED and not job.resolved_at
    is_replayable = job.status in (Status.FAILED, Status.CANCELLED) or job.has_expired
    saved, is_timed = saved_work.of(job), job.status == Status.SCHEDULED and not job.awaits_children
    buttons = [
        (section, "replay", _("Resume") if saved else _("Replay"), can_change and is_replayable),
        (section, "restart", _("Start over"), can_change and is_replayable and bool(saved)),
        (section, "run_now", _("Run now"), can_change and is_timed),
        (section, "cancel", _("Cancel"), can_change and job.status in ACTIVE),
        (letters, "resolve", _("Resolve"), unresolved and letters.can_change),
        (letters, "reopen", _("Reopen"), bool(job.resolved_at) and letters.can_change),
    ]
    # Not `job.schedule`, which raises if raw SQL has deleted the schedule.
    schedule = JobSchedule.objects.filter(pk=job.schedule_id or 0).first()
    changed = outdated(job, schedule) if schedule and is_replayable else []
    offers_new_run = bool(changed) and access.schedules.can_change
    snapshot = Snapshot.of() if offers_new_run else Snapshot()
    snapshot.finished_by = job.finished_at.isoformat() if job.finished_at else None
    cause = {name: getattr(job, name) for name in CAUSE}
    return {
        "job": job,
        "payload": masked_payload(job.name, job.payload),
        "snapshot": confirmation.record(
            snapshot, [job, schedule] if schedule and offers_new_run else [job]
        ),
        "saved": saved,
        "is_in_an_unsaved_step": job.current_step not in (None, *(e.name for e in saved.steps)),
        "children": _children(job, access),
        "parent": (parent := Job.objects.filter(pk=job.parent_id or 0).only("name").first())
        and access.jobs.link(parent),
        "buttons": [(name, label, at.url(name, job.pk)) for at, name, label, on in buttons if on],
        "schedule": access.schedules.link(schedule) if schedule else job.schedule_name,
        "options": options_of(job.name, job),
        "attempt_summary": _attempt_summary(job, wait),
        "is_active": job.status in ACTIVE,
        "wait_reason": obstacle(job, wait, access.jobs),
        "expires_at": wait_reasons.expires_at(job),
        "begun_by": _begun_by(job),
        "again_url": access.run_url(job.name, like=job.pk),
        "outdated": changed,
        "backfill": schedule and _backfill_form(job, schedule, access),
        "run_now_url": offers_new_run and access.schedules.url("run_now", job.schedule_id),
        "same_cause_url": unresolved and letters.list_url(**cause),
        **_timeline(
            job, any(each.kind in (StepKind.SLEEP, StepKind.GATHER) for each in saved.steps)
        ),
    }


def _children(job: Job, access: Access) -> list[dict[str, Any]]:
    counts = saved_work.children_by_status([job.pk]).get(job.pk, {})
    order = (*FINISHED, *reversed(ACTIVE))  # So that the bar fills from its start.
    groups, before, total = [], 0, sum(counts.values())
    for status in filter(counts.get, order):
        label = display.badge(status, f"{counts[status]:,} {display.status_label(status).lower()}")
        groups.append(
            {
                "status": status,
                "link": display.link(access.jobs.list_url(parent=job.pk, status=status), label),
                "x": f"{before / total:.2%}",
                "width": f"{counts[status] / total:.2%}",
            }
        )
        before += counts[status]
    return groups


def _attempt_summary(job: Job, wait: Wait | None) -> str:
    """Say which attempt the job is on, out of how many, and what happens next."""
    # Numbered as in the timeline. A replay, or progress, allows `max_attempts` more.
    most = job.attempts_before_replay + options_of(job.name, job).max_attempts
    words = {
        "latest": job.attempts,
        "next": job.attempts + 1,
        "most": max(most, job.attempts + bool(wait)),
        "when": display.relative(job.run_at),
    }
    if wait:
        wording = {
            Reason.CHILDREN: _("It goes on when its children have ended."),
            Reason.SLEEP: _("It goes on {when}."),
            Reason.SNOOZE: _("It has run, and asked to run again {when}."),
            Reason.RETRY: _("Attempt {next} of {most} is due {when}."),
            Reason.TIME: _("Attempt {next} of {most} is due {when}."),
        }.get(wait.reason, _("Attempt {next} of {most} starts when a worker can take it."))
    elif getattr(job, "is_abandoned", False):
        sequel = _("Another worker will run it again.")
        if job.cancel_requested:
            sequel = _("Another worker will record it as cancelled.")
        elif job.attempts >= most:
            sequel = _("That was its last attempt, so another worker will make it a dead letter.")
        wording = _("Its worker has stopped sending heartbeats.") + f" {sequel}"
    elif job.status == Job.Status.PROCESSING:
        wording = _("Attempt {latest} of {most}.")
    elif job.status == Job.Status.FAILED and job.attempts > job.attempts_before_replay:
        wording = _(
            "It failed on attempt {latest} of {most}, and runs again only if it is replayed."
        )
    elif job.status == Job.Status.COMPLETED and job.cancel_requested:
        wording = _("It completed before the cancel reached it.")
    elif job.status == Job.Status.COMPLETED:
        wording = _("It completed on attempt {latest} of {most}.")
    elif job.has_succeeded:
        wording = _("It ran, and found nothing to do.")
    else:
        return ""
    return format_html(wording, **words)


def _begun_by(job: Job) -> str:
    if not job.begun_by:
        return ""
    with suppress(ValueError, ValidationError, ObjectDoesNotExist):
        return str(get_user_model()._default_manager.get(pk=job.begun_by))
    return _("A user who has been deleted")


def _backfill_form(job: Job, schedule: JobSchedule, access: Access) -> dict[str, str] | None:
    """For a skipped job, the values of a form that backfills the times it skipped."""
    timetable, first = schedule.timetable, job.scheduled_for
    is_unserved = job.status == Status.SKIPPED and not job.has_succeeded
    if not (is_unserved and first and timetable and access.schedules.can_change):
        return None
    return {
        "url": access.schedules.url("backfill", schedule.pk),
        "start": instants.spell(first, timetable.zone),
        "end": instants.spell(job.skipped_until or first, timetable.zone),
    }


def _timeline(job: Job, has_waiting_steps: bool) -> dict[str, Any]:
    attempts = masked.attempts(
        JobAttempt.objects.filter(job_id=job.pk).order_by("-id")[: MAX_EVENTS + 1]
    )
    events = [
        _attempt(each, each is attempts[0], has_waiting_steps)
        for each in reversed(attempts[:MAX_EVENTS])
    ]
    history = LogEntry.objects.select_related("user").filter(
        content_type=ContentType.objects.get_for_model(Job), object_id=str(job.pk)
    )
    events += [
        {"at": each.action_time.astimezone(UTC), "entry": each} for each in history[:MAX_EVENTS]
    ]
    running = job.status == Status.PROCESSING and job.started_at is not None
    return {
        "events": sorted(events, key=lambda event: event["at"]),
        "is_cut": len(attempts) > MAX_EVENTS,
        # The running attempt is read from the job, because its row is written only when it ends.
        "running_for": _between(job.started_at, clock.now()) if running else None,
    }


def _attempt(attempt: JobAttempt, is_latest: bool, has_waiting_steps: bool) -> dict[str, Any]:
    # `sleep` and `gather` end an attempt with the same outcome as `Snooze`.
    has_left_to_wait = has_waiting_steps and attempt.outcome == Outcome.SNOOZED
    label = _("Began to wait") if has_left_to_wait else attempt.get_outcome_display()
    return {
        "at": attempt.finished_at,
        "attempt": attempt,
        "is_latest": is_latest,
        "badge": display.badge(attempt.outcome, label),
        "waited": _between(attempt.due_at, attempt.started_at),
    }


def _between(start: datetime | None, end: datetime | None) -> str:
    return display.duration((end - start).total_seconds() if start and end else None)
