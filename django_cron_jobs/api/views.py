"""The API's views. urls.py gives each its path and its permission."""

import re
from datetime import datetime
from functools import partial
from importlib.util import find_spec
from urllib.parse import urlencode

from django import db
from django.apps import apps
from django.db.models import Model, Q, QuerySet
from django.http import HttpRequest, HttpResponse, JsonResponse

from ..cron import instants
from ..engine import pauses
from ..engine.conflict import JobConflict
from ..engine.jobs import by_hand
from ..engine.jobs.replay import replay
from ..exceptions import InvalidInputError, InvalidScheduleError, did_you_mean
from ..models import DeadLetter, Job, JobSchedule
from ..models.job import IS_EXPIRED
from ..monitoring import agenda, documents, health, lookups, stats
from ..monitoring.checks import Health
from ..states import Status
from ..util import logs, values
from . import access, paging
from .errors import Refusal
from .routing import Call, endpoint, method_of, whole_number

logger = logs.get_logger("api")

JOB_FILTERS = ("status", "name", "queue", "schedule")
_LOST_PLUS = re.compile(r"(:[0-9.]+) ([0-9]{2}:?[0-9]{2})$")
_MOST_AT_ONCE = 1_000_000


@endpoint
def check_health(request: HttpRequest) -> JsonResponse:
    method_of(request, "GET")
    try:
        access.authorize(request, "view_jobschedule")
    except Refusal:
        document: documents.Document = {"status": health.status()}
    except db.Error:
        document = {"status": Health.DOWN}
    else:
        document = documents.health_report(health.check())
    return JsonResponse(document, status=503 if document["status"] == Health.DOWN else 200)


@endpoint
def unknown_route(request: HttpRequest) -> JsonResponse:
    hint = "" if request.path.endswith("/") else " Routes end with a slash."
    raise Refusal(404, f"There is no such route.{hint}")


def show_metrics(call: Call) -> HttpResponse:
    if not find_spec("prometheus_client"):
        raise Refusal(501, 'Metrics need an extra: pip install "django-cron-jobs[metrics]"')
    from ..monitoring import metrics

    return HttpResponse(metrics.render(), content_type=metrics.CONTENT_TYPE)


def list_schedules(call: Call) -> JsonResponse:
    return JsonResponse(paging.by_id(call, stats.schedules(), partial(map, documents.schedule)))


def list_upcoming(call: Call) -> JsonResponse:
    given = call.parameters
    # In a query string, the + of an offset arrives as a space unless it was escaped.
    typed = (_LOST_PLUS.sub(r"\1+\2", given.get(name, "")) for name in ("from", "to"))
    start, end = agenda.read_span(next(typed), next(typed), None)
    # The cursor is how many firings at the very start were on earlier pages.
    skip = whole_number("cursor", given.get("cursor", "0"), minimum=0, maximum=_MOST_AT_ONCE)
    firings, following, unreadable = agenda.upcoming(start, end, paging.limit(call), skip)
    url = None
    if following:
        seen = sum(each.at == following.at for each in firings) + skip * (following.at == start)
        span = {"from": following.at.isoformat(), "to": end.isoformat(), "cursor": seen}
        url = f"{call.request.path}?{urlencode(given | span)}"
    return JsonResponse(
        {"results": documents.upcoming(firings), "next": url, "left_out": unreadable}
    )


def show_schedule(call: Call, name: str) -> JsonResponse:
    return JsonResponse(documents.schedule_in_full(lookups.schedule(name)))


def change_schedule(call: Call, name: str) -> JsonResponse:
    schedule, enabled = lookups.schedule(name), call.body.get("enabled")
    if not isinstance(enabled, bool):
        raise InvalidInputError("enabled", "it must be true or false.")
    until = _instant(call, "until")
    try:
        changed = JobSchedule.objects.set_enabled(schedule.name, enabled, until=until)
    except InvalidScheduleError as error:
        raise Refusal(409, f"The schedule must be corrected first. {error}") from None
    if schedule.is_broken or (changed.enabled, until) != (schedule.enabled, schedule.paused_until):
        _add_to_history(call, changed, "Enabled" if enabled else "Disabled")
    return JsonResponse(documents.schedule_in_full(changed))


