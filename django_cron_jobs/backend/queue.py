"""Registering tasks, enqueuing them and finding their results."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import make_dataclass
from typing import TYPE_CHECKING, Any

from django.core.exceptions import ImproperlyConfigured
from django.tasks import Task, task_backends
from django.tasks.backends.base import BaseTaskBackend
from django.tasks.exceptions import InvalidTask, TaskResultDoesNotExist
from django.tasks.signals import task_enqueued

from ..exceptions import InvalidInputError
from ..handlers import discovery, options, registry
from ..handlers.options import OVERRIDABLE, RESOLVED_AT_CLAIM
from ..util import conf, values
from . import results
from .handler import TaskHandler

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
            # A task was not written to be retried.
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
        # `using` makes copies, whose choices must not become the task's defaults.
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
        # The handler's own options are not stored, so that a replay follows the code.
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

        job = (
            Job.objects.filter(pk=result_id).first() if _JOB_ID.fullmatch(str(result_id)) else None
        )
        if job is None:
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
    backend = next(
        (each for each in task_backends.all() if isinstance(each, CronJobsBackend)), None
    )
    if backend is None:
        return
    for module in discovery.import_from_each_app("tasks"):
        # Those of other backends too: `using(backend=...)` or a schedule may send them here.
        for value in list(vars(module).values()):
            if issubclass(type(value), Task):  # isinstance() would evaluate a lazy object.
                backend.register(value)
