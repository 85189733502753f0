"""System checks. None of them queries the database."""

from collections.abc import Callable, Iterator

import django
from django.conf import settings
from django.core import checks
from django.core.checks import CheckMessage, Error, Warning
from django.core.management import get_commands, load_command_class
from django.db import DEFAULT_DB_ALIAS, connections
from django.utils.module_loading import import_string

from .cron import calendars
from .db.dialects import dialect_of
from .engine.schedules import definitions
from .engine.schedules.definitions import Definition
from .exceptions import CalendarError, did_you_mean
from .handlers import discovery, placeholders, registry
from .handlers.commands import CommandHandler
from .handlers.limits import Limit
from .models.job import jobs_db
from .states import MissedRunPolicy
from .util import clock, conf

_BACKEND = "django_cron_jobs.backend.CronJobsBackend"

Messages = Iterator[CheckMessage]


def _check(find_problems: Callable[[], Messages]) -> Callable[..., list[CheckMessage]]:
    """Register a generator as a system check, which Django requires to return a list."""
    return checks.register(lambda **kwargs: list(find_problems()), "cron_jobs")


@_check
def check_settings() -> Messages:
    clean, problems = conf.read()
    if (path := clean.get("api_authenticator")) and (problem := _why_not_callable(path)):
        problems.append(f"CRON_JOBS['API_AUTHENTICATOR'] is {path!r}, which {problem}.")
    for path in clean.get("middleware", ()):
        if problem := _why_not_callable(path):
            problems.append(f"CRON_JOBS['MIDDLEWARE'] has {path!r}, which {problem}.")
    hint = "Correct the key or remove it. Every key is optional."
    return (Error(problem, hint=hint, id="django_cron_jobs.E001") for problem in problems)


def _why_not_callable(path: str) -> str | None:
    try:
        return None if callable(import_string(path)) else "cannot be called"
    except ImportError as error:
        return f"cannot be imported: {error}"


@_check
def check_declarations() -> Messages:
    for schedule in list(definitions.declared.values()):
        yield from _check_schedule(schedule)


def _check_schedule(schedule: Definition) -> Messages:
    if schedule.name in definitions.declared_twice:
        yield Error(
            f"Schedule {schedule.name!r} is declared twice, differently.",
            hint="Remove one of the upsert() calls, or give each its own name.",
            id="django_cron_jobs.E002",
        )
    handler = discovery.find_handler(schedule.job_name)
    if handler is None:
        # Only a warning, because another deployment's workers may have the handler.
        yield Warning(
            f"Schedule {schedule.name!r} runs {schedule.job_name!r}, and no handler has that name.",
            hint=_where_to_register(schedule.job_name),
            id="django_cron_jobs.W002",
        )
    elif misfit := handler.misfit(schedule.payload) or handler.mistyped(
        schedule.payload, schedule.timetable.zone
    ):
        yield Error(
            f"Schedule {schedule.name!r} would fail every time. {misfit}",
            hint="Change the payload in its upsert(), or the handler's parameters.",
            id="django_cron_jobs.E003",
        )
    runs_all = schedule.missed_run_policy == MissedRunPolicy.RUN_ALL
    if runs_all and placeholders.ignores_due_time(schedule.job_name, schedule.payload):
        yield Error(
            f"Schedule {schedule.name!r} is run-all, but its command is not told each time.",
            hint=placeholders.REMEDY,
            id="django_cron_jobs.E009",
        )
    try:
        if schedule.calendar:
            calendars.check(schedule.calendar)
        has_time_left = schedule.timetable.upcoming(clock.now(), 1)
    except CalendarError as error:
        yield Error(
            f"Schedule {schedule.name!r} cannot use its calendar: {error.reason}",
            hint="Correct its upsert(), or call register_calendar() in an app's jobs.py.",
            id="django_cron_jobs.E011",
        )
        return
    if not has_time_left:
        or_else = " or falls on a day off" if schedule.calendar else ""
        yield Warning(
            f"Every time in schedule {schedule.name!r} ({schedule.cron}) has passed{or_else}.",
            hint="It will not fire again. Remove its upsert(), or give it a later date.",
            id="django_cron_jobs.W001",
        )


