"""Importing Celery beat's schedules, from `beat_schedule` and django-celery-beat's tables."""

from collections.abc import Callable, Iterator, Mapping
from datetime import UTC, datetime
from itertools import groupby
from typing import Any

from celery import Celery
from celery.app.utils import find_app
from celery.schedules import crontab
from django.apps import apps
from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from kombu.utils.json import loads

from ..celery import CeleryHandler, load_tasks, problem_with, project_app
from ..cron.fields import DAY_NAMES, FIELDS, Field
from ..util import durations
from ..util.text import abridged
from .plan import CannotMove, Plan, Registrar

# Columns of django-celery-beat that it also accepts as keys in `beat_schedule`.
_STATE = ("enabled", "description", "one_off", "start_time", "expires", "total_run_count")
_KEYS = {"task", "schedule", "args", "kwargs", "options", "relative", "name", *_STATE}
_ROW_OPTIONS = ("queue", "exchange", "routing_key", "priority", "headers", "expire_seconds")
_CLEANUP = "celery.backend_cleanup"
_, _MINUTE, _HOUR, _DAY, _MONTH, _WEEKDAY, _ = FIELDS
_WEEKS = {nth: set(range(7 * nth - 6, min(7 * nth, 31) + 1)) for nth in range(1, 6)}
_SOLAR = "It follows the sun, which no expression does."


def read(app_path: str | None) -> Plan:
    plan = Plan(Registrar("django_cron_jobs.celery", "register_task", CeleryHandler))
    app = _app(app_path, plan)
    configured, rows = app.conf.beat_schedule, _rows()
    keeps_results = app.conf.result_backend and app.conf.result_expires
    if keeps_results and _CLEANUP not in rows and not app.backend.supports_autoexpire:
        # Beat adds this entry by itself. Without it, results would pile up.
        cleanup = {"task": _CLEANUP, "schedule": crontab("0", "4"), "options": {"expires": 43_200}}
        configured = {_CLEANUP: cleanup, **configured}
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
        plan.prerequisite = f"an import of {path} in the project's __init__.py"
    load_tasks(app)
    return app


def _rows() -> dict[str, Any]:
    """Read django-celery-beat's rows by name. Its scheduler is avoided, as that writes to them."""
    if not apps.is_installed("django_celery_beat"):
        return {}
    model: Any = apps.get_app_config("django_celery_beat").get_model("PeriodicTask")
    rows = model.objects.select_related("crontab", "interval", "clocked", "solar").order_by("name")
    return {row.name: row for row in rows}


