"""Running a job by hand, from the admin, the API or the command line, and who may do so."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any

from django.conf import settings
from django.core.exceptions import ObjectDoesNotExist
from django.db import IntegrityError
from django.utils import timezone

from ...db.transactions import outside_the_snapshot, write_transaction
from ...exceptions import InvalidInputError, did_you_mean
from ...handlers import discovery, parameters, payloads, registry
from ...handlers.registry import Handler
from ...models import Job
from ...models.job import JobQuerySet, jobs_db
from ...util import values
from ..conflict import JobConflict
from . import enqueue

RUNS_ANY_JOB = "django_cron_jobs.add_jobschedule"


def permitted(user: Any) -> dict[str, Handler]:
    """The handlers that this member of staff may run, by name."""
    may_run_any = user.has_perm(RUNS_ANY_JOB)
    return {
        name: handler
        for name, handler in sorted(registry.handlers.items())
        if may_run_any or ((needed := handler.options.get("permission")) and user.has_perm(needed))
    }


def begun_by(user: Any) -> JobQuerySet:
    """The runs that a user may see without `view_job`: their own, of jobs that they may run."""
    return Job.objects.filter(begun_by=str(user.pk), name__in=list(permitted(user)))


def find_handler(name: object) -> Handler:
    if handler := discovery.find_handler(typed := values.name("name", name)):
        return handler
    hint = did_you_mean(typed, registry.handlers)
    raise ObjectDoesNotExist(f"There is no job named {typed!r}.{hint}")


def run(
    handler: Handler,
    payload: object,
    *,
    user: Any = None,
    run_at: datetime | None = None,
    submission: str | None = None,
    tags: Mapping[str, Any] = {},
) -> Job:
    """Enqueue a payload that was entered as text. Raises InvalidInputError or JobConflict.

    The same user's same `submission` returns the earlier job, with `created` false, even if that
    has ended. `tags` has the types of values that no annotation describes.
    """
    columns = {
        "begun_by": user and str(user.pk),
        "submission": submission,
        "payload_types": {**tags, parameters.ZONE: settings.TIME_ZONE},
    }
    typed, db = _checked(handler, payload), jobs_db()
    same = Job.objects.filter(begun_by=columns["begun_by"], submission=submission)
    try:
        with write_transaction(db):
            job = enqueue.enqueue(db, handler.name, typed, columns, run_at=run_at)
            if not job.created:  # A middleware has given it a key that is taken.
                raise JobConflict(job)
            return job
    except (IntegrityError, JobConflict):
        earlier: Job | None = (
            (same.first() or outside_the_snapshot(same.first)) if submission else None
        )
        if not earlier:
            raise
        earlier.created = False
        return earlier


def _checked(handler: Handler, payload: Any) -> payloads.Payload:
    payloads.check(payload)
    if misfit := handler.misfit(payload := payload or {}):
        raise InvalidInputError("payload", misfit)
    parameters.check_json(handler.inputs, payload)
    return parameters.read(handler.inputs, payload, timezone.get_default_timezone())
