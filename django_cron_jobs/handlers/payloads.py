"""Payloads and results: JSON that every database returns unchanged.

A job's payload may also hold UUIDs, decimals, dates, times and durations. Each is stored as a plain
string. Its type goes in a separate tree of the payload's shape, so that no user's string or dict
can be mistaken for one. The leaves of that tree are tags, such as "uuid", or "datetime 1
Europe/Berlin" with a fold and a zone.
"""

import itertools
import json
import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from typing import Any, NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo

from django.db.models import Model, QuerySet
from django.utils.dateparse import parse_duration
from django.utils.duration import duration_iso_string

from ..exceptions import InvalidInputError
from ..util.text import UNSTORABLE, abridged, clip, escape

Payload = dict[str, Any]
# A payload holds keyword arguments. A task's positional ones go under this key, which no parameter
# can have.
POSITIONAL = "*args"

MAX_BYTES = 1024 * 1024
MAX_META_BYTES = 8 * 1024
MAX_DEPTH = 30  # MariaDB's JSON check gives up at 32.
_MAX_INTEGER_BITS = 14_000  # Python reads and writes no integer of over 4,300 digits.
_ENCODER = json.JSONEncoder(default=lambda value: _to_text(value)[0])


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
_TYPES = tuple(kind.type for kind in _KINDS.values())


def clean(payload: object) -> Payload:
    """A private copy of a payload of plain JSON, such as a schedule's."""
    copy: Payload = plain_json("payload", _as_dict(payload))
    return copy


def check(payload: object) -> None:
    _Walk("payload").check(_as_dict(payload), ())


def clean_with_types(payload: object) -> tuple[Payload, dict[str, Any] | None]:
    """A copy of a job's payload with typed values as strings, and the tree of their tags."""
    return with_types("payload", _as_dict(payload))


def with_types(field: str, value: object) -> tuple[Any, Any]:
    """`clean_with_types`, for any value."""
    walk = _Walk(field, takes_types=True)
    return walk.copy(value), walk.tags or None


def clean_meta(meta: object) -> Payload | None:
    """A private copy, or None if it is empty."""
    if not isinstance(meta, dict | None):
        raise InvalidInputError("meta", f"{abridged(meta)} is not a dict.")
    return _Walk("meta", most_bytes=MAX_META_BYTES).copy(meta) if meta else None


def plain_json(field: str, value: object) -> Any:
    return _Walk(field).copy(value)


