"""What the schedule form shows beside its fields: the next runs, and what each job does."""

import inspect
import re
from importlib.util import find_spec

from django.template.loader import render_to_string

from ...core import clock, registry
from ...cron import Timetable
from ...exceptions import InvalidScheduleError
from ...handlers.commands import CommandHandler

PREVIEWED_RUNS = 5

_CYCLES = (60, 60, 24, 31, 12, 7)  # Of each field, from the second to the day of the week.


def next_runs(cron: str, timezone: str) -> str:
    context: dict[str, object] = {}
    if cron.strip():
        try:
            timetable = Timetable.parse(cron, timezone.strip() or "UTC")
        except InvalidScheduleError as error:
            context = {"error": error.reason}
        else:
            runs = timetable.upcoming(clock.now(), PREVIEWED_RUNS)
            context = {
                "runs": runs,
                "zone": timetable.zone,
                "words": in_words(timetable.expression),
            }
    return render_to_string("django_cron_jobs/next_runs.html", context)


def in_words(expression: str) -> str:
    """Empty without the `describe` extra, and for what it cannot describe."""
    fields = expression.split()
    if expression.startswith("@") or _would_mislead(fields) or not find_spec("cron_descriptor"):
        return ""
    import cron_descriptor  # type: ignore[import-untyped]

    if len(fields) == 6:
        fields.append("*")  # Or it may take the last field for a year.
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
            "usage": _usage(handler),
            "doc": inspect.getdoc(handler.function),
            "options": registry.resolve_options(name),
        }
        for name, handler in sorted(registry.handlers.items())
    ]
    context = {"handlers": described, "chosen": chosen, "known": chosen in registry.handlers}
    return render_to_string("django_cron_jobs/handlers.html", context)


def _usage(handler: registry.Handler) -> str:
    if isinstance(handler, CommandHandler):
        return handler.usage()
    return f"{handler.name}{handler.signature.replace(return_annotation=inspect.Signature.empty)}"
