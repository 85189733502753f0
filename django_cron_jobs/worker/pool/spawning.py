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

_CHILD_CONFIG = "CRON_JOBS_CHILD"
_BOOTSTRAP = (
    f"import json, os, sys; sys.path[:] = json.loads(os.environ['{_CHILD_CONFIG}'])['path']; "
    f"from {__name__} import become_child; become_child()"
)


class Spawner:
    """Lives in the template."""

    starts_at_once = max(2, os.cpu_count() or 1)  # Loading a project is CPU-bound.

    def __init__(self, *, through_entry_script: bool) -> None:
        entry = ["-P", "-c", _BOOTSTRAP]
        if through_entry_script:  # Rerun manage.py, so that its set-up applies to jobs too.
            main = sys.modules["__main__"]
            is_module = main.__spec__ and main.__spec__.parent
            entry = ["-m", main.__spec__.name] if is_module else [str(main.__file__)]  # type: ignore[union-attr]
            entry += sys.argv[1:]
        self._command = [sys.executable, "-u", *_interpreter_options(), *entry]

    def prepare(self) -> None:
        """Each child does that for itself."""

    def start(self, fds: Descriptors, requests: int) -> int:
        config = {
            "descriptors": fds,
            "path": [str(folder) for folder in sys.path],
            "argv": sys.argv,
            # Pass the names on, because a test runner renames databases only in memory.
            "databases": {alias: str(each["NAME"]) for alias, each in connections.settings.items()},
        }
        process = subprocess.Popen(
            self._command,
            env=os.environ | {_CHILD_CONFIG: json.dumps(config)},
            stdin=subprocess.DEVNULL,
            stdout=fds.output,
            stderr=fds.output,
            pass_fds=[each for each in fds if each != fds.lifeline_write],
            start_new_session=True,  # Keeps Ctrl-C from the child, and lets its group be killed.
        )
        process.returncode = 0  # Keeps Popen from reaping the child, which the template does.
        lifeline.tie((fds.lifeline_read, fds.lifeline_write), group=process.pid)
        return process.pid


def _interpreter_options() -> list[str]:
    """The worker's own -O, -W and -X. Of the last, `subprocess` passes on only some."""
    extra = [name if value is True else f"{name}={value}" for name, value in sys._xoptions.items()]
    usual = subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]
    return [*usual, *(f"-X{option}" for option in extra)]


def is_child() -> bool:
    return _CHILD_CONFIG in os.environ


def become_child() -> NoReturn:
    config = json.loads(os.environ.pop(_CHILD_CONFIG))

    def load() -> None:
        sys.argv = config["argv"]
        for alias, name in config["databases"].items():
            connections.settings[alias]["NAME"] = name
        if not apps.ready:
            django.setup()

    child.main(Descriptors(*config["descriptors"]), load)
