"""Keeping users' code off the threads that send heartbeats and enforce timeouts.

A worker calls signal receivers on one thread, and log handlers and its console on another, so that
it can still log while a receiver hangs. Outside a worker they are called directly.
"""

import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from queue import Empty, SimpleQueue

_Queue = SimpleQueue[tuple[Callable[[], object], int] | None]

_MOST_BYTES = 16 * 2**20
BYTES_PER_CALL = 4096


class CallbackThread:
    """Calls functions in order: on its own thread while that runs, and otherwise directly."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._queue: _Queue | None = None
        self._thread: threading.Thread | None = None
        self._lock = threading.Lock()
        self.waiting = self._bytes = 0

    @property
    def is_behind(self) -> bool:
        """The queue has no bound, so callers must stop producing work while this is true."""
        return self._bytes > _MOST_BYTES

    @property
    def would_defer(self) -> bool:
        return self._queue is not None and threading.current_thread() is not self._thread

    def call(self, function: Callable[[], object], size: int = 0) -> None:
        """`size` is about how many bytes the call keeps alive."""
        if (queue := self._queue) and self.would_defer:
            self._count(1, size + BYTES_PER_CALL)
            queue.put((function, size + BYTES_PER_CALL))
        else:
            function()

    @contextmanager
    def running(self, tidy_up: Callable[[], None] = lambda: None) -> Iterator[None]:
        """The thread calls `tidy_up` about once a second, between calls."""
        queue: _Queue = SimpleQueue()
        self._queue = queue
        self.waiting = self._bytes = 0
        self._thread = threading.Thread(
            target=self._run, args=[queue, tidy_up], name=self._name, daemon=True
        )
        self._thread.start()
        try:
            yield
        finally:
            self._queue = None
            queue.put(None)

    def _run(self, queue: _Queue, tidy_up: Callable[[], None]) -> None:
        tidy_at = 0.0
        while self._queue is queue:
            try:
                item = queue.get(timeout=1)
            except Empty:
                item = None
            if time.monotonic() >= tidy_at:
                tidy_at = time.monotonic() + 1
                _call_and_survive(tidy_up)
            if item:
                _call_and_survive(item[0])
                self._count(-1, -item[1])

    def _count(self, calls: int, size: int) -> None:
        with self._lock:
            self.waiting += calls
            self._bytes += size


def _call_and_survive(function: Callable[[], object]) -> None:
    try:
        function()
    except BaseException:  # Printed, not logged, because a log handler may be what raised.
        traceback.print_exc()


receivers = CallbackThread("cron-jobs-receivers")
console = CallbackThread("cron-jobs-console")


def is_behind() -> bool:
    return receivers.is_behind or console.is_behind
