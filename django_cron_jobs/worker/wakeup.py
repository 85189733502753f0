"""What ends the supervisor's sleep early: a child, a signal, or PostgreSQL."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from queue import Empty, SimpleQueue

from django import db

from ..db.dialects import dialect_of
from ..util import conf
from .database import private_connection
from .pool.child import STOP_SIGNALS


class Waker:
    """Lets another thread, or a signal handler, end the supervisor's sleep."""

    def __init__(self) -> None:
        self._wakeups: SimpleQueue[None] = SimpleQueue()  # Unlike Event, safe in a signal handler.

    def wake(self) -> None:
        self._wakeups.put(None)

    def sleep(self, seconds: float) -> None:
        with suppress(Empty):
            self._wakeups.get(timeout=max(0, seconds))
            while True:
                self._wakeups.get_nowait()


class StopRequests:
    """Counts SIGTERM and Ctrl-C, including those that come before the supervisor has started."""

    def __init__(self) -> None:
        self.count = 0
        self._listener: Callable[[], None] = lambda: None

    def add(self, *signal_arguments: object) -> None:
        self.count += 1
        self._listener()

    @contextmanager
    def calling(self, listener: Callable[[], None]) -> Iterator[None]:
        previous, self._listener = self._listener, listener
        try:
            yield
        finally:
            self._listener = previous

    @contextmanager
    def from_signals(self, *, then_ignore: bool) -> Iterator[None]:
        """`then_ignore` is for a process about to exit, whose status a late signal would spoil."""
        in_main_thread = threading.current_thread() is threading.main_thread()
        previous = {each: signal.signal(each, self.add) for each in STOP_SIGNALS if in_main_thread}
        try:
            yield
        finally:
            for signum, handler in previous.items():
                signal.signal(signum, signal.SIG_IGN if then_ignore else handler)


@contextmanager
def listening(alias: str, on_new_work: Callable[[], None]) -> Iterator[None]:
    """Hear of new jobs at once, where the database can tell us. Polling goes on regardless."""
    done = threading.Event()
    if conf.settings().notify and dialect_of(alias).can_listen:
        arguments = alias, on_new_work, done
        threading.Thread(
            target=_listen, args=arguments, name="cron-jobs-listen", daemon=True
        ).start()
    try:
        yield
    finally:
        done.set()


def _listen(alias: str, on_new_work: Callable[[], None], done: threading.Event) -> None:
    connection = private_connection(alias)
    while not done.is_set():
        # The supervisor reports outages, and finds by polling whatever is missed here.
        with suppress(db.Error):
            for was_notified in dialect_of(connection).listen():
                if done.is_set():
                    break
                if was_notified:
                    on_new_work()
        connection.close()
        done.wait(conf.settings().poll_interval)
