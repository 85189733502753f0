"""`{scheduled_for}` in a command's arguments, which tells it the time that it is running for."""

import re
import shlex
from datetime import datetime, timedelta
from typing import Any

from . import registry
from .commands import CommandHandler, split_arguments

_PLACEHOLDER = re.compile(r"\{scheduled_for(?:([+-][0-9]{1,4})d)?(?::([^{}]+))?\}")

REMEDY = (
    "Put {scheduled_for:%Y-%m-%d} or {scheduled_for} in its args, or write a @job that reads "
    "current_job().scheduled_for and calls call_command."
)


def fill(payload: Any, due: datetime) -> Any:
    """A command's payload with its placeholders replaced. `due` must be in the schedule's zone."""

    def replace(found: re.Match[str]) -> str:
        time = due + timedelta(days=int(found[1] or 0))  # Aware times add by the wall clock.
        return time.strftime(found[2]) if found[2] else time.isoformat(timespec="seconds")

    filled = [
        _PLACEHOLDER.sub(replace, each) if type(each) is str else each for each in _words(payload)
    ]
    return payload | {"args": shlex.join(filled) if type(payload["args"]) is str else filled}


def has_placeholder(job_name: str, payload: Any) -> bool:
    # A process that lacks the handler cannot tell whether it is a command, and assumes so.
    handler = registry.handlers.get(job_name)
    may_be_command = handler is None or isinstance(handler, CommandHandler)
    return may_be_command and any(_PLACEHOLDER.search(str(each)) for each in _words(payload))


def ignores_due_time(job_name: str, payload: Any) -> bool:
    """Whether this is a command that would do the same for every due time that it ran for."""
    is_command = isinstance(registry.handlers.get(job_name), CommandHandler)
    return is_command and not has_placeholder(job_name, payload)


def _words(payload: Any) -> list[Any]:
    args = payload.get("args") if isinstance(payload, dict) else None
    if not isinstance(args, str):
        return list(args) if isinstance(args, list | tuple) else []
    try:
        return split_arguments(args)
    except ValueError:  # The job fails with that error as it starts.
        return []
