"""Celery beat's entries: `beat_schedule`, and the tables of django-celery-beat."""

from collections.abc import Callable, Iterator, Mapping
from datetime import UTC, datetime
from typing import Any

from celery import Celery
from celery.app.utils import find_app
from celery.schedules import crontab
from django.apps import apps
from django.core.exceptions import ImproperlyConfigured
from kombu.utils.json import loads

from ..celery import CeleryHandler, load_tasks, problem_with, project_app
from ..util.text import abridged
from .beat_times import SOLAR, timing
from .plan import CannotMove, Plan, Registrar

# Columns of django-celery-beat, which it also takes as keys in `beat_schedule`.
_STATE = ("enabled", "description", "one_off", "start_time", "expires", "total_run_count")
_KEYS = {"task", "schedule", "args", "kwargs", "options", "relative", "name", *_STATE}
_ROW_OPTIONS = ("queue", "exchange", "routing_key", "priority", "headers", "expire_seconds")
_CLEANUP = "celery.backend_cleanup"


def read(app_path: str | None) -> Plan:
    plan = Plan(Registrar("django_cron_jobs.celery", "register_task", CeleryHandler))
    app = _app(app_path, plan)
    configured, rows = app.conf.beat_schedule, _rows()
    for name in {**configured, **rows}:
        try:
            entry = _entry(configured.get(name), rows.get(name))
            plan.add(str(name), name=name, **_arguments(entry, app))
        except CannotMove as reason:
            plan.leave(str(name), reason)
    if plan.entries:
        plan.notes += _notes(plan, app, in_both=[name for name in configured if name in rows])
    return plan


def _app(path: str | None, plan: Plan) -> Celery:
    loaded = project_app()
    try:
        app = find_app(path) if path else loaded
    except (ImportError, AttributeError, ValueError) as error:
        raise ImproperlyConfigured(f"No Celery app was found in {path}: {error}.") from None
    if not isinstance(app, Celery):
        raise ImproperlyConfigured("No Celery app was found. Give --app, as you do to Celery.")
    if app is not loaded:
        plan.notes.append(f"Import the app of {path} in the project's __init__.py, for the jobs.")
    load_tasks(app)
    return app


def _rows() -> dict[str, Any]:
    """Read as models only: beat's own classes write to the tables as they load them."""
    if not apps.is_installed("django_celery_beat"):
        return {}
    model: Any = apps.get_app_config("django_celery_beat").get_model("PeriodicTask")
    rows = model.objects.select_related("crontab", "interval", "clocked", "solar").order_by("name")
    return {row.name: row for row in rows}


def _entry(configured: object, row: Any) -> dict[str, Any]:
    """As beat has it once it has started: `beat_schedule` rewrites its row, but for the state.

    What a row has no column for is lost in that.
    """
    state = {key: getattr(row, key) for key in _STATE} if row else {}
    if configured is None and row:
        return state | _as_configured(row)
    if not (isinstance(configured, Mapping) and {"task", "schedule"} <= configured.keys()):
        raise CannotMove("It is not a dict with a task and a schedule.")
    for key in sorted(configured.keys() - _KEYS, key=str):
        raise CannotMove(f"It has the key {abridged(key)}, which is not understood.")
    entry = state | dict(configured)
    entry["relative"] = getattr(entry["schedule"], "relative", entry.get("relative"))
    if row and isinstance(options := entry.get("options") or {}, Mapping):
        entry["options"] = {key: options[key] for key in _ROW_OPTIONS if key in options}
        entry["relative"] = False
    return entry