def _entry(configured: object, row: Any) -> dict[str, Any]:
    """Merge an entry of `beat_schedule` with its row, as beat does when it starts.

    The entry overrides the row, which keeps only its _STATE columns. Options that have no column
    are lost.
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
    def guarded(what: str, read: Callable[[], Any]) -> Any:
        try:
            return read()
        except Exception as error:  # Celery's parsers share no base class.
            raise CannotMove(f"Its {what} cannot be read: {error}") from None

    def decoded(column: str) -> Any:
        return guarded(column, lambda: loads(getattr(row, column) or "null") or None)

    if row.solar_id:  # Loading a solar schedule would need the ephem package.
        raise CannotMove(_SOLAR)
    options = {key: getattr(row, key) for key in ("queue", "exchange", "routing_key", "priority")}
    return {
        "task": row.task,
        "schedule": guarded("schedule", lambda: row.schedule),
        "args": decoded("args"),
        "kwargs": decoded("kwargs"),
        "options": options | {"headers": decoded("headers"), "expires": row.expire_seconds or None},
    }


def _arguments(entry: dict[str, Any], app: Celery) -> dict[str, Any]:
    cron, zone = _timing(entry["schedule"], app, relative=bool(entry.get("relative")))
    if entry.get("one_off") and not cron.startswith("@at"):
        raise CannotMove("It is a one-off with no time of its own. Give it a clocked schedule.")
    has_run = entry.get("one_off") and entry.get("total_run_count")
    is_crontab = isinstance(entry["schedule"], crontab)
    deadline = app.conf.beat_cron_starting_deadline if is_crontab else None
    payload = _payload(entry)
    waits = [each for each in (payload.get("expires"), deadline) if isinstance(each, int | float)]
    return {
        "job_name": entry["task"],
        "cron": cron,
        "timezone": zone,
        "payload": payload,
        "starts_at": _as_text(entry.get("start_time")),
        "ends_at": _as_text(entry.get("expires")),
        "start_within": min(waits, default=None),
        "description": entry.get("description"),
        "enabled": None if entry.get("enabled", True) and not has_run else False,
    }


def _payload(entry: dict[str, Any]) -> dict[str, Any]:
    if not isinstance(entry.get("options") or {}, Mapping):
        raise CannotMove("Its options are not a dict.")
    options = dict(entry.get("options") or {})
    for key in options.keys() & {"args", "kwargs"}:
        raise CannotMove(f"It has {key!r} among its options.")
    seconds = options.pop("expire_seconds", None)  # django-celery-beat's name for `expires`.
    # Beat passes a schedule's end as the task's `expires`, so Celery discards a run due at the end.
    options["expires"] = _as_text(entry.get("expires") or options.get("expires", seconds))
    given = {"args": entry.get("args") or None, "kwargs": entry.get("kwargs") or None} | options
    payload = {key: value for key, value in given.items() if value not in (None, "")}
    if problem := problem_with(payload):
        raise CannotMove(f"It cannot be published from here: {problem}")
    return payload


def _as_text(value: object) -> object:
    """A datetime as ISO text. Beat reads a naive datetime as UTC."""
    if isinstance(value, datetime):
        return value.replace(tzinfo=value.tzinfo or UTC).isoformat()
    return value


def _notes(plan: Plan, app: Celery, in_both: list[str]) -> Iterator[str]:
    if in_both:
        yield (
            f"beat_schedule outranks the rows of {', '.join(in_both)}, as when beat starts. "
            f"As there, the only options that count are {', '.join(_ROW_OPTIONS)}."
        )
    if names := [each.name for each in plan.entries if each.arguments["cron"].startswith("@every")]:
        yield (
            "An interval keeps its period, but its phase changes: it follows a fixed grid, where "
            f"beat counts from the last run. This concerns {', '.join(names)}."
        )
    if unknown := [name for name in plan.job_names if name not in app.tasks]:
        yield f"This app has no task named {', '.join(unknown)}. It is published all the same."
    yield (
        "Each job only publishes its task. Publishing stops after a timeout, is retried, and "
        "does not overlap itself. The task runs on Celery as before."
    )


def _timing(schedule: Any, app: Celery, *, relative: bool) -> tuple[str, str]:
    """A Celery schedule as an expression and a time zone."""
    # Without either setting, Celery uses the process's zone, which Django sets from TIME_ZONE.
    zone = str(app.timezone) if app.conf.timezone or app.conf.enable_utc else settings.TIME_ZONE
    # Match the exact class, because a subclass may override when it is due.
    match f"{type(schedule).__module__}.{type(schedule).__name__}":
        case "builtins.int" | "builtins.float":
            return _every(schedule, relative), zone
        case "datetime.timedelta":
            return _every(schedule.total_seconds(), relative), zone
        case "celery.schedules.schedule":
            return _every(schedule.seconds, relative), zone
        case "celery.schedules.crontab" if schedule.nowfun:
            raise CannotMove("Its nowfun gives it a clock of its own.")
        case "celery.schedules.crontab":
            return _expression(schedule), zone
        case "django_celery_beat.tzcrontab.TzAwareCrontab":
            return _expression(schedule), str(schedule.tz)
        case "django_celery_beat.clockedschedule.clocked":
            return f"@at {schedule.clocked_time.astimezone(UTC).isoformat(' ')}", zone
        case "celery.schedules.solar":
            raise CannotMove(_SOLAR)
        case other:
            raise CannotMove(f"Its schedule is a {other}, whose times only it knows.")


def _every(seconds: float, relative: bool) -> str:
    if relative and seconds == durations.DAY:  # Celery rounds a relative day to midnight.
        return "0 0 * * *"
    if relative and seconds > durations.DAY:
        raise CannotMove("It is relative, so it counts local midnights from its last run.")
    return f"@every {durations.spell(seconds)}"


def _expression(schedule: crontab) -> str:
    day = _field_text(schedule.day_of_month, _DAY)
    weekday = _field_text(schedule.day_of_week, _WEEKDAY, _day_name)
    if day != "*" and weekday != "*":
        day, weekday = "*", _nth_weekdays(schedule.day_of_month, schedule.day_of_week)
    minute, hour = _field_text(schedule.minute, _MINUTE), _field_text(schedule.hour, _HOUR)
    return f"{minute} {hour} {day} {_field_text(schedule.month_of_year, _MONTH)} {weekday}"


def _nth_weekdays(days: set[int], weekdays: set[int]) -> str:
    """Express "these days and these weekdays" with `#`, which works only for whole weeks."""
    weeks = [nth for nth, week in _WEEKS.items() if week & days]
    if any(_WEEKS[nth] - days for nth in weeks):
        raise CannotMove(
            "It needs both the day of month and the weekday to match, where cron takes either. "
            "Schedule one of them, and check the other in the task."
        )
    return ",".join(f"{_day_name(day)}#{nth}" for day in sorted(weekdays) for nth in weeks)


def _field_text(values: set[int], field: Field, name: Callable[[int], str] = str) -> str:
    ordered = sorted(values)
    if not ordered:
        raise CannotMove(f"Its {field.name} is empty, so it never runs.")
    if len(ordered) == field.size:
        return "*"
    if len(ordered) > 2 and not field.names:
        step = ordered[1] - ordered[0]
        if ordered == list(range(field.low, field.high + 1, step)):
            return f"*/{step}"
    spans = []
    for _, neighbours in groupby(enumerate(ordered), lambda pair: pair[1] - pair[0]):
        run = [name(value) for _, value in neighbours]
        spans += [f"{run[0]}-{run[-1]}"] if len(run) > 2 else run
    return ",".join(spans)


def _day_name(day: int) -> str:
    return DAY_NAMES[day][:3]
