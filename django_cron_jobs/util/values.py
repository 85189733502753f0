"""Checks for single values. Each returns the clean value or raises InvalidInputError."""

import re
from collections.abc import Sequence
from datetime import timedelta
from typing import TypeGuard
from uuid import UUID

from ..exceptions import InvalidInputError, did_you_mean
from .text import UNSTORABLE, abridged

Duration = float | timedelta

MAX_NAME_LENGTH = 200
MAX_KEY_LENGTH = 255
MAX_INTEGER = 2**31 - 1
MAX_SECONDS = timedelta(days=36_500).total_seconds()


def seconds(field: str, value: object, *, minimum: float = 0) -> float:
    number = value.total_seconds() if isinstance(value, timedelta) else value
    if isinstance(number, bool) or not isinstance(number, int | float):
        raise _refuse(field, value, "is not a number of seconds or a timedelta")
    if not minimum <= number <= MAX_SECONDS:
        raise _refuse(field, value, f"is not between {minimum:g} seconds and 100 years")
    return float(number)


def integer(field: str, value: object, *, minimum: int = -MAX_INTEGER) -> int:
    if isinstance(value, bool) or not isinstance(value, int):
        raise _refuse(field, value, "is not a whole number")
    if not minimum <= value <= MAX_INTEGER:
        raise _refuse(field, value, f"is not between {minimum} and {MAX_INTEGER}")
    return int(value)


def boolean(field: str, value: object) -> bool:
    if not isinstance(value, bool):
        raise _refuse(field, value, "is not True or False")
    return value


def choice(field: str, value: object, *, choices: Sequence[str]) -> str:
    word = re.sub(r"[\W_]+", "-", str(value).strip().lower())
    if word not in choices:
        listed = f"{', '.join(map(repr, choices[:-1]))} or {choices[-1]!r}"
        hint = did_you_mean(word, choices)
        raise InvalidInputError(field, f"{abridged(value)} is not {listed}.{hint}")
    return word


def text(field: str, value: object, *, max_length: int) -> str:
    if not isinstance(value, str):
        raise _refuse(field, value, "is not a string")
    if len(value) > max_length:
        raise _refuse(field, value, f"is longer than {max_length} characters")
    if UNSTORABLE.search(value):
        raise _refuse(field, value, "contains NUL or a lone surrogate")
    return value


def name(field: str, value: object) -> str:
    typed = text(field, value, max_length=MAX_NAME_LENGTH)
    if not typed.strip():
        raise _refuse(field, value, "is empty")
    if typed != typed.strip():  # On a page it would look the same as the name without the space.
        raise _refuse(field, value, f"starts or ends with a space; use {typed.strip()!r}")
    return typed


def unique_key(value: object) -> str | None:
    if value is None:
        return None
    if value == "":
        raise _refuse("unique_key", value, "is empty; use None for no key")
    key = str(value) if isinstance(value, int | UUID) else value
    return text("unique_key", key, max_length=MAX_KEY_LENGTH)


def _refuse(field: str, value: object, problem: str) -> InvalidInputError:
    return InvalidInputError(field, f"{abridged(value)} {problem}.")


def is_seconds(stored: object) -> TypeGuard[float]:
    """Whether a stored value is a usable duration. SQL can put anything in a column."""
    return isinstance(stored, int | float) and 0 <= stored <= MAX_SECONDS
