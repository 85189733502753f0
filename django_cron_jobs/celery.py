"""Celery tasks as jobs. The job publishes the task, and Celery's workers run it."""

from functools import cache
from typing import Any, Unpack
from uuid import NAMESPACE_URL, uuid5

from celery import Celery, current_app
from django.conf import settings

from . import registration
from .exceptions import PermanentError, did_you_mean
from .handlers import options, registry
from .handlers.context import current_job
from .handlers.options import OPTIONS, HandlerOptions
from .handlers.payloads import Payload
from .registration import JobFunction
from .util import values

__all__ = ["register_task"]

# The allowed options of apply_async. `link` is left out, as it would let whoever edits a schedule
# run any task.
_ROUTING = (
    *("queue", "exchange", "routing_key", "priority", "headers", "delivery_mode", "countdown"),
    *("expires", "time_limit", "soft_time_limit", "ignore_result"),
)


def register_task(name: str, **given: Unpack[HandlerOptions]) -> JobFunction[..., str]:
    """Register a handler that publishes the Celery task of that name, and returns the task's id."""

    def publish(args: Any = (), kwargs: Payload | None = None, **routing: Any) -> str:
        if (run := current_job()) and run.name == name:  # Not when another job calls this.
            # The same for every attempt of this job, and for no other job. The due time keeps it
            # apart from a job with the same id in another database.
            firing = f"{run.schedule_name}@{run.scheduled_for}#{run.id}"
            routing["task_id"] = str(uuid5(NAMESPACE_URL, firing))
            if run.schedule_name:
                # Result backends and monitors look for these. As in django-celery-beat, a run by
                # hand has only the name.
                headers: Payload = {"periodic_task_name": run.schedule_name}
                headers |= {"celery_beat_task": True} if run.scheduled_for else {}
                routing["headers"] = (routing.get("headers") or {}) | headers
        return str(_loaded_app().signature(name, args, kwargs).apply_async(**routing).id)

    publish.__doc__ = 'Publishes to Celery, with a payload such as {"args": [3], "queue": "mail"}.'
    chosen = {"max_attempts": 10, "timeout": 60.0} | options.clean(given, OPTIONS)
    return registration.register(CeleryHandler(values.name("name", name), publish, chosen))


class CeleryHandler(registry.Handler):
    @property
    def origin(self) -> str:
        return f"the Celery task {self.name}"

    def by_name(self, payload: Any) -> Any:
        return payload.get("kwargs") if isinstance(payload, dict) else None

    def misfit(self, payload: Payload) -> str | None:
        problem = problem_with(payload)
        return problem and f"The payload does not fit the Celery task {self.name}: {problem}"


def problem_with(payload: object) -> str | None:
    if not isinstance(payload, dict):
        return 'it is not like {"args": [3], "kwargs": {"full": true}}.'
    for key, value in payload.items():
        if key == "args" and not isinstance(value, list | tuple):
            return "args is not a list."
        if key in ("kwargs", "headers") and not isinstance(value, dict | None):
            return f"{key} is not a dict."
        if key not in (known := ("args", "kwargs", *_ROUTING)):
            return f"{key!r} is not one of {', '.join(known)}.{did_you_mean(key, known)}"
    return None


def project_app() -> Celery | None:
    """The project's app, or None if Celery made up a default that would publish to localhost."""
    app = current_app._get_current_object()
    return None if app.main == "default" and not app.conf.broker_url else app


def _loaded_app() -> Celery:
    if (app := project_app()) is None:
        raise PermanentError("No Celery app is loaded. Import yours in the project's __init__.py.")
    load_tasks(app)
    return app


@cache
def load_tasks(app: Celery) -> None:
    """Import the task modules, as beat does. They may set a task's queue, or add schedules."""
    # Celery calls django.setup() here, which would replace the log handlers that capture output.
    logging_config, settings.LOGGING_CONFIG = settings.LOGGING_CONFIG, None
    try:
        app.loader.import_default_modules()
    finally:
        settings.LOGGING_CONFIG = logging_config
    app.finalize()
