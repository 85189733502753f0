"""The task backend, and the handler that runs a task as a job with Django's context and signals."""

from __future__ import annotations

import inspect
import json
import re
import traceback
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, make_dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from django.core.exceptions import ImproperlyConfigured
from django.dispatch import receiver
from django.tasks import Task, TaskContext, TaskResultStatus, task_backends
from django.tasks.backends.base import BaseTaskBackend
from django.tasks.exceptions import InvalidTask, TaskResultDoesNotExist
from django.tasks.signals import task_enqueued, task_finished, task_started
from django.utils.json import normalize_json

from .. import signals
from ..exceptions import InvalidInputError
from ..handlers import discovery, execution, options, payloads, registry
from ..handlers.attempts import Claim, Run
from ..handlers.context import JobContext, Skip, Snooze
from ..handlers.options import OVERRIDABLE, RESOLVED_AT_CLAIM
from ..handlers.parameters import signature_of
from ..states import Status
from ..util import clock, conf, values
from . import results
from .errors import WORKER_CAUSES, StoredError, UnstorableResult

if TYPE_CHECKING:
    from .results import AnyResult, AnyTask

_JOB_ID = re.compile("[0-9]{1,18}")


# Lets `@task` take a job's options, from Django 6.1 on.
TaskWithOptions = make_dataclass(
    "TaskWithOptions",
    [(name, Any, None) for name in RESOLVED_AT_CLAIM],
    bases=(Task,),
    module=__name__,
    frozen=True,
    slots=True,
    kw_only=True,
)


