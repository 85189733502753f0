"""Printing a plan as Python code that declares its schedules."""

import json
import re
from collections.abc import Iterator

from ..util.text import one_line
from .plan import Plan

_WIDTH = 88
_INDENT = "    "
_CONSTANTS = {"true": "True", "false": "False", "null": "None"}
_STRING_OR_CONSTANT = re.compile(r'"(?:[^"\\]|\\.)*+"|true|false|null')


def module(plan: Plan) -> Iterator[str]:
    if not plan.entries:
        return
    yield "# For the jobs.py of an installed app."
    limit = "Limit, " if plan.limits else ""
    yield f"from {plan.registrar.module} import {limit}{plan.registrar.function}"
    yield "from django_cron_jobs.models import JobSchedule"
    yield ""
    yield from (registration(plan, name) for name in plan.job_names)
    yield ""
    for entry in plan.entries:
        yield "JobSchedule.objects.upsert("
        for key, value in entry.arguments.items():
            yield from _argument("" if key == "name" else f"{key}=", value)
        yield ")"


def registration(plan: Plan, job_name: str) -> str:
    name = plan.limits.get(job_name)
    limit = f", limit=Limit({_literal(name)}, running=1)" if name else ""
    return f"{plan.registrar.function}({_literal(job_name)}{limit})"


def comments_on_what_is_left(plan: Plan) -> Iterator[str]:
    for source, reason in plan.left:
        yield from ("", f"# Left: {one_line(source)}", f"# {one_line(reason)}")


def _argument(label: str, value: object) -> list[str]:
    """The lines of one argument: a single line if it fits, and otherwise one for each item."""
    line = f"{_INDENT}{label}{_literal(value)},"
    if len(line) <= _WIDTH:
        return [line]
    return [_INDENT + each for each in f"{label}{_literal(value, _INDENT)},".split("\n")]


def _literal(value: object, indent: str | None = None) -> str:
    """JSON is Python, except for its constants. Unlike `repr`, it has a formatter's quotes."""
    text = json.dumps(value, ensure_ascii=False, indent=indent, default=str)
    return _STRING_OR_CONSTANT.sub(lambda match: one_line(_CONSTANTS.get(match[0], match[0])), text)
