"""The options of a job, each declared once.

An entry in one of these TypedDicts is the whole declaration. Type checkers read its type.
Validation, the tables' columns, the schedule form, the JSON documents and the django.tasks backend
read its `Option`. The TypedDict that holds it decides when its value is chosen.
"""

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache, partial
from types import SimpleNamespace
from typing import Annotated, Any, TypedDict, get_type_hints

from django.db import models
from django.utils.translation import gettext_lazy as _

from ..db.fields import NameField
from ..exceptions import InvalidInputError, did_you_mean
from ..util import conf, values
from ..util.text import abridged
from ..util.values import Duration
from . import limits
from .limits import Limit

DEFAULT_QUEUE = "default"

Exceptions = type[BaseException] | tuple[type[BaseException], ...]


@dataclass(frozen=True, eq=False)  # Annotated hashes it, which must not evaluate the lazy label.
class Option:
    clean: Callable[[str, object], Any]  # Returns the value to use, or raises InvalidInputError.
    default: Any = None  # If CRON_JOBS has a key of this name, that is the default instead.
    column: Callable[..., Any] | None = None  # Its model field, which also picks its form field.
    label: Any = ""
    help: Any = ""
    is_picklable: bool = True  # Otherwise claims leave it out, and only the handler has it.


def _clean_exceptions(option: str, value: Any) -> Exceptions:
    classes = tuple(value) if isinstance(value, tuple | list) else (value,)
    for each in classes:
        if not (isinstance(each, type) and issubclass(each, BaseException)):
            raise InvalidInputError(option, f"{abridged(each)} is not an exception class.")
    return classes


def _clean_permission(option: str, value: object) -> str:
    if not re.fullmatch(r"\w+\.\S+", name := values.name(option, value)):
        raise InvalidInputError(option, f"{abridged(name)} is not like 'shop.refund_order'.")
    return name


_name = partial(Option, values.name, column=partial(NameField, max_length=values.MAX_NAME_LENGTH))
_integer = partial(Option, values.integer, column=models.IntegerField)
_count = partial(Option, partial(values.integer, minimum=1), column=models.PositiveIntegerField)
_seconds = partial(Option, values.seconds, column=models.FloatField)


class _FixedAtEnqueue(TypedDict, total=False):
    """A job's row always has a value for these, because claims filter and sort by them."""

    queue: Annotated[str | None, _name(DEFAULT_QUEUE, label=_("queue"))]
    priority: Annotated[int | None, _integer(0, label=_("priority"), help=_("Higher runs first."))]


class Options(_FixedAtEnqueue, total=False):
    """A row stores these only if they were given. Otherwise each claim asks the handler."""

    max_attempts: Annotated[int | None, _count(label=_("max attempts"))]
    retry_delay: Annotated[
        Duration | None, _seconds(label=_("retry delay"), help=_("Such as 30s or 10m."))
    ]
    timeout: Annotated[
        Duration | None, _seconds(label=_("timeout"), help=_("Such as 90s or 1h30m; 0 is none."))
    ]
    start_within: Annotated[
        Duration | None,
        _seconds(0.0, label=_("start within"), help=_("Skip a job that has not begun by then.")),
    ]


class HandlerOptions(Options, total=False):
    """Only a handler can set these, so no table has them."""

    max_retry_delay: Annotated[Duration | None, Option(values.seconds)]
    fresh_process: Annotated[bool | None, Option(values.boolean, False)]
    atomic: Annotated[bool | None, Option(values.boolean, False)]
    retry_on: Annotated[
        Exceptions | None, Option(_clean_exceptions, BaseException, is_picklable=False)
    ]
    limit: Annotated[Limit | None, Option(limits.clean, is_picklable=False)]
    permission: Annotated[str | None, Option(_clean_permission, is_picklable=False)]


class EnqueueOptions(Options, total=False):
    run_at: datetime | None
    delay: Duration | None
    unique_key: str | None
    debounce: Duration | None
    meta: dict[str, Any] | None


OPTIONS: dict[str, Option] = {
    name: hint.__metadata__[0]
    for name, hint in get_type_hints(HandlerOptions, include_extras=True).items()
}
STORED = list(Options.__annotations__)
RESOLVED_AT_CLAIM = [name for name in OPTIONS if name not in _FixedAtEnqueue.__annotations__]
OVERRIDABLE = [name for name in STORED if name in RESOLVED_AT_CLAIM]
_UNPICKLABLE = [name for name, option in OPTIONS.items() if not option.is_picklable]


class Resolved(SimpleNamespace):
    """The options in force for one job, as attributes."""


def resolve(*layers: Mapping[str, Any]) -> Resolved:
    """The defaults, overridden by each of `layers` in turn."""
    merged = defaults(conf.settings()).copy()
    for layer in layers:
        merged.update(layer)
    for name in _UNPICKLABLE:
        del merged[name]
    return Resolved(**merged)


@lru_cache(maxsize=1)
def defaults(settings: conf.Settings) -> dict[str, Any]:
    return {name: getattr(settings, name, option.default) for name, option in OPTIONS.items()}


def clean(given: Mapping[str, object], known: Collection[str] = STORED) -> dict[str, Any]:
    """Check the options, and convert durations to seconds. None counts as not given."""
    for key in given.keys() - known:
        if key in OPTIONS and key not in STORED:
            raise InvalidInputError(key, "only a handler has that option. Give it to @job.")
        raise InvalidInputError(key, f"there is no such option.{did_you_mean(key, known)}")
    return {key: OPTIONS[key].clean(key, each) for key, each in given.items() if each is not None}


def set_on(row: object, names: Collection[str] = STORED) -> dict[str, Any]:
    """The options for which a schedule, a job or a task has a value of its own."""
    return {name: value for name in names if (value := getattr(row, name, None)) is not None}