class CronJobsBackend(BaseTaskBackend):
    task_class = TaskWithOptions
    supports_async_task = True
    supports_defer = True
    supports_get_result = True
    supports_priority = True

    def __init__(self, alias: str, params: dict[str, Any]) -> None:
        super().__init__(alias, params)
        try:
            given = {key.lower(): value for key, value in self.options.items()}
            # Django's tasks are not retried, so their authors may not have made them safe to
            # repeat.
            self.defaults = {"max_attempts": 1} | options.clean(given, RESOLVED_AT_CLAIM)
        except InvalidInputError as error:
            raise ImproperlyConfigured(f"TASKS[{alias!r}]['OPTIONS']: {error}") from None

    def validate_task(self, task: AnyTask) -> None:
        """Django calls this as each task is defined, so importing a task registers it."""
        super().validate_task(task)
        try:
            self._options_of(task)
            self.register(task)
        except InvalidInputError as error:
            raise InvalidTask(f"{task.module_path}: {error}") from None

    def register(self, task: AnyTask) -> None:
        # Register a function only once, so that a copy from `using()` cannot change its defaults.
        holder = registry.handlers.get(task.module_path)
        if isinstance(holder, TaskHandler) and holder.function is task.func:
            return
        name = values.name("name", task.module_path)
        defaults = options.clean({"queue": task.queue_name, "priority": int(task.priority)})
        registry.register(
            TaskHandler(name, task.func, defaults | self._options_of(task), task, self.alias)
        )

    def enqueue(self, task: AnyTask, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        from ..models import Job  # Tasks can be defined before the models are.

        self.validate_task(task)
        # Store only the options that differ from the handler's, so that a replay uses current code.
        usual = vars(registry.resolve_options(task.module_path))
        wanted = options.defaults(conf.settings()) | self._options_of(task)
        given = {key: wanted[key] for key in OVERRIDABLE if wanted[key] != usual[key]}
        given |= {"queue": task.queue_name, "priority": int(task.priority)}
        payload = results.as_payload(args, kwargs)
        job = Job.objects.enqueue(task.module_path, payload, run_at=task.run_after, **given)
        result = results.amend(results.for_job(job, task, self.alias), task=task)
        task_enqueued.send(type(self), task_result=result)
        return result

    def get_result(self, result_id: str) -> AnyResult:
        from ..models import Job

        job = _JOB_ID.fullmatch(str(result_id)) and Job.objects.filter(pk=result_id).first()
        if not job:
            raise TaskResultDoesNotExist(result_id)
        handler = discovery.find_handler(job.name)
        if not isinstance(handler, TaskHandler):
            raise TaskResultDoesNotExist(
                f"Job {job.pk} runs {job.name!r}, which is no task that this process has imported."
            )
        return results.for_job(job, handler.task, self.alias)

    def _options_of(self, task: AnyTask) -> dict[str, Any]:
        return self.defaults | options.clean(
            options.set_on(task, RESOLVED_AT_CLAIM), RESOLVED_AT_CLAIM
        )


def discover_tasks() -> None:
    """If this backend is configured, register the tasks in each app's `tasks` module."""
    ours = [each for each in task_backends.all() if isinstance(each, CronJobsBackend)]
    if not ours:
        return
    for module in discovery.import_from_each_app("tasks"):
        # Include other backends' tasks, which `using(backend=...)` or a schedule may send here.
        for value in list(vars(module).values()):
            if issubclass(type(value), Task):  # isinstance() would evaluate a lazy object.
                ours[0].register(value)


@dataclass(frozen=True)
class TaskHandler(registry.Handler):
    task: AnyTask
    alias: str

    @cached_property
    def signature(self) -> inspect.Signature:
        whole = signature_of(self.function, follow_wrapped=False)
        parameters = list(whole.parameters.values())
        if self.task.takes_context and parameters[0].name == "context":
            del parameters[0]
        return whole.replace(parameters=parameters)

    @property
    def parameters(self) -> list[inspect.Parameter]:
        return super().parameters[self.task.takes_context :]

    def bind(self, payload: payloads.Payload) -> None:
        args, kwargs = results.as_arguments(payload)
        self.signature.bind(*args, **(kwargs if isinstance(payload, dict) else payload))

    def by_name(self, payload: Any) -> Any:
        args, kwargs = results.as_arguments(payload)
        return dict(zip(self.signature.parameters, args, strict=False)) | kwargs

    def call(self, context: JobContext) -> Any:
        claim, payload = context.claim, context.claim.read_payload()
        sender, result = type(task_backends[self.alias]), self._running(claim, payload)
        task_started.send_robust(sender, task_result=result)
        try:
            self.require_fit(payload)
            first = [TaskContext(task_result=result)] if self.task.takes_context else []
            returned = self.function(*first, *result.args, **self.with_types(result.kwargs, claim))
            value = _as_json(context.wait_for(returned))
        except Snooze:
            raise
        except Skip:
            _finish(context, sender, result, status=TaskResultStatus.SUCCESSFUL)
            raise
        except BaseException as error:
            spent = 1 if context.has_advanced else claim.spent
            is_last = spent >= claim.options.max_attempts or not self.retries(error)
            if is_last and not context.interruption:
                details = "".join(traceback.format_exception(error))
                result.errors.append(StoredError.of(execution.error_type(error), details))
                # Send the signal inside `except`, because receivers read sys.exc_info().
                _finish(context, sender, result, status=TaskResultStatus.FAILED)
            raise
        _finish(context, sender, result, status=TaskResultStatus.SUCCESSFUL, _return_value=value)
        return value

    def _running(self, claim: Claim, payload: payloads.Payload) -> AnyResult:
        """The result of a task that is starting. Only a retry queries, for earlier attempts."""
        from ..models import Job  # Tasks can be defined before the models are.

        job = Job(
            pk=claim.job_id,
            payload=payload,
            status=Status.PROCESSING,
            queue=claim.options.queue,
            priority=claim.options.priority,
            attempts=claim.attempt,
            worker=claim.worker,
            created_at=claim.created_at,
            run_at=claim.run_at,
            started_at=clock.now(),
        )
        return results.for_job(job, self.task, self.alias)


def _finish(context: JobContext, sender: type, result: AnyResult, **ending: Any) -> None:
    if context.was_stopped or context.interruption:
        return  # The worker decides how a stopped task ended, and sends any signal.
    results.amend(result, finished_at=results.local(clock.now()), **ending)
    task_finished.send_robust(sender, task_result=result)


def _as_json(returned: object) -> Any:
    try:
        return payloads.plain_json("result", json.loads(json.dumps(normalize_json(returned))))
    except Exception as error:  # A value's own methods can raise anything.
        raise UnstorableResult(f"The task ran, but its result cannot be kept. {error}") from None


@receiver(signals.job_failed)
def _finish_for_a_dead_process(run: Run, error: str, **kwargs: Any) -> None:
    """Send `task_finished` for a task that was killed or lost, and so could not send it."""
    handler = registry.handlers.get(run.name)
    if isinstance(handler, TaskHandler) and error.partition(":")[0] in WORKER_CAUSES:
        backend = task_backends[handler.alias]
        task_finished.send_robust(type(backend), task_result=backend.get_result(str(run.id)))
