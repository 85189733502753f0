"""A job, with its attempts, as Django's TaskResult."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import fields
from datetime import datetime
from typing import TYPE_CHECKING, Any, TypeVar, cast

from django.conf import settings
from django.tasks import Task, TaskResult, TaskResultStatus
from django.tasks.base import TaskError
from django.utils import timezone
from django.utils.json import normalize_json

from ..exceptions import InvalidInputError
from ..handlers.payloads import POSITIONAL, Payload
from ..states import Status
from .errors import StoredError

if TYPE_CHECKING:
    from ..models import Job, JobAttempt

    AnyTask = Task[..., Any]
    AnyResult = TaskResult[..., Any]

T = TypeVar("T")

_STATUSES: dict[str, TaskResultStatus] = {
    Status.SCHEDULED: TaskResultStatus.READY,
    Status.PENDING: TaskResultStatus.READY,
    Status.PROCESSING: TaskResultStatus.RUNNING,
    Status.COMPLETED: TaskResultStatus.SUCCESSFUL,
    Status.FAILED: TaskResultStatus.FAILED,
    Status.CANCELLED: TaskResultStatus.FAILED,
    Status.SKIPPED: TaskResultStatus.FAILED,
}


def as_payload(args: Iterable[Any], kwargs: Mapping[str, Any]) -> Payload:
    if POSITIONAL in kwargs:
        raise InvalidInputError("payload", f"{POSITIONAL!r} cannot be a keyword argument's name.")
    return cast(Payload, normalize_json({POSITIONAL: args, **kwargs} if args else kwargs))


def as_arguments(payload: object) -> tuple[list[Any], dict[str, Any]]:
    kwargs = dict(payload) if isinstance(payload, dict) else {}
    args = kwargs.pop(POSITIONAL) if isinstance(kwargs.get(POSITIONAL), list) else []
    return args, kwargs


def for_job(job: Job, task: AnyTask, alias: str) -> AnyResult:
    attempts = _counted_attempts(job)
    starts = [attempt.started_at for attempt in attempts]
    workers = [attempt.worker for attempt in attempts]
    if job.status == Status.PROCESSING:
        starts.append(job.started_at)
        workers.append(job.worker)
    starts = [start for start in starts if start] or [None]
    due_at = attempts[0].due_at if attempts else job.run_at
    args, kwargs = as_arguments(job.payload)
    result = TaskResult(
        task=_copy(
            task,
            backend=alias,
            priority=job.priority,
            queue_name=job.queue,
            run_after=local(due_at) if due_at > job.created_at else None,
        ),
        id=str(job.pk),
        status=_STATUSES[Status.COMPLETED if job.has_succeeded else job.status],
        enqueued_at=local(job.created_at),
        started_at=local(starts[0]),
        last_attempted_at=local(starts[-1]),
        finished_at=local(job.finished_at),
        args=args,
        kwargs=kwargs,
        backend=alias,
        errors=_errors(job, attempts),
        worker_ids=workers,
    )
    return amend(result, _return_value=job.result)


def amend(frozen: T, **changes: Any) -> T:
    """Change a frozen dataclass in place, as Django's own backends do."""
    for name, value in changes.items():
        object.__setattr__(frozen, name, value)
    return frozen


def local(instant: datetime | None) -> datetime | None:
    """An instant as `timezone.now()` would give it."""
    if instant is None or settings.USE_TZ:
        return instant
    return timezone.make_naive(instant, timezone.get_default_timezone())


def _counted_attempts(job: Job) -> list[JobAttempt]:
    """The attempts that had ended when `job` was read, without those that were refunded."""
    ended = job.attempts - (job.status == Status.PROCESSING)
    history = job.history.filter(number__lte=ended).defer("output") if ended else ()
    return list({attempt.number: attempt for attempt in history}.values())


def _errors(job: Job, attempts: list[JobAttempt]) -> list[TaskError]:
    causes = [(attempt.error_type, attempt.error) for attempt in attempts if attempt.error_type]
    # A job can also end between attempts, or without one.
    if job.status in (Status.CANCELLED, Status.SKIPPED) and not job.has_succeeded:
        if not causes or causes[-1][0] != "Cancelled":
            why = job.last_error if job.status == Status.SKIPPED else ""
            message = f"Cancelled: the job was {job.status} before it could finish. {why}"
            causes.append(("Cancelled", message.strip(". ")))
    elif job.status == Status.FAILED and job.error_type == "UnknownJob":
        causes.append((job.error_type, job.last_error))
    return [StoredError.of(*cause) for cause in causes]


def _copy(task: AnyTask, **changes: Any) -> AnyTask:
    """Like `Task.using`, but unvalidated, because a schedule may choose any queue and priority."""
    current = {field.name: getattr(task, field.name) for field in fields(task)}
    return amend(object.__new__(type(task)), **(current | changes))
