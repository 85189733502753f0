"""Whether a command would do the same in a worker, which has its own variables and folder.

The importing process stands for the worker. What all entries have in common is taken to be this
project's set-up, because the import may run on another machine than cron did.
"""

import os
import sys
from collections.abc import Mapping
from pathlib import Path

from ...handlers.commands import foreign_option
from ...util.text import abridged
from ..plan import CannotMove
from .commands import Call
from .shell import unmark

# These are for cron, the shell or Python's buffers. Django sets TZ anew, and `foreign_option`
# checks the settings.
_MAY_DIFFER = {
    *("CRON_TZ", "MAILTO", "MAILFROM", "CONTENT_TYPE", "CONTENT_TRANSFER_ENCODING", "RANDOM_DELAY"),
    *("SHELL", "PATH", "PYTHONUNBUFFERED", "PYTHONDONTWRITEBYTECODE"),
    *("TZ", "DJANGO_SETTINGS_MODULE"),
}


class Surroundings:
    def __init__(self, calls: list[Call]) -> None:
        self._is_alone = len(calls) == 1
        self._have_one_source = len({tuple(call.sources) for call in calls}) == 1
        self._have_one_folder = len(set(map(_folder, calls)) - {None}) == 1
        variables = [set(call.environment.items()) for call in calls]
        self._shared = set.intersection(*variables) if calls else set()

    def require_like_the_workers(self, call: Call, from_file: Mapping[str, str]) -> None:
        if option := foreign_option(call.args, call.environment):
            raise CannotMove(
                f"Its {unmark(option)} is not the worker's. Import it in that project."
            )
        folder = _folder(call)
        is_elsewhere = folder and folder != _own_folder()
        if is_elsewhere and (not self._have_one_folder or os.path.exists(f"{folder}/manage.py")):
            raise CannotMove(
                f"It runs in {_spelled(call)}, which may hold another project. Import it "
                "there, or from a copy of the crontab that has only this project's lines."
            )
        if call.sources and not self._have_one_source:
            raise CannotMove(
                f"It gets its variables from {abridged(' '.join(call.sources), 60)}, unlike "
                "other entries. If they are the worker's, import such lines by themselves."
            )
        for name, value in call.environment.items():
            # An only entry shares nothing but the file's variables. A computed value changes.
            is_common = (name, value) in self._shared and (
                (name, value) in from_file.items() or not (self._is_alone or _is_computed(value))
            )
            is_the_workers = os.environ.get(name) == (value and unmark(value))
            if not (name in _MAY_DIFFER or is_common or is_the_workers):
                raise CannotMove(
                    f"It has its own value for {abridged(name)}, and a job has the worker's. "
                    "Give the command an argument for that, or write a @job."
                )


def _is_computed(value: str | None) -> bool:
    return "$(" in (value or "") or "`" in (value or "")


def _spelled(call: Call) -> str:
    return f"~{call.user}{call.folder[1:]}" if call.folder.split("/")[0] == "~" else call.folder


def _folder(call: Call) -> str | None:
    """The project's folder, if the line names one."""
    return None if call.folder == "~" else os.path.realpath(os.path.expanduser(_spelled(call)))


def _own_folder() -> str:
    script = Path(sys.argv[0])
    return os.path.realpath(script.parent if script.name == "manage.py" else ".")
