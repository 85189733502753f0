"""A three-way merge of a schedule's fields: as code declared them before, as it does now, and
as they are in the row."""

from typing import NamedTuple

from ..core.payloads import canonical
from ..exceptions import InvalidScheduleError
from .definitions import Definition, Fields
from .timing import Timing

# The narrowest first, so that as few edits as possible give way.
_VALID_ONLY_TOGETHER = (
    {"allow_overlap", "unique_key"},
    {"cron", "timezone"},
    {"starts_at", "ends_at"},
    {"jitter"},
    {"jitter", "cron", "timezone"},
    {"starts_at", "ends_at", "cron", "timezone"},
    {"jitter", "starts_at", "ends_at", "cron", "timezone"},
)


class Merged(NamedTuple):
    changes: Fields
    overruled: list[str]  # The fields in which that replaces an operator's edit.


def edited_fields(declared: Fields, row: Fields) -> list[str]:
    return [
        name
        for name, value in declared.items()
        if canonical(value) != canonical(row[name]) and (name, value) != ("enabled", None)
    ]


def merge(before: Fields, definition: Definition, row: Fields) -> Merged:
    """Give code the fields that it has changed, and leave the others as they are."""
    wanted = definition.stored_values()
    changes = {
        name: value
        for name, value in wanted.items()
        if name not in before or canonical(value) != canonical(before[name])
    }
    edited = set(edited_fields(before, row))
    if "enabled" in changes and before and not row["enabled"]:
        edited.add("enabled")  # Code had no opinion, so the pause was an operator's.
    while obstacles := _obstacles(row, changes):
        changes |= {name: wanted[name] for name in obstacles}
    lost = [
        name for name in edited & changes.keys() if canonical(changes[name]) != canonical(row[name])
    ]
    return Merged(changes, sorted(lost))


def _obstacles(row: Fields, changes: Fields) -> set[str]:
    """An edit that cannot stand beside the new declaration has to give way."""
    try:
        timing = Timing.of(Definition.clean(row | changes))
        if changes.keys() & Timing._fields:
            timing.check_jitter()
    except InvalidScheduleError as error:
        groups = [each for each in (*_VALID_ONLY_TOGETHER, {error.field}) if error.field in each]
        return next(filter(None, (group - changes.keys() for group in groups)), set())
    return set()
