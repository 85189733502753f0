"""How a schedule differs from its declaration in code."""

from typing import Any, NamedTuple

from django.utils.text import Truncator, capfirst
from django.utils.translation import gettext

from ...models import JobSchedule
from ...scheduling.definitions import FIELDS
from ...scheduling.merging import edited_fields
from .. import display


class Difference(NamedTuple):
    field: str
    label: str
    in_code: str
    here: str


def is_declared(schedule: JobSchedule) -> bool:
    declared = schedule.declaration
    return bool(declared) and declared.keys() <= set(FIELDS) and schedule.retired_at is None


def differences(schedule: JobSchedule) -> list[Difference]:
    if not is_declared(schedule):
        return []
    declared = schedule.declaration
    return [
        Difference(
            name,
            capfirst(getattr(JobSchedule, name).field.verbose_name),
            _briefly(declared[name]),
            _briefly(getattr(schedule, name)),
        )
        for name in edited_fields(declared, schedule.fields())
    ]


def _briefly(value: Any) -> str:
    if value is None or value == "":
        return gettext("(not set)")
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    text = value if isinstance(value, str) else " ".join(display.masked_json(value).split())
    return Truncator(text[:201]).chars(200)
