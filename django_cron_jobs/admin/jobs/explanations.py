"""Explanations of why a job waits, and of how a replay would differ from a new run."""

from collections.abc import Sequence

from django.utils.html import format_html
from django.utils.translation import gettext as _

from ...engine.schedules.runs import run_row, unsaved_run
from ...handlers import options
from ...handlers.registry import options_of
from ...models import Job, JobSchedule, QueuePause, Worker
from ...monitoring import wait_reasons
from ...monitoring.wait_reasons import Reason, Wait
from .. import display
from ..access import Access, Section

_REPLAYS_COMPARED = 5  # Kept small, because each comparison loads two payloads.


def wait_reason(job: Job) -> str:
    """What keeps a job from starting when it is due, as HTML. It is empty if nothing does."""
    return obstacle(job, wait_reasons.wait_of(job))


def obstacle(job: Job, wait: Wait | None, jobs: Section | None = None) -> str:
    """Another job is named only if `jobs` says that the user may see it."""
    if wait and wait.held:
        return _why_held(wait.held)
    wordings = {
        Reason.PREDECESSOR: _("It follows {job}, which has the same key."),
        Reason.NO_WORKER: _("No worker is running. Start one with {command}."),
        Reason.NO_QUEUE: _("No worker serves the queue {queue}."),
        Reason.NO_HANDLER: _(
            "No worker on its queue has a job named {name}. Restart them if it is new."
        ),
    }
    if not (wait and wait.reason in wordings):
        return ""
    words = {"command": "python manage.py runjobs", "queue": job.queue, "name": job.name}
    other = jobs.link(wait.predecessor) if jobs and jobs.can_view and wait.predecessor else None
    as_code = {key: display.code(word) for key, word in words.items()}
    return format_html(wordings[wait.reason], job=other or _("another job"), **as_code)


def obstacle_to_runs(schedule: JobSchedule) -> str:
    """What would keep a run of this schedule from starting now, other than a passing limit."""
    wait = wait_reasons.wait_of(job := unsaved_run(schedule))
    if wait and wait.held and wait.held.pause:
        return pause_in_words(wait.held.pause)
    return "" if wait and wait.held else obstacle(job, wait)


def _why_held(held: wait_reasons.Held) -> str:
    if held.pause:
        return display.join([_("It is held."), pause_in_words(held.pause)])
    assert held.limit
    wording = _("It is held by the limit {name}: {rule}.")
    sentences: list[str] = [
        format_html(wording, name=display.code(held.limit.name), rule=held.limit)
    ]
    if held.key is not None:
        sentences.append(format_html(_("Its key is {key}."), key=display.code(held.named_key)))
    elif held.limit.per:
        sentences.append(_("It has no such key, so it counts with all others that have none."))
    if held.until:
        wording = _("The next start is allowed {when}.")
        sentences.append(format_html(wording, when=display.relative(held.until)))
    return display.join(sentences)


def pause_in_words(pause: QueuePause) -> str:
    wording = _("The queue {queue} is paused") if pause.queue else _("Every queue is paused")
    subject = format_html(wording, queue=display.code(pause.queue))
    if pause.until is None:
        return format_html("{}.", subject)
    wording = _("{subject} until {time} ({relative}).")
    times = {"time": display.time(pause.until), "relative": display.relative(pause.until)}
    return format_html(wording, subject=subject, **times)


def while_it_waits(job: Job, reason: str, jobs: Section) -> str:
    """Mark a warning so that actions.js removes it once a worker can take the job."""
    url = jobs.url("is_waiting", job.pk) if jobs.can_view else ""
    return format_html('<span data-while="{}">{}</span>', url, reason) if url else reason


def mark_states(jobs: Sequence[Job]) -> None:
    """Give each job what its badge needs: why it waits, and whether its worker has gone."""
    reasons = wait_reasons.own_reasons(jobs)
    for job in jobs:
        vars(job)["own_reason"] = reasons.get(job.pk)
    if running := [job for job in jobs if job.status == Job.Status.PROCESSING]:
        alive = set(Worker.objects.alive().values_list("name", flat=True))
        for job in running:
            vars(job)["is_abandoned"] = job.worker not in alive


def outdated(job: Job, schedule: JobSchedule) -> list[str]:
    """The labels of the fields in which `job` differs from a new run of its schedule."""
    old, new = options_of(job.name, job), options_of(schedule.job_name, schedule)
    pairs = {
        "job_name": (job.name, schedule.job_name),
        "payload": (
            job.payload,
            run_row(schedule, None, job.created_at, job.scheduled_for)["payload"],
        ),
        "queue": (job.queue, schedule.queue or job.queue),
        **{name: (getattr(old, name), getattr(new, name)) for name in options.OVERRIDABLE},
    }
    changed = [name for name, (then, now) in pairs.items() if then != now]
    return [str(getattr(JobSchedule, name).field.verbose_name) for name in changed]


def outdated_replays(replayed: Sequence[Job], access: Access) -> list[str]:
    """Warn of schedules that have changed since they made the first few of these jobs."""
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
