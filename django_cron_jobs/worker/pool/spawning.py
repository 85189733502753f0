"""Starting a child as a new interpreter, which loads the project for itself."""

import json
import os
import subprocess
import sys
from typing import NoReturn

import django
from django.apps import apps
from django.db import connections

from . import child, lifeline
from .child import Descriptors

_ORDERS = "CRON_JOBS_CHILD"
_BOOTSTRAP = (
    f"import json, os, sys; sys.path[:] = json.loads(os.environ['{_ORDERS}'])['path']; "
    f"from {__name__} import become_child; become_child()"
)


class Spawner:
    starts_at_once = max(2, os.cpu_count() or 1)  # More would only slow each other down.
    has_died = False

    def __init__(self, *, through_entry_script: bool, why: str) -> None:
        self.description = f"spawned, because {why}"
        self._command = ["-P", "-c", _BOOTSTRAP]
        if through_entry_script:  # So that whatever manage.py sets up holds for jobs too.
            main = sys.modules["__main__"]
            is_module = main.__spec__ and main.__spec__.parent
            entry = ["-m", main.__spec__.name] if is_module else [main.__file__]  # type: ignore[union-attr]
            self._command = [*entry, *sys.argv[1:]]

    def start(self, ends: Descriptors) -> subprocess.Popen[bytes]:
        orders = {
            "descriptors": ends,
            "path": [str(folder) for folder in sys.path],
            "argv": sys.argv,
            # A test runner renames databases in memory only, and its jobs must use those too.
            "databases": {alias: str(each["NAME"]) for alias, each in connections.settings.items()},
        }
        process = subprocess.Popen(
            [sys.executable, "-u", *self._command],
            env=os.environ | {_ORDERS: json.dumps(orders)},
            stdin=subprocess.DEVNULL,
            stdout=ends.output,
            stderr=ends.output,
            pass_fds=[each for each in ends if each != ends.lifeline_write],
            start_new_session=True,  # Out of reach of Ctrl-C, and killable as a group.
        )
        lifeline.tie((ends.lifeline_read, ends.lifeline_write), group=process.pid)
        return process

    def close(self) -> None:
        pass


def is_child() -> bool:
    return _ORDERS in os.environ


def become_child() -> NoReturn:
    orders = json.loads(os.environ.pop(_ORDERS))

    def load() -> None:
        sys.argv = orders["argv"]
        for alias, name in orders["databases"].items():
            connections.settings[alias]["NAME"] = name
        if not apps.ready:
            django.setup()

    child.main(Descriptors(*orders["descriptors"]), load)
