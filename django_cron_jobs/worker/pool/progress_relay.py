"""Passing a job's progress to the supervisor, off the handler's own thread."""

import threading

from ...core.meters import Meter
from .channel import Channel, Progressed

_INTERVAL = 0.25


class ProgressRelay:
    """Its thread starts with a job's first call, and has the channel to itself until `end`."""

    def __init__(self, channel: Channel) -> None:
        self._channel, self._meter = channel, Meter()
        self._thread: threading.Thread | None = None
        self._has_ended = threading.Event()

    def begin(self) -> Meter:
        self._meter = Meter(on_first_call=self._start)
        return self._meter

    def end(self) -> None:
        self._meter.on_first_call = lambda: None  # A thread that the job has left may still call.
        if self._thread:
            self._has_ended.set()
            self._thread.join()
            self._thread = None
            self._has_ended.clear()

    def _start(self) -> None:
        if self._thread is None and self._channel.descriptor != -1:
            thread = threading.Thread(target=self._relay, name="cron-jobs-progress", daemon=True)
            thread.start()
            self._thread = thread

    def _relay(self) -> None:
        sent = None
        while True:
            if (latest := self._meter.read()) != sent:
                self._channel.add(Progressed(sent := latest))
                self._channel.flush()
            if self._has_ended.wait(_INTERVAL):
                return