def _where_to_register(name: str) -> str:
    if name in get_commands():
        return f"Call register_command({name!r}) in an installed app's jobs.py."
    return (
        "An installed app must define or import it: a @job in its jobs.py, or a @task in its "
        f"tasks.py, with {_BACKEND} in TASKS.{did_you_mean(name, registry.handlers)}"
    )


@_check
def check_handlers() -> Messages:
    for name, handler in list(registry.handlers.items()):
        if isinstance(handler, CommandHandler) and name not in get_commands():
            yield Error(
                f"register_command({name!r}) names no management command.",
                hint="Give the name alone, as `manage.py help` lists it, and install its app."
                + did_you_mean(name, get_commands()),
                id="django_cron_jobs.E004",
            )
        if handler.options.get("atomic") and jobs_db() != DEFAULT_DB_ALIAS:
            yield Error(
                f"{handler.origin} has atomic=True, but jobs are kept in {jobs_db()!r}, so its "
                "writes to 'default' cannot commit together with its completion.",
                hint="Keep the jobs in 'default', or make the handler safe to repeat.",
                id="django_cron_jobs.E010",
            )
        if isinstance(handler, registry.FunctionHandler) and handler.has_unknown_wrapper:
            yield Error(
                f"{handler.origin} has a decorator above @job that cannot be found by its name, "
                "so its jobs would run without it.",
                hint="Make @job the topmost decorator.",
                id="django_cron_jobs.E008",
            )
    for module, error in discovery.passed_over.items():
        yield Warning(
            f"{module} was passed over in the search for handlers: {error}.",
            hint="If it belongs to another job library, silence this check. "
            "Otherwise install what it imports.",
            id="django_cron_jobs.W005",
        )


@_check
def check_limits() -> Messages:
    first_users: dict[str, tuple[str, Limit]] = {}
    for name, limit in registry.limits().items():
        first_user, first = first_users.setdefault(limit.name, (name, limit))
        if limit != first:
            yield Error(
                f"The limit {limit.name!r} is defined twice: as {first} for {first_user}, "
                f"and as {limit} for {name}.",
                hint="Define it once and import it, or give each its own name.",
                id="django_cron_jobs.E007",
            )
        parameters = registry.handlers[name].signature.parameters
        takes_any = any(each.kind == each.VAR_KEYWORD for each in parameters.values())
        if limit.per and limit.per not in parameters and not takes_any:
            yield Warning(
                f"The limit {limit.name!r} is per {limit.per!r}, which {name} does not take.",
                hint="All such jobs share one key." + did_you_mean(limit.per, parameters),
                id="django_cron_jobs.W007",
            )


@_check
def check_tasks_backend() -> Messages:
    for alias, params in getattr(settings, "TASKS", {}).items():
        if django.VERSION < (6, 0) and params.get("BACKEND") == _BACKEND:
            yield Error(
                f"TASKS[{alias!r}] needs Django 6.0 or later, and this is {django.get_version()}.",
                hint="Upgrade Django, or remove the entry and use django_cron_jobs.job instead.",
                id="django_cron_jobs.E005",
            )


@_check
def check_database() -> Messages:
    connection = connections[jobs_db()]
    if dialect_of(connection).is_in_memory:
        yield Warning(
            f"Jobs are kept in {connection.alias!r}, an in-memory SQLite database.",
            hint="No worker can see it. Set its NAME to a file, or use a database server.",
            id="django_cron_jobs.W003",
        )
    if dialect_of(connection).is_psycopg2 and connection.timezone_name != "UTC":
        yield Error(
            f"psycopg2 reads times in {connection.timezone_name}, and cannot tell the two passes "
            "of a repeated hour apart.",
            hint="Install psycopg 3, which Django then prefers: pip install 'psycopg>=3.2'.",
            id="django_cron_jobs.E006",
        )


@_check
def check_runjobs_is_ours() -> Messages:
    app = get_commands()["runjobs"]
    if app != __package__ and not _extends_ours(type(load_command_class(app, "runjobs"))):
        yield Warning(
            f"`manage.py runjobs` is the command of {app}, and starts no worker.",
            hint="Start workers with `manage.py jobs run` and silence this check, "
            f"or put 'django_cron_jobs' above {app!r} in INSTALLED_APPS.",
            id="django_cron_jobs.W004",
        )


def _extends_ours(command: type) -> bool:
    return any(base.__module__.startswith(f"{__package__}.") for base in command.__mro__)