def trigger_schedule(call: Call, name: str) -> JsonResponse:
    schedule = lookups.schedule(name)
    try:
        job = JobSchedule.objects.trigger(schedule.name)
    except InvalidScheduleError as error:
        raise Refusal(409, f"The schedule must be corrected first. {error}") from None
    _add_to_history(call, schedule, f"Triggered job {job.pk}")
    return JsonResponse(documents.job(job), status=202)


def start_backfill(call: Call, name: str) -> JsonResponse:
    schedule, (start, end) = lookups.schedule(name), map(call.body.get, ("start", "end"))
    again = call.body.get("again", False)
    if count := JobSchedule.objects.backfill(schedule.name, start, end, again=again):
        _add_to_history(call, schedule, f"Began a backfill of {count} time(s)")
    return JsonResponse({"count": count}, status=202)


def stop_catching_up(call: Call, name: str) -> JsonResponse:
    schedule = lookups.schedule(name)
    if count := JobSchedule.objects.stop_catching_up(schedule.name):
        _add_to_history(call, schedule, f"Stopped, with {count} time(s) not run")
    return JsonResponse({"count": count})


def list_jobs(call: Call) -> JsonResponse:
    """Order by whichever index serves the filters, so that the database never has to sort."""
    given, jobs = call.parameters, _visible_jobs(call).defer(*Job.LARGE_COLUMNS)
    if "status" in given:
        jobs = jobs.filter(status=_status(given["status"]))
    if "queue" in given:
        jobs = jobs.filter(queue=values.name("queue", given["queue"]))
    if "name" in given:
        name = values.name("name", given["name"])
        # With a plain equality, PostgreSQL may walk the primary key instead of the name's index.
        jobs = jobs.filter(name__range=(name, name))
    if "schedule" in given:
        name = values.name("schedule", given["schedule"])
        schedule = JobSchedule.objects.filter(name=name).only("id").first()
        # A deleted schedule's jobs keep only its name.
        jobs = jobs.filter(schedule=schedule) if schedule else jobs.filter(schedule_name=name)
    elif "name" in given:
        return JsonResponse(paging.by_id(call, jobs, documents.jobs, "-name"))
    elif "status" in given:
        return JsonResponse(paging.by_due_time(call, jobs, documents.jobs))
    return JsonResponse(paging.by_id(call, jobs, documents.jobs))


def show_job(call: Call, job_id: int) -> JsonResponse:
    return JsonResponse(documents.job_in_full(lookups.job(job_id, _visible_jobs(call))))


def _visible_jobs(call: Call) -> QuerySet[Job]:
    may_see_all = access.is_permitted(call.user, "view_job")
    return Job.objects.all() if may_see_all else by_hand.begun_by(call.user)


def enqueue_job(call: Call) -> JsonResponse:
    name = values.name("name", call.body.get("name"))
    # The same answer whether or not there is such a job, so that no other name is given away.
    if not (name in by_hand.permitted(call.user) or call.user.has_perm(by_hand.RUNS_ANY_JOB)):
        raise Refusal(403, f"You may not run a job named {name!r}.")
    try:
        job = by_hand.run(by_hand.find_handler(name), call.body.get("payload"), user=call.user)
    except JobConflict as conflict:
        if _visible_jobs(call).filter(pk=conflict.job.pk).exists():
            raise
        raise Refusal(409, "Another job with the same unique key is active.") from None
    _add_to_history(call, job, "Run by hand")
    return JsonResponse(documents.job(job), status=202)


def cancel_job(call: Call, job_id: int) -> JsonResponse:
    job = lookups.job(job_id)
    if not job.cancel():
        raise Refusal(409, f"Job {job_id} has ended: it is {job.status}.", job=documents.job(job))
    _add_to_history(call, job, "Cancelled")
    return JsonResponse(documents.job(job))


