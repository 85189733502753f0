"""What a job's row cannot say: where it stands, why it waits, and what a replay would miss."""

from collections.abc import Iterable, Sequence

from django.utils.html import format_html, format_html_join
from django.utils.translation import gettext as _
from django.utils.translation import ngettext

from ...cron import instants
from ...handlers import options, registry
from ...handlers.options import Resolved
from ...models import Job, JobSchedule, Worker
from ...monitoring import wait_reasons
from ...states import WAITING, Status
from .. import display
from ..access import Access, Section
from .pausing import in_words

_REPLAYS_COMPARED = 5  # Each comparison loads two payloads.


def no_taker(job: Job) -> str:
    """Why no live worker will run this job now, if none will."""
    if held := wait_reasons.why_held(job):
        return why_held(held)
    wording = {
        wait_reasons.Missing.WORKER: _("No worker is running. Start one with {command}."),
        wait_reasons.Missing.QUEUE: _("No worker serves the queue {queue}."),
        wait_reasons.Missing.HANDLER: _(
            "No worker on its queue has a job named {name}. Restart them if it is new."
        ),
    }
    words = {"command": "python manage.py runjobs", "queue": job.queue, "name": job.name}
    lack = wait_reasons.what_is_missing(job)
    return format_html(wording[lack], **{k: _code(v) for k, v in words.items()}) if lack else ""


def why_held(held: wait_reasons.Held) -> str:
    if held.pause:
        return format_html("{} {}", _("It is held."), in_words(held.pause))
    assert held.limit
    wording = _("It is held by the limit {name}: {rule}.")
    sentences: list[str] = [format_html(wording, name=_code(held.limit.name), rule=held.limit)]
    if held.key is not None:
        sentences.append(format_html(_("Its key is {key}."), key=_code(held.named_key)))
    elif held.limit.per:
        sentences.append(_("It has no such key, so it counts with all others that have none."))
    if held.until:
        wording = _("The next start is allowed {when}.")
        sentences.append(format_html(wording, when=display.relative(held.until)))
    return format_html_join(" ", "{}", zip(sentences))


def while_it_waits(job: Job, reason: str, jobs: Section) -> str:
    """A message that the page takes down once a worker has turned up."""
    url = jobs.url("is_waiting", job.pk) if jobs.can_view else ""
    return format_html('<span data-while="{}">{}</span>', url, reason) if url else reason


def mark_abandoned(jobs: Iterable[Job]) -> None:
    """Set `is_abandoned` on running jobs whose workers are gone, which their rows do not show."""
    if running := [job for job in jobs if job.status == Job.Status.PROCESSING]:
        alive = set(Worker.objects.alive().values_list("name", flat=True))
        for job in running:
            vars(job)["is_abandoned"] = job.worker not in alive


def standing(job: Job) -> str:
    """Which attempt of how many, and what happens next."""
    spent, most = job.attempts - job.attempts_before_replay, options_of(job.name, job).max_attempts
    words = {
        "spent": spent,
        "next": spent + 1,
        "most": max(most, spent),
        "when": display.relative(job.run_at),
    }
    if getattr(job, "is_abandoned", False):
        wording = _("Its worker has stopped sending heartbeats. Another worker will run it again.")
        if spent >= most:
            wording = _(
                "Its worker has stopped sending heartbeats. That was its last attempt, "
                "so another worker will make it a dead letter."
            )
    elif job.status == Job.Status.PROCESSING:
        wording = _("Attempt {spent} of {most}.")
    elif job.status in WAITING:
        wording = _("Attempt {next} of {most} starts when a worker can take it.")
        if job.status == Job.Status.SCHEDULED:
            wording = _("Attempt {next} of {most} is due {when}.")
    elif job.status == Job.Status.FAILED and spent:
        wording = _(
            "It failed on attempt {spent} of {most}, and runs again only if it is replayed."
        )
    elif job.status == Job.Status.COMPLETED and job.cancel_requested:
        wording = _("It completed before the cancel reached it.")
    elif job.status == Job.Status.COMPLETED:
        wording = _("It completed on attempt {spent} of {most}.")
    else:
        return ""
    if job.attempts_before_replay:
        before = ngettext(
            "It was replayed after %d attempt.",
            "It was replayed after %d attempts.",
            job.attempts_before_replay,
        )
        wording = f"{before % job.attempts_before_replay} {wording}"
    return format_html(wording, **words)


def outdated(job: Job, schedule: JobSchedule) -> list[str]:
    """The labels of what a new run of the schedule would have, and a replay of `job` would not."""
    old, new = options_of(job.name, job), options_of(schedule.job_name, schedule)
    pairs = {
        "job_name": (job.name, schedule.job_name),
        "payload": (job.payload, schedule.payload or {}),
        "queue": (job.queue, schedule.queue or job.queue),
        **{name: (getattr(old, name), getattr(new, name)) for name in options.OVERRIDABLE},
    }
    changed = [name for name, (then, now) in pairs.items() if then != now]
    return [str(getattr(JobSchedule, name).field.verbose_name) for name in changed]


def outdated_replays(replayed: Sequence[Job], access: Access) -> list[str]:
    """A warning for each schedule that has changed since it made one of the first of these."""
    ids = [job.pk for job in replayed[:_REPLAYS_COMPARED]]
    jobs = Job.objects.filter(pk__in=ids).select_related("schedule").defer("result")
    wording = _(
        "{job} keeps its old {fields}, although {schedule} has changed since. "
        "“Run now” uses the schedule as it is today."
    )
    warnings = {}
    for job in jobs:
        if job.schedule and (fields := outdated(job, job.schedule)):
            warnings[job.schedule_id] = format_html(
                wording,
                job=access.jobs.link(job),
                fields=", ".join(fields),
                schedule=access.schedules.link(job.schedule),
            )
    return list(warnings.values())


def options_of(job_name: str, row: Job | JobSchedule) -> Resolved:
    """The row's own options, and for the rest those of the handler and the settings."""
    return registry.resolve_options(job_name, options.set_on(row))


def _code(text: str) -> str:
    return format_html("<code>{}</code>", text)


def backfill_of(job: Job, schedule: JobSchedule, access: Access) -> dict[str, str] | None:
    """The form that offers to run the times for which a skipped row stands."""
    timetable, first = schedule.timetable, job.scheduled_for
    if not (job.status == Status.SKIPPED and first and timetable and access.schedules.can_change):
        return None
    return {
        "url": access.schedules.url("backfill", schedule.pk),
        "start": instants.spell(first, timetable.zone),
        "end": instants.spell(job.skipped_until or first, timetable.zone),
    }
