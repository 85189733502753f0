"""`runjobs --reload`: a parent process that restarts the worker when the code changes.

Only Django's file watcher is used. Its `run_with_reloader` would kill the worker before the worker
could hand its jobs back, and would exit at the first syntax error.
"""

import os
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from django.apps import apps
from django.utils import autoreload

from ..handlers import discovery
from ..worker.wakeup import StopRequests

_WATCHED = "CRON_JOBS_WATCHED"


def is_watched() -> bool:
    return _WATCHED in os.environ


def read_stop_requests(stop_requests: StopRequests) -> None:
    """In the worker, stop for each byte on stdin, and when stdin closes because the watcher died.

    Unlike a signal, a byte waits until a worker that is still loading can act on it.
    """

    def listen() -> None:
        while os.read(sys.stdin.fileno(), 1):
            stop_requests.add()
        stop_requests.add()

    threading.Thread(target=listen, name="cron-jobs-reload", daemon=True).start()


class Watcher:
    def __init__(self, stop_requests: StopRequests, echo: Callable[[str], None]) -> None:
        self._stop_requests, self._echo = stop_requests, echo
        self._changed: list[Path] = []
        self._ticks = _reloader(self._changed.append).tick()

    def run(self) -> None:
        while not self._stop_requests.count:
            with subprocess.Popen(
                autoreload.get_child_arguments(),
                env=os.environ | {_WATCHED: "1"},
                stdin=subprocess.PIPE,
                start_new_session=True,  # Keeps the worker from getting each Ctrl-C twice.
            ) as worker:
                self._wait_for_change_or_stop(worker)
                self._stop(worker)

    def _wait_for_change_or_stop(self, worker: subprocess.Popen[bytes]) -> None:
        self._changed.clear()
        while not (self._changed or self._stop_requests.count):
            if worker.returncode is None and worker.poll() is not None:
                self._echo("The worker has stopped. It starts again when a file changes.\n")
            next(self._ticks)
        if self._changed:
            self._echo(f"{self._changed[0]} changed, reloading.\n")

    def _stop(self, worker: subprocess.Popen[bytes]) -> None:
        def ask(times: int = 1) -> None:
            with suppress(BrokenPipeError):
                os.write(worker.stdin.fileno(), b"." * times)  # type: ignore[union-attr]

        with self._stop_requests.calling(ask):
            ask(max(1, self._stop_requests.count))
            worker.wait()


def _reloader(on_change: Callable[[Path], None]) -> autoreload.BaseReloader:
    reloader = autoreload.get_reloader()
    # Restart for templates too. Django would clear only this process's cache, not the children's.
    reloader.notify_file_changed = on_change  # type: ignore[assignment,method-assign]
    autoreload.autoreload_started.send(sender=reloader)
    # Watch whole apps, because this process never loads a module that only a job imports.
    for app in apps.get_app_configs():
        if discovery.is_the_projects_own(app):
            reloader.watch_dir(app.path, "**/*.py")
    return reloader
