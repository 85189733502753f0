"""What the schedule form shows beside its fields: the next runs, and what each job does."""

import inspect
import re
from collections.abc import Mapping
from importlib.util import find_spec
from typing import Any

from django.template.loader import render_to_string
from django.utils.text import capfirst

from ...cron import Timetable, calendars, instants
from ...cron.fields import FIELDS
from ...cron.rules import Every, Once
from ...cron.timing import Timing
from ...cron.zones import TICK
from ...exceptions import InvalidInputError
from ...handlers import registry
from ...states import OnDayOff
from ...util import clock, durations
from ...util.text import tidy

PREVIEWED_RUNS = 5

_ON_DAYS_OFF: dict[str, str] = {
    OnDayOff.SKIP: "on working days only (%s)",
    OnDayOff.NEXT: "or on the next working day (%s)",
    OnDayOff.PREVIOUS: "or on the previous working day (%s)",
}
_CYCLES = [field.size for field in FIELDS[:6]]  # Without the year.


def next_runs(typed: Mapping[str, Any]) -> str:
    """Render the next runs. `typed` has a schedule's fields, as typed or as stored."""
    context: dict[str, object] = {}
    try:
        if timing := _read_timing(typed):
            timetable = timing.timetable
            timing.check_jitter()
            if timetable.calendar:
                calendars.check(timetable.calendar)
            is_paused, until = not typed.get("enabled", True), typed.get("paused_until")
            until = instants.clean("until", until, timetable.zone) if is_paused and until else None
            after = max(clock.now(), until - TICK) if until else clock.now()
            context = {
                "runs": [
                    (timetable.moved(due), due, timetable.why_off(due))
                    for due in timetable.upcoming(after, PREVIEWED_RUNS)
                ],
                "calendar": timetable.calendar,
                "is_paused": is_paused,
                "until": until,
                "zone": timetable.zone,
                "words": _describe(timetable),
                "offset": timing.name and timing.offset.total_seconds(),
            }
    except InvalidInputError as error:
        context = {"error": error.reason}
    return render_to_string("django_cron_jobs/next_runs.html", context)


def _read_timing(typed: Mapping[str, Any]) -> Timing | None:
    given = [typed.get(name) for name in Timing._fields]
    timing = Timing._make(
        [(tidy(each) if isinstance(each, str) else each) or None for each in given]
    )
    jitter: Any = timing.jitter
    if isinstance(jitter, str):
        jitter = durations.parse("jitter", jitter)
    tidied = timing._replace(
        name=timing.name or "",
        timezone=timing.timezone or "UTC",
        jitter=jitter,
        on_day_off=timing.on_day_off or OnDayOff.SKIP,
    )
    return tidied if timing.cron else None


def _describe(timetable: Timetable) -> str:
    match timetable.rule:
        case Every(period=period):
            words = f"Every {durations.spell(period.total_seconds())}"
        case Once():
            words = "Once"
        case _:
            words = in_words(timetable.expression)
    days_off = timetable.calendar and _ON_DAYS_OFF[timetable.on_day_off] % timetable.calendar
    return capfirst(", ".join(filter(None, [words, timetable.window_in_words(), days_off])))


def in_words(expression: str) -> str:
    """A cron expression in English. Empty without the `describe` extra, or if it would mislead."""
    fields = expression.split()
    if expression.startswith("@") or _would_mislead(fields) or not find_spec("cron_descriptor"):
        return ""
    import cron_descriptor  # type: ignore[import-untyped]

    if len(fields) == 6:
        fields.append("*")  # Add a year, or cron-descriptor may read the weekday as one.
    options = cron_descriptor.Options(use_24hour_time_format=True, locale_code="en_US")
    try:
        return str(cron_descriptor.get_description(" ".join(fields), options))
    except (cron_descriptor.FormatError, cron_descriptor.MissingFieldError):
        return ""


def _would_mislead(fields: list[str]) -> bool:
    """cron-descriptor calls */45 "every 45 minutes", and garbles 1-5#1."""
    cycles = _CYCLES[1:] if len(fields) == 5 else _CYCLES
    steps = [re.search(r"/([0-9]+)", field) for field in fields]
    uneven = any(step and cycle % int(step[1]) for step, cycle in zip(steps, cycles, strict=False))
    return uneven or any(re.search(r"-\w+#", field) for field in fields)


def handlers(chosen: str) -> str:
    described = [
        {
            "name": name,
            "usage": handler.usage(),
            "doc": inspect.getdoc(handler.function),
            "options": registry.resolve_options(name),
        }
        for name, handler in sorted(registry.handlers.items())
    ]
    context = {"handlers": described, "chosen": chosen, "known": chosen in registry.handlers}
    return render_to_string("django_cron_jobs/handlers.html", context)
