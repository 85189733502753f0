"""How a job is queued and run. Each option comes from the call, the handler or its default.

Validation, inheritance, the settings, the form, the API and the tasks backend all follow OPTIONS.
"""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, TypedDict

from django.utils.translation import gettext_lazy as _

from ..exceptions import InvalidInputError, did_you_mean
from . import values
from .values import Duration

DEFAULT_QUEUE = "default"


@dataclass(frozen=True)
class Option:
    label: Any
    clean: Callable[[str, object], Any]  # Checks its type and its bounds.
    default: Any
    help: Any = ""
    has_setting: bool = False  # Its name in capitals is a key of CRON_JOBS.
    # Otherwise a job stores it only if given, and each claim takes the handler's current value.
    is_fixed_at_enqueue: bool = False


_fixed, _with_setting = partial(Option, is_fixed_at_enqueue=True), partial(Option, has_setting=True)
OPTIONS = {
    "queue": _fixed(_("queue"), values.name, DEFAULT_QUEUE),
    "priority": _fixed(_("priority"), values.integer, 0, _("Higher runs first.")),
    "max_attempts": _with_setting(_("max attempts"), partial(values.integer, minimum=1), 3),
    "retry_delay": _with_setting(_("retry delay"), values.seconds, 10.0, _("In seconds.")),
    "timeout": _with_setting(_("timeout"), values.seconds, 3600.0, _("In seconds; 0 is no limit.")),
}
FOLLOWING_THE_CODE = [name for name, each in OPTIONS.items() if not each.is_fixed_at_enqueue]


class Options(TypedDict, total=False):
    """OPTIONS as callers write them. None means the same as leaving one out."""

    queue: str | None
    priority: int | None
    max_attempts: int | None
    retry_delay: Duration | None
    timeout: Duration | None


class Resolved(NamedTuple):
    """OPTIONS as they apply to one job."""

    queue: str
    priority: int
    max_attempts: int
    retry_delay: float
    timeout: float


def clean(given: Mapping[str, object], known: Collection[str] = OPTIONS) -> dict[str, Any]:
    """The options that were really given, checked, with durations in seconds."""
    for key in given.keys() - known:
        raise InvalidInputError(key, f"there is no such option.{did_you_mean(key, known)}")
    return {key: OPTIONS[key].clean(key, each) for key, each in given.items() if each is not None}


def set_on(row: object, names: Collection[str] = OPTIONS) -> dict[str, Any]:
    """The options that a schedule, a job or a task has values of its own for."""
    return {name: value for name in names if (value := getattr(row, name, None)) is not None}
