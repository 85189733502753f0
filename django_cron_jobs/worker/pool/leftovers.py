"""Finding the threads and subprocesses that a handler has left running."""

import os
import sys
import threading
import time
from typing import NamedTuple

from . import subprocesses

# These start a thread on first use, which serves the whole process and runs no job's code.
_SERVICES = {"django_cron_jobs", "opentelemetry", "psycopg_pool", "pymongo", "sentry_sdk", "tqdm"}
_SECONDS_TO_END = 0.05  # A thread that has done its work, as in async_to_sync, may not have ended.


class Left(NamedTuple):
    """What a handler left running, in words. Its child exits, and the attempt ends only then."""

    awaited: list[str]
    ended: list[str]


class Leftovers:
    """Whatever already runs when this is made belongs to the project, and not to a job."""

    def __init__(self) -> None:
        self._threads = set(threading.enumerate())
        self.subprocesses = set[int]()
        if subprocesses.are_running():
            # Our own id keeps the set from being empty where children cannot be listed.
            self.subprocesses = {os.getpid(), *subprocesses.children_of(os.getpid())}

    def find(self, *, has_failed: bool) -> Left | None:
        """As when a script exits, threads are awaited unless they are daemons."""
        threads = self._new_threads()
        # Python starts this helper once, and it runs no job's code.
        tracker = sys.modules.get("multiprocessing.resource_tracker")
        if tracker and tracker._resource_tracker._pid:
            self.subprocesses.add(tracker._resource_tracker._pid)
        has_subprocesses = subprocesses.are_running(besides=self.subprocesses)
        if not (threads or has_subprocesses):
            return None
        left = Left([], [])
        for thread in threads:
            (left.ended if thread.daemon else left.awaited).append(f"the thread {thread.name}")
        if has_subprocesses:
            (left.ended if has_failed else left.awaited).append("a subprocess")
        return left

    def _new_threads(self) -> list[threading.Thread]:
        new = [each for each in threading.enumerate() if each not in self._threads]
        if not new:
            return []
        self._threads.update(each for each in new if package_of(each) in _SERVICES)
        # A dummy stands for a native thread that has called into Python, and cannot be joined.
        new = [each for each in new if not isinstance(each, threading._DummyThread)]
        new = [each for each in new if each not in self._threads]
        give_up_at = time.monotonic() + _SECONDS_TO_END
        for thread in filter(threading.Thread.is_alive, new):
            thread.join(give_up_at - time.monotonic())
        return [each for each in new if each.is_alive()]


def package_of(thread: threading.Thread) -> str:
    """The top-level package whose code the thread was started to run."""
    code = getattr(thread, "_target", None) or type(thread)
    return str(getattr(code, "__module__", "")).partition(".")[0]
