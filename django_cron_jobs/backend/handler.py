"""Running a task as a job, with Django's context and signals."""

from __future__ import annotations

import inspect
import json
import traceback
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from django.dispatch import receiver
from django.tasks import TaskContext, TaskResultStatus, task_backends
from django.tasks.signals import task_finished, task_started
from django.utils.json import normalize_json

from .. import signals
from ..handlers import execution, payloads, registry
from ..handlers.attempts import Claim, Run
from ..handlers.context import JobContext, Snooze
from ..states import Status
from ..util import clock
from . import results
from .errors import WORKER_CAUSES, StoredError, UnstorableResult

if TYPE_CHECKING:
    from .results import AnyResult, AnyTask


@dataclass(frozen=True)
class TaskHandler(registry.Handler):
    task: AnyTask
    alias: str

    @cached_property
    def signature(self) -> inspect.Signature:
        whole = inspect.signature(self.function, follow_wrapped=False)
        parameters = list(whole.parameters.values())
        if self.task.takes_context and parameters[0].name == "context":
            del parameters[0]
        return whole.replace(parameters=parameters)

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
            returned = self.function(*first, *result.args, **result.kwargs)
            value = _as_json(context.wait_for(returned))
        except Snooze:
            raise
        except BaseException as error:
            if claim.spent >= claim.options.max_attempts or not self.retries(error):
                details = "".join(traceback.format_exception(error))
                result.errors.append(StoredError.of(execution.error_type(error), details))
                # Inside `except`, because receivers look at sys.exc_info().
                _finish(context, sender, result, status=TaskResultStatus.FAILED)
            raise
        _finish(context, sender, result, status=TaskResultStatus.SUCCESSFUL, _return_value=value)
        return value

    def _running(self, claim: Claim, payload: payloads.Payload) -> AnyResult:
        """The result so far. Only a retry needs a query, for the attempts before it."""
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
    if context.was_stopped:
        return  # The worker decides how it has ended, and sends the signal if one is due.
    results.amend(result, finished_at=results.local(clock.now()), **ending)
    task_finished.send_robust(sender, task_result=result)


def _as_json(returned: object) -> Any:
    try:
        return payloads.plain_json("result", json.loads(json.dumps(normalize_json(returned))))
    except Exception as error:  # A value's own methods can raise anything.
        raise UnstorableResult(f"The task ran, but its result cannot be kept. {error}") from None


@receiver(signals.job_failed)
def _finish_for_a_dead_process(run: Run, error: str, **kwargs: Any) -> None:
    """A task that was killed or lost could not send its own `task_finished`."""
    handler = registry.handlers.get(run.name)
    if isinstance(handler, TaskHandler) and error.partition(":")[0] in WORKER_CAUSES:
        backend = task_backends[handler.alias]
        task_finished.send_robust(type(backend), task_result=backend.get_result(str(run.id)))