def _as_configured(row: Any) -> dict[str, Any]:
    def attempt(what: str, read: Callable[[], Any]) -> Any:
        try:
            return read()
        except Exception as error:  # Celery's parsers share no base class.
            raise CannotMove(f"Its {what} cannot be read: {error}") from None

    def decoded(column: str) -> Any:
        return attempt(column, lambda: loads(getattr(row, column) or "null") or None)

    if row.solar_id:  # Reading it would need ephem.
        raise CannotMove(SOLAR)
    options = {key: getattr(row, key) for key in ("queue", "exchange", "routing_key", "priority")}
    return {
        "task": row.task,
        "schedule": attempt("schedule", lambda: row.schedule),
        "args": decoded("args"),
        "kwargs": decoded("kwargs"),
        "options": options | {"headers": decoded("headers"), "expires": row.expire_seconds or None},
    }


def _arguments(entry: dict[str, Any], app: Celery) -> dict[str, Any]:
    cron, zone = timing(entry["schedule"], app, relative=bool(entry.get("relative")))
    if entry.get("one_off") and not cron.startswith("@at"):
        raise CannotMove("It is a one-off with no time of its own. Give it a clocked schedule.")
    is_spent = entry.get("one_off") and entry.get("total_run_count")
    has_deadline = (
        isinstance(entry["schedule"], crontab) and app.conf.beat_cron_starting_deadline is not None
    )
    payload = _payload(entry)
    expires = payload.get("expires")
    return {
        "job_name": entry["task"],
        "cron": cron,
        "timezone": zone,
        "payload": payload,
        "starts_at": _written(entry.get("start_time")),
        "ends_at": _written(entry.get("expires")),
        "start_within": expires if isinstance(expires, int | float) else None,
        "missed_run_policy": "skip" if has_deadline else None,
        "description": entry.get("description"),
        "enabled": None if entry.get("enabled", True) and not is_spent else False,
    }


def _payload(entry: dict[str, Any]) -> dict[str, Any]:
    if not isinstance(entry.get("options") or {}, Mapping):
        raise CannotMove("Its options are not a dict.")
    options = dict(entry.get("options") or {})
    for key in options.keys() & {"args", "kwargs"}:
        raise CannotMove(f"It has {key!r} among its options.")
    seconds = options.pop("expire_seconds", None)  # As django-celery-beat spells it.
    # The schedule's end is also the task's, so a run that is due just then is discarded.
    options["expires"] = _written(entry.get("expires") or options.get("expires", seconds))
    given = {"args": entry.get("args") or None, "kwargs": entry.get("kwargs") or None} | options
    payload = {key: value for key, value in given.items() if value not in (None, "")}
    if problem := problem_with(payload):
        raise CannotMove(f"It cannot be published from here: {problem}")
    return payload


def _written(value: object) -> object:
    """A datetime as text. To beat, a naive one is in UTC."""
    if isinstance(value, datetime):
        return value.replace(tzinfo=value.tzinfo or UTC).isoformat()
    return value


def _notes(plan: Plan, app: Celery, in_both: list[str]) -> Iterator[str]:
    if in_both:
        yield (
            f"beat_schedule outranks the rows of {', '.join(in_both)}, as when beat starts. "
            f"As there, the only options that count are {', '.join(_ROW_OPTIONS)}."
        )
    if (deadline := app.conf.beat_cron_starting_deadline) is not None:
        yield f"For beat_cron_starting_deadline, set CRON_JOBS['MISSED_RUN_GRACE'] to {deadline}."
    if names := [each.name for each in plan.entries if each.arguments["cron"].startswith("@every")]:
        yield (
            "An interval keeps its period, but its phase changes: it follows a fixed grid, where "
            f"beat counts from the last run. This concerns {', '.join(names)}."
        )
    if unknown := [name for name in plan.job_names if name not in app.tasks]:
        yield f"This app has no task named {', '.join(unknown)}. It is published all the same."
    keeps_results = app.conf.result_backend and app.conf.result_expires
    if keeps_results and _CLEANUP not in plan.job_names and not app.backend.supports_autoexpire:
        yield f"Unasked, beat also runs {_CLEANUP} at 04:00. Add a schedule for it."
    yield (
        "Each job only publishes its task. Publishing stops after a timeout, is retried, and "
        "does not overlap itself. The task runs on Celery as before."
    )
