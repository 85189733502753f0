"""The subcommands trigger, enqueue and prune, and show when it is given a job."""

import json
from argparse import Namespace
from collections.abc import Callable
from time import monotonic, sleep

from django import db

from ..engine.jobs import by_hand
from ..engine.jobs import prune as pruning
from ..exceptions import InvalidScheduleError
from ..handlers.registry import masked_payload
from ..models import Job, JobAttempt, JobSchedule
from ..monitoring import documents, lookups, masked, saved_work, wait_reasons
from ..states import ACTIVE, Status
from ..util.durations import rounded
from ..util.text import clip
from .console import Console, Exit

_POLL_INTERVAL = 0.2


def show(console: Console, job: Job, *, as_json: bool) -> None:
    if as_json:
        console.document(documents.job_in_full(job))
        return
    masked.job(job)
    saved, children = saved_work.of(job), saved_work.children_by_status([job.pk]).get(job.pk)
    if_any = {
        "Meta": job.meta and _as_json(job.meta),
        "Expires": wait_reasons.expires_at(job),
        "Parent": job.parent_id,
        "Children": children and saved_work.children_in_words(children),
        "In step": job.current_step,
        "Checkpoint": saved.state is not None and _as_json(saved.state),
    }
    console.table(
        [
            ("Job", job),
            ("Status", f"{job.status}, resolved" if job.resolved_at else job.status),
            *(("Waiting", why) for why in [wait_reasons.why_waiting(job)] if why),
            ("Schedule", job.schedule_name or None),
            ("Queue", job.queue),
            ("Due", None if job.awaits_children else job.run_at),
            ("Payload", _as_json(masked_payload(job.name, job.payload))),
            ("Result", _as_json(job.result)),
            ("Progress", saved_work.progress_in_words(job.progress) or None),
            ("Last error", job.last_error or None),
            *((label, value) for label, value in if_any.items() if value),
        ]
    )
    if saved.steps:
        console.line()
        rows = [
            (e.name, e.started_at, e.finished_at, clip(_as_json(e.result), 100))
            for e in saved.steps
        ]
        console.table([("STEP", "STARTED", "FINISHED", "RESULT"), *rows])
    for attempt in masked.attempts(JobAttempt.objects.filter(job=job)):
        took = f" after {rounded(attempt.duration)}" if attempt.duration else ""
        if attempt.peak_memory:
            took += f" (CPU {rounded(attempt.cpu_time)}, peak {attempt.peak_memory / 2**20:.0f} MB)"
        console.line()
        console.line(f"Attempt {attempt.number} on {attempt.worker}: {attempt.outcome}{took}")
        console.block(attempt.output, indent="    ")
        console.block(attempt.error, indent="    ")
    if job.status == Status.PROCESSING and job.live_output:
        console.line()
        console.line(f"Attempt {job.attempts} on {job.worker}: still running")
        console.block(job.live_output, indent="    ")


def _as_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def error(job: Job) -> str:
    return clip(masked.job(job).last_error, 100)


def trigger(console: Console, options: Namespace) -> None:
    try:
        _run(
            console, options, lambda name: JobSchedule.objects.trigger(lookups.schedule(name).name)
        )
    except InvalidScheduleError as error:
        raise Exit.REFUSED.because(f"The schedule must be corrected first. {error}") from None


def enqueue(console: Console, options: Namespace) -> None:
    _run(console, options, lambda name: by_hand.run(by_hand.find_handler(name), options.payload))


def _run(console: Console, options: Namespace, make_job: Callable[[str], Job]) -> None:
    if options.timeout is not None and not options.wait:
        raise Exit.BAD_INPUT.because("--timeout limits --wait, so it needs that too.")
    job = make_job(options.name)
    if why := wait_reasons.why_waiting(job):
        console.note(f"Job {job.pk} has to wait: {why}.")
    if not options.wait:
        console.document(documents.job(job))
        console.line(f"Enqueued job {job.pk}.")
        return

    try:
        console.note(f"Waiting for job {job.pk}.")
        job = _follow(console, job.pk, options.timeout)
    except KeyboardInterrupt:
        raise Exit.INTERRUPTED.because(f"Stopped waiting. Job {job.pk} goes on.") from None
    document = documents.job_in_full(job)
    console.document(document)
    if job.status in ACTIVE:
        raise Exit.STILL_WAITING.because(f"Job {job.pk} is still {job.status}, and goes on.")
    if not job.has_succeeded:
        raise Exit.FAILED.because(f"Job {job.pk} ended as {job.status}. {job.last_error}")
    if job.status == Status.SKIPPED:
        console.note(f"Job {job.pk} was skipped: {job.last_error}")
        return
    result = "" if job.result is None else f" Result: {json.dumps(document['result'])}"
    console.note(f"Job {job.pk} completed in {rounded(job.duration)}.{result}")


def _follow(console: Console, job_id: int, timeout: float | None) -> Job:
    """Print each attempt as it ends, until the job has ended or the time is up."""
    began, last_printed, shown = monotonic(), 0, None
    while True:
        # Read before its attempts, so that the last one is not missed.
        job = masked.job(lookups.job(job_id))
        for attempt in masked.attempts(JobAttempt.objects.filter(job=job, id__gt=last_printed)):
            console.block(attempt.output)
            if attempt.error:
                console.note(f"Attempt {attempt.number}: {attempt.outcome}")
                for line in attempt.error.splitlines():
                    console.note(f"    {line}")
            last_printed = attempt.pk
        if job.status not in ACTIVE or (timeout is not None and monotonic() > began + timeout):
            return job
        if job.progress and job.progress != shown:
            shown = job.progress
            console.note(f"Progress: {saved_work.progress_in_words(shown)}")
        db.reset_queries()
        sleep(_POLL_INTERVAL)


def prune(console: Console, options: Namespace) -> None:
    deleted = 0
    for count in pruning.prune(options.days):
        deleted += count
        console.progress(f"Deleted {deleted:,} so far.")
    console.document({"deleted": deleted})
    console.line(f"Deleted {deleted:,} finished job(s).")
