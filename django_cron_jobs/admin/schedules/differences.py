"""How a schedule differs from its declaration in code."""

import json
from datetime import datetime
from os.path import commonprefix
from typing import Any, NamedTuple

from django.utils.text import Truncator, capfirst
from django.utils.translation import gettext

from ...engine.schedules.definitions import FIELDS, digest, fields_of, read_declared
from ...engine.schedules.merge import edited_fields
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


def differences(schedule: JobSchedule) -> list[Difference]:
    if not is_declared(schedule):
        return []
    declared = read_declared(schedule.declared)
    return [
        Difference(
            name,
            capfirst(getattr(JobSchedule, name).field.verbose_name),
            *contrast(name, declared[name], getattr(schedule, name)),
        )
        for name in edited_fields(declared, fields_of(schedule))
    ]


def fingerprint(schedule: JobSchedule) -> str:
    """Of the edits that a page has shown, so that Reset undoes no other."""
    return digest({each.field: getattr(schedule, each.field) for each in differences(schedule)})


def contrast(name: str, one: Any, other: Any, *, reveal: bool = False) -> tuple[str, str]:
    """Both values in brief, from just before where they first differ."""
    texts = [_as_text(name, value, reveal) for value in (one, other)]
    same = len(commonprefix(texts))  # noqa: RUF071 (these are no paths)
    start = same - 40 if same > 150 else 0
    first, second = (Truncator("…" * bool(start) + text[start : start + 201]) for text in texts)
    return first.chars(200), second.chars(200)


def _as_text(name: str, value: Any, reveal: bool) -> str:
    if value is None or value == "":
        return gettext("(not set)")
    if isinstance(value, datetime):
        return str(value)  # As a declaration has it.
    if isinstance(value, float):
        return durations.spell(value)
    if name == "payload" or not isinstance(value, str):
        value = (
            json.dumps(value, ensure_ascii=False)
            if reveal
            else " ".join(display.masked_json(value).split())
        )
    return str(value)
