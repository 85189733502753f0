"""How a job is queued and run. Each option comes from the call, the handler or its default.

Validation, inheritance, the settings, the form, the API and the tasks backend all follow OPTIONS.
"""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from typing import Any, Literal, NamedTuple, TypedDict

from django.utils.translation import gettext_lazy as _

from ..exceptions import InvalidInputError, did_you_mean
from . import limits, values
from .limits import Limit
from .text import abridged
from .values import Duration

DEFAULT_QUEUE = "default"


Exceptions = type[BaseException] | tuple[type[BaseException], ...]


def _exceptions(option: str, value: Any) -> Exceptions:
    classes = tuple(value) if isinstance(value, tuple | list) else (value,)
    for each in classes:
        if not (isinstance(each, type) and issubclass(each, BaseException)):
            raise InvalidInputError(option, f"{abridged(each)} is not an exception class.")
    return classes


@dataclass(frozen=True)
class Option:
    label: Any
    clean: Callable[[str, object], Any]  # Checks its type and its bounds.
    default: Any
    help: Any = ""
    has_setting: bool = False  # Its name in capitals is a key of CRON_JOBS.
    scope: Literal["enqueue", "claim", "handler"] = "claim"


# An option's scope says when it is decided. "enqueue": then, for good. "claim": a job or a schedule
# stores it only if it was given, and each claim otherwise takes the handler's current value.
# "handler": by the handler's code alone, so no table has it.
_with_setting = partial(Option, has_setting=True)
OPTIONS = {
    "queue": Option(_("queue"), values.name, DEFAULT_QUEUE, scope="enqueue"),
    "priority": Option(_("priority"), values.integer, 0, _("Higher runs first."), scope="enqueue"),
    "max_attempts": _with_setting(_("max attempts"), partial(values.integer, minimum=1), 3),
    "retry_delay": _with_setting(_("retry delay"), values.seconds, 10.0, _("Such as 30s or 10m.")),
    "timeout": _with_setting(
        _("timeout"), values.seconds, 3600.0, _("Such as 90s or 1h30m; 0 is none.")
    ),
    "start_within": Option(
        _("start within"), values.seconds, 0.0, _("Skip a job that has not begun by then.")
    ),
    "max_retry_delay": _with_setting(_("max retry delay"), values.seconds, 3600.0, scope="handler"),
    "fresh_process": Option(_("fresh process"), values.boolean, False, scope="handler"),
    "retry_on": Option(_("retry on"), _exceptions, BaseException, scope="handler"),
    "limit": Option(_("limit"), limits.clean, None, scope="handler"),
}
STORED = [name for name, each in OPTIONS.items() if each.scope != "handler"]
OVERRIDABLE = [name for name, each in OPTIONS.items() if each.scope == "claim"]
FOLLOWING_THE_CODE = [name for name, each in OPTIONS.items() if each.scope != "enqueue"]


class Options(TypedDict, total=False):
    """STORED as callers write them. None means the same as leaving one out."""

    queue: str | None
    priority: int | None
    max_attempts: int | None
    retry_delay: Duration | None
    timeout: Duration | None
    start_within: Duration | None


class EnqueueOptions(Options, total=False):
    run_at: datetime | None
    delay: Duration | None
    unique_key: str | None


class HandlerOptions(Options, total=False):
    max_retry_delay: Duration | None
    fresh_process: bool | None
    retry_on: Exceptions | None
    limit: Limit | None


class Resolved(NamedTuple):
    """OPTIONS as they apply to one job, less the objects that only its handler can hold."""

    queue: str
    priority: int
    max_attempts: int
    retry_delay: float
    timeout: float
    start_within: float
    max_retry_delay: float
    fresh_process: bool


def clean(given: Mapping[str, object], known: Collection[str] = STORED) -> dict[str, Any]:
    """The options that were really given, checked, with durations in seconds."""
    for key in given.keys() - known:
        if key in OPTIONS and OPTIONS[key].scope == "handler":
            raise InvalidInputError(key, "only a handler has that option. Give it to @job.")
        raise InvalidInputError(key, f"there is no such option.{did_you_mean(key, known)}")
    return {key: OPTIONS[key].clean(key, each) for key, each in given.items() if each is not None}


def set_on(row: object, names: Collection[str] = STORED) -> dict[str, Any]:
    """The options that a schedule, a job or a task has values of its own for."""
    return {name: value for name in names if (value := getattr(row, name, None)) is not None}
