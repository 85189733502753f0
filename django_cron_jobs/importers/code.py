"""A plan as lines of Python, laid out as a formatter would leave them."""

from collections.abc import Iterator

from ..util.text import one_line
from .plan import Plan

_WIDTH = 88
_INDENT = "    "


def module(plan: Plan) -> Iterator[str]:
    if not plan.entries:
        return
    yield "# For the jobs.py of an installed app."
    yield f"from {plan.registrar.module} import {plan.registrar.function}"
    yield "from django_cron_jobs.models import JobSchedule"
    yield ""
    yield from (f"{plan.registrar.function}({_literal(name)})" for name in plan.job_names)
    yield ""
    for entry in plan.entries:
        yield "JobSchedule.objects.upsert("
        for key, value in entry.arguments.items():
            yield from _item("" if key == "name" else f"{key}=", value, _INDENT)
        yield ")"


def comments_on_what_is_left(plan: Plan) -> Iterator[str]:
    for source, reason in plan.left:
        yield from ("", f"# Left: {one_line(source)}", f"# {one_line(reason)}")


def _item(label: str, value: object, indent: str) -> Iterator[str]:
    line = f"{indent}{label}{_literal(value)},"
    if len(line) <= _WIDTH or not (value and isinstance(value, dict | list)):
        yield line
        return
    opening, closing = "{}" if isinstance(value, dict) else "[]"
    yield f"{indent}{label}{opening}"
    for each in _labelled(value):
        yield from _item(*each, indent + _INDENT)
    yield f"{indent}{closing},"


def _literal(value: object) -> str:
    if isinstance(value, dict | list):
        items = ", ".join(label + _literal(each) for label, each in _labelled(value))
        return f"{{{items}}}" if isinstance(value, dict) else f"[{items}]"
    if isinstance(value, str) and '"' not in value:
        return f'"{repr(value)[1:-1]}"'
    return repr(value)


def _labelled(container: dict[str, object] | list[object]) -> list[tuple[str, object]]:
    if isinstance(container, dict):
        return [(f"{_literal(key)}: ", value) for key, value in container.items()]
    return [("", value) for value in container]
