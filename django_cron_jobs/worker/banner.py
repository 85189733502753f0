"""What `runjobs` says as it starts."""

from django.conf import settings
from django.db import DEFAULT_DB_ALIAS, connections, router

from ..db.dialects import dialect_of
from ..engine.schedules.definitions import Definition
from ..exceptions import InvalidScheduleError
from ..models import JobSchedule, QueuePause, Worker
from ..monitoring.schedule_states import State, state_of
from ..util.text import one_line

_MOST_LISTED = 50


def migration_hint(alias: str) -> str:
    option = "" if alias == DEFAULT_DB_ALIAS else f" --database {alias}"
    return f"django_cron_jobs has unapplied migrations. Run: python manage.py migrate{option}"


def describe(worker: Worker, start_method: str) -> str:
    schedules = JobSchedule.objects.filter(retired_at=None).order_by("name")
    listed = [
        [each.name, each.cron, _next_time(each), _remark(each, worker)]
        for each in schedules[:_MOST_LISTED]
    ]
    handlers = sorted(worker.handlers)
    lines = [
        f"Worker     {worker.name}, up to {worker.concurrency} slot(s)",
        f"Processes  {start_method}",
        f"Database   {_database()}",
        f"Queues     {', '.join(worker.queues) or 'all'}",
        *(f"Paused     {pause}" for pause in QueuePause.objects.in_force()),
        f"Alerts     {'logged and mailed' if settings.ADMINS else 'only logged: ADMINS is empty'}",
        f"Handlers   {', '.join(handlers[:_MOST_LISTED]) or 'none'}{_rest(len(handlers))}",
        f"Schedules  {len(listed) or 'none'}{_rest(schedules.count())}",
        *(f"  {row}" for row in _aligned(listed)),
    ]
    return "".join(f"{one_line(line)}\n" for line in lines)


def _database() -> str:
    connection = connections[router.db_for_write(JobSchedule)]
    host = connection.settings_dict["HOST"]
    place = f" on {host}" if host else ""
    why = dialect_of(connection).why_polling
    polling = f", polled because {why}" if why else ""
    return f"{connection.display_name}: {connection.settings_dict['NAME']}{place}{polling}"


def _next_time(schedule: JobSchedule) -> str:
    state = state_of(schedule)
    if state in (State.DISABLED, State.FINISHED):
        return state.value
    try:
        zone = Definition.of(schedule).timetable.zone
    except InvalidScheduleError as error:
        return f"broken: {error}"
    if state == State.BROKEN:
        return f"broken: {schedule.last_error}"
    if state == State.UNARMED:
        return "about to be armed"
    return f"next {schedule.next_run_at.astimezone(zone):%a %Y-%m-%d %H:%M:%S} {zone.key}"


def _remark(schedule: JobSchedule, worker: Worker) -> str:
    return "" if schedule.job_name in worker.handlers else f"(no handler {schedule.job_name} here)"


def _rest(total: int) -> str:
    return f" and {total - _MOST_LISTED} more" if total > _MOST_LISTED else ""


def _aligned(rows: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