def as_result(returned: object) -> Any:
    """A copy in which typed values are strings, and what JSON cannot hold is described.

    Raises InvalidInputError if it is too large.
    """
    return plain_json("result", _storable(returned, 0, iter(range(MAX_BYTES // 2))))


def _storable(value: object, depth: int, budget: Iterator[int]) -> Any:
    if next(budget, None) is None:  # Stop early at a huge value, or one that contains itself.
        raise _Walk("result").too_large()
    if isinstance(value, _TYPES):
        return next(kind.write(value) for kind in _KINDS.values() if isinstance(value, kind.type))
    if isinstance(value, dict | list | tuple) and depth >= MAX_DEPTH:
        return f"<a {type(value).__name__} that is nested too deep>"
    if isinstance(value, dict):
        return {_as_key(key): _storable(each, depth + 1, budget) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_storable(each, depth + 1, budget) for each in value]
    if isinstance(value, str):
        return escape(UNSTORABLE, value)
    return describe(value) if _problem_with(value) else value


def describe(value: object) -> str:
    try:
        # The repr of a queryset would run a query.
        return (
            f"<QuerySet of {value.model.__name__}>"
            if isinstance(value, QuerySet)
            else clip(abridged(value, 200), 2000)
        )
    except Exception:
        return f"<{type(value).__name__}>"


def _as_key(key: object) -> str:
    plain = describe(key) if isinstance(key, tuple) else _storable(key, 0, itertools.count())
    return plain if isinstance(plain, str) else json.dumps(plain)


def _as_dict(payload: object) -> Payload:
    if not isinstance(payload, dict | None):
        raise InvalidInputError(
            "payload", f"{abridged(payload)} is not a dict of the handler's keyword arguments."
        )
    return payload or {}


def read_json(stored: str) -> Any:
    try:
        return json.loads(stored)
    except (ValueError, RecursionError):
        return stored  # Damaged by SQL. Returned as text, it fails its own job and no other.


def canonical(value: object) -> str:
    """Text that is equal for equal JSON. Python itself would call 1 and True the same."""
    return json.dumps(value, sort_keys=True, default=str, skipkeys=True)


def _to_text(value: Any) -> tuple[str, str]:
    """A typed value as a string and a tag. Raises ValueError if it cannot be restored exactly."""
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
    """Turn tagged strings back into their types, in place. One that no longer fits stays text."""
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


class _Walk:
    """Checks each value in a JSON document, and stops as soon as a limit is passed."""

    def __init__(
        self, field: str, *, takes_types: bool = False, most_bytes: int = MAX_BYTES
    ) -> None:
        self.field, self.takes_types = field, takes_types
        self.room = self.most_bytes = most_bytes
        self.tags: Any = {}

    def copy(self, value: object) -> Any:
        self.check(value, ())
        encoded = _ENCODER.encode(value)
        if len(encoded) > self.most_bytes:
            raise self.too_large()
        return json.loads(encoded)

    def check(self, value: object, path: tuple[str | int, ...]) -> None:
        self.room -= 2
        if isinstance(value, str):
            self.room -= len(value)
        elif isinstance(value, int) and 64 < value.bit_length() <= _MAX_INTEGER_BITS:
            self.room -= value.bit_length() * 3 // 10  # Its digits, which are slow to write.
        if self.room < 0:
            raise self.too_large()
        if isinstance(value, dict | list | tuple):
            self.check_container(value, path)
        elif self.takes_types and isinstance(value, _TYPES):
            self.tag(value, path)
        elif problem := _problem_with(value):
            raise self.refuse(path, problem)

    def tag(self, value: object, path: tuple[str | int, ...]) -> None:
        try:
            text, tag = _to_text(value)
        except ValueError as error:
            raise self.refuse(path, str(error)) from None
        self.room -= len(text)
        if not path:
            self.tags = tag
            return
        branch = self.tags
        for step in path[:-1]:
            branch = branch.setdefault(str(step) if isinstance(step, int) else step, {})
        branch[str(path[-1]) if isinstance(path[-1], int) else path[-1]] = tag

    def check_container(self, container: Any, path: tuple[str | int, ...]) -> None:
        if len(path) >= MAX_DEPTH:
            raise self.refuse(path[:1], f"is nested more than {MAX_DEPTH} levels deep.")
        if not isinstance(container, dict):
            for index, item in enumerate(container):
                self.check(item, (*path, index))
            return
        for key, item in container.items():
            if not isinstance(key, str):
                raise self.refuse(path, f"has the key {abridged(key)}. Keys must be strings.")
            self.check(key, (*path, key))
            self.check(item, (*path, key))

    def refuse(self, path: tuple[str | int, ...], problem: str) -> InvalidInputError:
        place = "".join(f"[{step!r:.100}]" for step in path)
        return InvalidInputError(self.field, f"{self.field}{place} {problem}")

    def too_large(self) -> InvalidInputError:
        size = "1 MiB" if self.most_bytes == MAX_BYTES else f"{self.most_bytes // 1024} KiB"
        return self.refuse((), f"is over the size limit of {size}. Store the data and pass its id.")


def _problem_with(value: object) -> str | None:
    match value:
        case str() if UNSTORABLE.search(value):
            return "contains NUL or a lone surrogate. Encode binary data as base64."
        case float() if not math.isfinite(value):
            return f"is {value}, which JSON cannot hold. Pass None or a string."
        case int() if value.bit_length() > _MAX_INTEGER_BITS:
            return "is too large a number. Pass it as a string."
        case None | str() | float() | int():
            return None
        case Model():
            hint = "Pass its primary key, and load it in the handler."
        case date() | time():
            hint = "Pass its isoformat()."
        case set() | frozenset():
            hint = "Pass a list."
        case _:
            hint = "Pass a string, number, boolean, list, dict or None."
    return f"is a {type(value).__name__}, which is not JSON. {hint}"
