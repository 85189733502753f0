"""The values that a job's payload may hold besides JSON's own.

Each is stored as a plain string. What it was is kept apart, in a tree of the payload's shape, so
that no string or dict can pass for one. The leaves of that tree are tags, such as "uuid" or
"datetime 1 Europe/Berlin", which has a fold and a zone.
"""

from collections.abc import Callable
from contextlib import suppress
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from typing import Any, NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo

from django.utils.dateparse import parse_duration
from django.utils.duration import duration_iso_string


class _Kind(NamedTuple):
    type: type
    write: Callable[[Any], str]
    read: Callable[[str], Any]


_KINDS = {
    "uuid": _Kind(UUID, UUID.__str__, UUID),
    "decimal": _Kind(Decimal, Decimal.__str__, Decimal),
    "datetime": _Kind(datetime, datetime.isoformat, datetime.fromisoformat),  # It is also a date.
    "date": _Kind(date, date.isoformat, date.fromisoformat),
    "time": _Kind(time, time.isoformat, time.fromisoformat),
    "timedelta": _Kind(timedelta, duration_iso_string, parse_duration),
}
TYPES = tuple(kind.type for kind in _KINDS.values())


def to_text(value: Any) -> tuple[str, str]:
    """One of TYPES as a string and a tag. Raises ValueError if it would not come back the same."""
    tag, kind = next(each for each in _KINDS.items() if isinstance(value, each[1].type))
    text = kind.write(value)
    if isinstance(value, datetime | time):
        zone = value.tzinfo.key if isinstance(value.tzinfo, ZoneInfo) else None
        if not (zone or isinstance(value.tzinfo, timezone | None)):
            raise ValueError(
                f"has a zone of the type {type(value.tzinfo).__name__}, which cannot be kept. "
                "Convert it to a ZoneInfo or to UTC."
            )
        tag = f"{tag} {value.fold} {zone or ''}".rstrip().removesuffix(" 0")
    if type(value) is not kind.type and _from_text(text, tag) != value:
        raise ValueError(f"is a {type(value).__name__}, which holds more than a {tag.split()[0]}.")
    return text, tag


def restore(value: Any, tags: Any) -> Any:
    """`value` with its types back, in place. What has been edited out of shape stays as it is."""
    with suppress(ArithmeticError, LookupError, OSError, TypeError, ValueError):
        if isinstance(tags, str) and isinstance(value, str):
            return value if (typed := _from_text(value, tags)) is None else typed
        for step, below in tags.items() if isinstance(tags, dict) else ():
            with suppress(LookupError):
                place = int(step) if isinstance(value, list) else step
                value[place] = restore(value[place], below)
    return value


def _from_text(text: str, tag: str) -> Any:
    name, *details = tag.split(" ", 2)
    value = _KINDS[name].read(text)
    if details:
        zone = ZoneInfo(details[1]) if details[1:] else value.tzinfo
        value = value.replace(tzinfo=zone, fold=int(details[0]))
    return value
