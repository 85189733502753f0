"""A three-way merge: what code declared before, what it declares now, and the row."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ..core.payloads import canonical
from ..exceptions import InvalidScheduleError
from .definitions import Definition

if TYPE_CHECKING:
    from ..models.schedule import JobSchedule


def edited_fields(schedule: JobSchedule) -> list[str]:
    """The fields in which a declared schedule differs from what code last declared."""
    return [
        name
        for name, value in _declared(schedule).items()
        if canonical(value) != canonical(getattr(schedule, name))
    ]


def merge(schedule: JobSchedule, definition: Definition) -> list[str]:
    """Give code the fields that it has changed. Returns those where that overrules an operator."""
    before, edited = schedule.declared or {}, set(edited_fields(schedule))
    wanted = definition.stored_values()
    changed = {
        name
        for name, value in wanted.items()
        if name not in before or canonical(value) != canonical(before[name])
    }
    if "enabled" in changed and before and not schedule.enabled:
        edited.add("enabled")  # Code had no opinion, so the pause was an operator's.
    had = {name: canonical(getattr(schedule, name)) for name in edited}

    schedule.declared = vars(definition)
    _take(schedule, wanted, changed)
    while obstacles := _invalid_fields(schedule):
        _take(schedule, wanted, obstacles)
    return sorted(name for name in edited if canonical(getattr(schedule, name)) != had[name])


def _declared(schedule: JobSchedule) -> dict[str, Any]:
    declared = dict(schedule.declared or {})
    if declared.get("enabled") is None:
        declared.pop("enabled", None)
    return declared


def _take(schedule: JobSchedule, wanted: dict[str, Any], names: set[str]) -> None:
    for name in names:
        setattr(schedule, name, wanted[name])
    if "enabled" in names:
        schedule.last_error = ""


def _invalid_fields(schedule: JobSchedule) -> set[str]:
    """An edit that cannot stand beside the new declaration has to give way."""
    try:
        schedule.definition()
    except InvalidScheduleError as error:
        pairs = ({"cron", "timezone"}, {"allow_overlap", "unique_key"})
        return next((pair for pair in pairs if error.field in pair), {error.field})
    return set()
