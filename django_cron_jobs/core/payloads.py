"""Payloads and results: plain JSON that comes back equal from every database."""

import json
import math
from datetime import date, time
from typing import Any

from django.db.models import Model

from ..exceptions import InvalidInputError
from . import payload_types
from .text import UNSTORABLE, abridged

Payload = dict[str, Any]

MAX_BYTES = 1024 * 1024
MAX_DEPTH = 30  # MariaDB's JSON check gives up at 32.
_MAX_INTEGER_BITS = 14_000  # Python reads and writes no integer of over 4,300 digits.
_ENCODER = json.JSONEncoder(default=lambda value: payload_types.to_text(value)[0])


def clean(payload: object) -> Payload:
    """A private copy of a payload of plain JSON, such as a schedule's."""
    copy: Payload = plain_json("payload", _as_dict(payload))
    return copy


def check(payload: object) -> None:
    _Walk("payload").check(_as_dict(payload), ())


def clean_with_types(payload: object) -> tuple[Payload, dict[str, Any] | None]:
    """The same for a job's, and the tree of the types that are stored as strings in it."""
    walk = _Walk("payload", takes_types=True)
    return walk.copy(_as_dict(payload)), walk.tags or None


def plain_json(field: str, value: object) -> Any:
    return _Walk(field).copy(value)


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
        return stored  # Only SQL can have stored it. As text, it fits no handler.


def canonical(value: object) -> str:
    """Text that is equal for equal JSON. Python itself would call 1 and True the same."""
    return json.dumps(value, sort_keys=True, default=str, skipkeys=True)


class _Walk:
    """Visits each value, and stops as soon as a limit is passed."""

    def __init__(self, field: str, *, takes_types: bool = False) -> None:
        self.field, self.takes_types = field, takes_types
        self.room = MAX_BYTES
        self.tags: dict[str, Any] = {}

    def copy(self, value: object) -> Any:
        self.check(value, ())
        encoded = _ENCODER.encode(value)
        if len(encoded) > MAX_BYTES:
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
        elif self.takes_types and isinstance(value, payload_types.TYPES):
            self.tag(value, path)
        elif problem := _problem_with(value):
            raise self.refuse(path, problem)

    def tag(self, value: object, path: tuple[str | int, ...]) -> None:
        try:
            text, tag = payload_types.to_text(value)
        except ValueError as error:
            raise self.refuse(path, str(error)) from None
        self.room -= len(text)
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
        return self.refuse((), "is over the size limit of 1 MiB. Store the data and pass its id.")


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
