"""Keeping users' code off the threads that send heartbeats and enforce timeouts.

A worker calls receivers on one thread, and log handlers and its console on another, so a receiver
that hangs can still be logged. Anywhere else they are called at once.
"""

import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from queue import Empty, SimpleQueue

_Queue = SimpleQueue[tuple[Callable[[], object], int] | None]

_MOST_BYTES = 16 * 2**20
_BYTES_PER_CALL = 4096


class Courier:
    """Makes calls in order. While it is running, the caller does not wait for them."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._queue: _Queue | None = None
        self._thread: threading.Thread | None = None
        self._lock = threading.Lock()
        self.waiting = self._bytes = 0

    @property
    def is_behind(self) -> bool:
        """Whoever causes calls should then stop, which is what bounds the queue."""
        return self._bytes > _MOST_BYTES

    @property
    def would_defer(self) -> bool:
        return self._queue is not None and threading.current_thread() is not self._thread

    def call(self, function: Callable[[], object], size: int = 0) -> None:
        """`size` is about how many bytes the call keeps alive."""
        if (queue := self._queue) and self.would_defer:
            self._count(1, size + _BYTES_PER_CALL)
            queue.put((function, size + _BYTES_PER_CALL))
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
                _whatever_it_raises(tidy_up)
            if item:
                _whatever_it_raises(item[0])
                self._count(-1, -item[1])

    def _count(self, calls: int, size: int) -> None:
        with self._lock:
            self.waiting += calls
            self._bytes += size


def _whatever_it_raises(function: Callable[[], object]) -> None:
    try:
        function()
    except BaseException:  # Not logged, since it may be a log handler that has raised.
        traceback.print_exc()


receivers = Courier("cron-jobs-receivers")
console = Courier("cron-jobs-console")


def is_behind() -> bool:
    return receivers.is_behind or console.is_behind
