"""The three-way merge that lets a deploy keep operators' edits.

It compares a schedule's fields as code declared them before, as code declares them now, and as
they are in the row.
"""

from typing import NamedTuple

from ...cron.timing import Timing
from ...exceptions import InvalidScheduleError
from ...handlers.payloads import canonical
from .definitions import Definition, Fields

# Fields whose values can conflict. Smaller groups come first, so that fewer edits are overruled.
_VALID_ONLY_TOGETHER = (
    {"allow_overlap", "unique_key"},
    {"cron", "timezone"},
    {"starts_at", "ends_at"},
    {"on_day_off"},
    {"on_day_off", "calendar"},
    {"on_day_off", "cron", "timezone"},
    {"jitter"},
    {"jitter", "cron", "timezone"},
    {"starts_at", "ends_at", "cron", "timezone"},
    {"jitter", "starts_at", "ends_at", "cron", "timezone"},
)


class Merged(NamedTuple):
    changes: Fields
    overruled: list[str]  # The changed fields that an operator had edited.


def edited_fields(declared: Fields, row: Fields) -> list[str]:
    return [
        name
        for name, value in declared.items()
        if canonical(value) != canonical(row[name]) and (name, value) != ("enabled", None)
    ]


def merge(before: Fields, definition: Definition, row: Fields) -> Merged:
    """Take the fields that code has changed from `definition`, and leave the others alone."""
    wanted = definition.stored_values()
    changes = {
        name: value
        for name, value in wanted.items()
        if name not in before or canonical(value) != canonical(before[name])
    }
    edited = set(edited_fields(before, row))
    if "enabled" in changes and before and not row["enabled"]:
        edited.add("enabled")  # Code had not set it, so an operator paused the schedule.
    while conflicting := _conflicting_fields(row, changes):
        changes |= {name: wanted[name] for name in conflicting}
    lost = [
        name for name in edited & changes.keys() if canonical(changes[name]) != canonical(row[name])
    ]
    return Merged(changes, sorted(lost))


def _conflicting_fields(row: Fields, changes: Fields) -> set[str]:
    """The fields that must also follow the code, because the merged schedule is invalid."""
    try:
        timing = Timing.of(Definition.clean(row | changes))
        if changes.keys() & Timing._fields:
            timing.check_jitter()
    except InvalidScheduleError as error:
        groups = [each for each in (*_VALID_ONLY_TOGETHER, {error.field}) if error.field in each]
        return next(filter(None, (group - changes.keys() for group in groups)), set())
    return set()
