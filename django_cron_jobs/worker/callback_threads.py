"""Running the threads that call receivers and log handlers, and waiting for them at the end."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from django import db

from ..util import background, logs

logger = logs.get_logger("worker")

_SECONDS_FOR_THE_LAST_LINES = 0.25


@contextmanager
def running(deadline: Callable[[], float]) -> Iterator[None]:
    """`deadline` is a function, because a signal during the final wait can bring it forward."""
    with background.console.running(), background.receivers.running(db.close_old_connections):
        try:
            yield
        finally:
            _wait_for(background.receivers, deadline)
            if left := background.receivers.waiting:
                logger.warning("%s signal(s) never reached their receivers", left)
            last_call = time.monotonic() + _SECONDS_FOR_THE_LAST_LINES
            _wait_for(background.console, lambda: max(deadline(), last_call))


def _wait_for(thread: background.CallbackThread, deadline: Callable[[], float]) -> None:
    while thread.waiting and time.monotonic() < deadline():
        time.sleep(0.005)


class Echo:
    """Shows what jobs print, unless the console is too far behind. It is stored regardless."""

    def __init__(self, write: Callable[[str], None]) -> None:
        self._write, self._is_dropping = write, False

    def __call__(self, text: str) -> None:
        was_dropping, self._is_dropping = self._is_dropping, background.console.is_behind
        if not self._is_dropping:
            background.console.call(partial(self._write, text), len(text))
        elif not was_dropping:
            logger.warning("The console is too slow, so some of the jobs' output is not shown")
