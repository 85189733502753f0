"""How a schedule differs from its declaration in code."""

import json
from contextlib import suppress
from datetime import UTC
from os.path import commonprefix
from typing import Any, NamedTuple

from django.utils.text import Truncator, capfirst
from django.utils.translation import gettext

from ...cron import instants
from ...engine.schedules.definitions import FIELDS, fields_of, read_declared
from ...engine.schedules.merge import edited_fields
from ...exceptions import InvalidInputError
from ...handlers.registry import masked_payload
from ...models import JobSchedule
from ...util import durations
from .. import display


class Difference(NamedTuple):
    field: str
    label: str
    in_code: str
    here: str


def is_declared(schedule: JobSchedule) -> bool:
    declared = read_declared(schedule.declared)
    return bool(declared) and declared.keys() <= set(FIELDS) and schedule.retired_at is None


def edits(schedule: JobSchedule) -> dict[str, Any]:
    """The stored value of each field that differs from the declaration."""
    if not is_declared(schedule):
        return {}
    edited = edited_fields(read_declared(schedule.declared), fields_of(schedule))
    return {name: getattr(schedule, name) for name in edited}


def differences(schedule: JobSchedule) -> list[Difference]:
    declared = read_declared(schedule.declared)
    return [
        Difference(
            name,
            capfirst(getattr(JobSchedule, name).field.verbose_name),
            *contrast(name, *(as_shown(schedule, name, each) for each in (declared[name], value))),
        )
        for name, value in edits(schedule).items()
    ]


def as_shown(schedule: JobSchedule, name: str, value: Any) -> Any:
    return masked_payload(schedule.job_name, value) if name == "payload" else value


def contrast(name: str, one: Any, other: Any) -> tuple[str, str]:
    """Shorten two values for display, starting just before their first difference."""
    texts = [_as_text(name, value) for value in (one, other)]
    same = len(commonprefix(texts))  # noqa: RUF071 (these are not paths)
    start = same - 40 if same > 150 else 0
    first, second = (Truncator("…" * bool(start) + text[start : start + 201]) for text in texts)
    return first.chars(200), second.chars(200)


def _as_text(name: str, value: Any) -> str:
    if value is None or value == "":
        return gettext("(not set)")
    if name in ("starts_at", "ends_at"):
        with suppress(InvalidInputError):  # A declaration stores it as text.
            return display.time_text(instants.clean(name, value, UTC))
    if isinstance(value, float):
        return durations.spell(value)
    if name != "payload" and isinstance(value, str):
        return value
    return json.dumps(value, ensure_ascii=False, default=str)
