"""Celery's schedules as expressions. Celery has expanded each field, so its reading is kept."""

from collections.abc import Callable
from datetime import UTC, timedelta
from itertools import groupby
from typing import Any

from celery import Celery, schedules
from django.conf import settings

from ..cron.fields import DAY_NAMES, FIELDS, Field
from ..util import durations
from .plan import CannotMove

_, _MINUTE, _HOUR, _DAY, _MONTH, _WEEKDAY, _ = FIELDS
_WEEKS = {nth: set(range(7 * nth - 6, min(7 * nth, 31) + 1)) for nth in range(1, 6)}

SOLAR = "It follows the sun, which no expression does."


def timing(schedule: Any, app: Celery, *, relative: bool) -> tuple[str, str]:
    """The expression and its zone."""
    # With neither setting Celery goes by the process's zone, which Django has set.
    zone = str(app.timezone) if app.conf.timezone or app.conf.enable_utc else settings.TIME_ZONE
    # By exact class, since a subclass may be due whenever it likes.
    match f"{type(schedule).__module__}.{type(schedule).__name__}":
        case "builtins.int" | "builtins.float":
            return _every(schedule, relative), zone
        case "datetime.timedelta":
            return _every(schedule / timedelta(seconds=1), relative), zone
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
            raise CannotMove(SOLAR)
        case other:
            raise CannotMove(f"Its schedule is a {other}, whose times only it knows.")


def _every(seconds: float, relative: bool) -> str:
    if relative and seconds == durations.DAY:  # Celery rounds it down to the local midnight.
        return "0 0 * * *"
    if relative and seconds > durations.DAY:
        raise CannotMove("It is relative, so it counts local midnights from its last run.")
    return f"@every {durations.spell(seconds)}"


def _expression(crontab: schedules.crontab) -> str:
    day = _spelled(crontab.day_of_month, _DAY)
    weekday = _spelled(crontab.day_of_week, _WEEKDAY, _day_name)
    if day != "*" and weekday != "*":
        day, weekday = "*", _nth_weekdays(crontab.day_of_month, crontab.day_of_week)
    minute, hour = _spelled(crontab.minute, _MINUTE), _spelled(crontab.hour, _HOUR)
    return f"{minute} {hour} {day} {_spelled(crontab.month_of_year, _MONTH)} {weekday}"


def _nth_weekdays(days: set[int], weekdays: set[int]) -> str:
    """Celery needs both day fields to match. Only `#` says that here, and only of whole weeks."""
    weeks = [nth for nth, week in _WEEKS.items() if week & days]
    if any(_WEEKS[nth] - days for nth in weeks):
        raise CannotMove(
            "It needs both the day of month and the weekday to match, where cron takes either. "
            "Schedule one of them, and check the other in the task."
        )
    return ",".join(f"{_day_name(day)}#{nth}" for day in sorted(weekdays) for nth in weeks)


def _spelled(values: set[int], field: Field, name: Callable[[int], str] = str) -> str:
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
