"""Sending a job's progress to the supervisor, without slowing the handler's own thread."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from ...handlers.context import JobContext
from .channel import Channel, Progressed

_INTERVAL = 0.25


class ProgressRelay:
    """Its thread starts at a job's first `progress()`, and owns the channel until the job ends."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._thread: threading.Thread | None = None
        self._has_ended = threading.Event()

    @contextmanager
    def relaying(self, job: JobContext) -> Iterator[None]:
        job.on_first_progress = partial(self._start, job)
        yield
        job.on_first_progress = lambda: None  # A thread that the job has left may still report.
        if self._thread:
            self._has_ended.set()
            self._thread.join()
            self._thread = None
            self._has_ended.clear()

    def _start(self, job: JobContext) -> None:
        if self._thread is None and self._channel.descriptor != -1:
            thread = threading.Thread(
                target=self._relay, args=[job], name="cron-jobs-progress", daemon=True
            )
            thread.start()
            self._thread = thread

    def _relay(self, job: JobContext) -> None:
        sent = None
        while True:
            if (latest := job.progress) != sent:
                self._channel.add(Progressed(sent := latest))
                self._channel.flush()
            if self._has_ended.wait(_INTERVAL):
                return