def reschedule_job(call: Call, job_id: int) -> JsonResponse:
    job = lookups.job(job_id)
    if not job.reschedule(_instant(call, "run_at"), delay=call.body.get("delay")):
        refusal = f"Job {job_id} is not waiting: it is {job.status}."
        if job.awaits_children:
            refusal = f"Job {job_id} is waiting for its children, and not for a time."
        raise Refusal(409, refusal, job=documents.job(job))
    _add_to_history(call, job, "Rescheduled")
    return JsonResponse(documents.job(job))


def list_queues(call: Call) -> JsonResponse:
    return JsonResponse(documents.queues())


def pause_queues(call: Call) -> JsonResponse:
    names, everything = _chosen_queues(call)
    for pause in pauses.pause(names, everything=everything, until=_instant(call, "until")):
        _add_to_history(call, pause, "Paused")
    return JsonResponse(documents.pauses())


def resume_queues(call: Call) -> JsonResponse:
    names, everything = _chosen_queues(call)
    for pause in pauses.resume(names, everything=everything):
        _add_to_history(call, pause, "Resumed")
    return JsonResponse(documents.pauses())


def _chosen_queues(call: Call) -> tuple[list[str], bool]:
    names = call.body.get("queues", [])
    if not isinstance(names, list):
        raise InvalidInputError("queues", 'it must be a list, such as ["mail"].')
    return names, call.body.get("all", False)


def _instant(call: Call, field: str) -> datetime | None:
    return None if call.body.get(field) is None else instants.parse(field, call.body[field], None)


def list_dead_letters(call: Call) -> JsonResponse:
    unresolved = Job.objects.unresolved().defer(*Job.LARGE_COLUMNS)
    page = paging.by_id(call, unresolved, documents.jobs, "-resolved_at")
    return JsonResponse(page | {"stats": documents.dead_letter_stats(stats.dead_letters())})


def replay_dead_letter(call: Call, job_id: int) -> JsonResponse:
    # Whoever may only change dead letters must not reach the other jobs.
    may_change_jobs = access.is_permitted(call.user, "change_job")
    jobs = (
        Job.objects.filter(Q(status=Status.FAILED) | IS_EXPIRED)
        if may_change_jobs
        else DeadLetter.objects
    )
    options = {"chosen_one_by_one": True, "restart": call.body.get("restart", False)}
    replayed = replay(jobs.filter(pk=job_id), **options).count_or_raise()
    return _dead_letter_answer(call, job_id, "Replayed" if replayed else None)


def resolve_dead_letter(call: Call, job_id: int) -> JsonResponse:
    resolved = DeadLetter.objects.filter(pk=job_id).resolve()
    return _dead_letter_answer(call, job_id, "Resolved" if resolved else None)


def _dead_letter_answer(call: Call, job_id: int, action: str | None) -> JsonResponse:
    job = lookups.job(job_id)
    if action is None:
        may_see = job.status == Status.FAILED or access.is_permitted(call.user, "view_job")
        shown = documents.job(job) if may_see else {"id": job.pk, "status": job.status}
        raise Refusal(409, lookups.why_not_in_the_dlq(job), job=shown)
    _add_to_history(call, job, action)
    return JsonResponse(documents.job(job))


def _status(typed: str) -> str:
    if typed.lower() not in Status.values:
        choices = did_you_mean(typed, Status.values) or f" Use one of: {', '.join(Status.values)}."
        raise InvalidInputError("status", f"there is no such status.{choices}")
    return typed.lower()


def _add_to_history(call: Call, subject: Model, action: str) -> None:
    if not apps.is_installed("django.contrib.admin"):
        return
    from django.contrib.admin.models import CHANGE, LogEntry

    try:
        LogEntry.objects.log_actions(call.user.pk, [subject], CHANGE, f"{action} through the API.")
    except db.Error as error:  # The action succeeded, and an error would invite a retry.
        logger.warning("The admin's history lacks an entry about %s: %s", subject, error)
