"""The supervisor's connection: kept open, watched for hangs, and retried with backoff."""

import math
import os
import random
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from django import db
from django.core.management import CommandError
from django.db.backends.base.base import BaseDatabaseWrapper

from ..db.dialects import dialect_of
from ..engine import repair
from ..util import conf, logs
from ..util.text import one_line

logger = logs.get_logger("database")

_FIRST_RETRY_DELAY = 0.05
_LONGEST_LOCK_WAIT = 2


def private_connection(alias: str) -> BaseDatabaseWrapper:
    """A new connection that bypasses Django's pool, and gives up on a server that is silent."""
    connection = db.connections[alias].copy()
    connection.settings_dict["OPTIONS"].pop("pool", None)
    dialect_of(connection).limit_connecting(max(2, math.ceil(conf.settings().heartbeat_interval)))
    dialect_of(connection).read_latest_commits()
    return connection


class Database:
    def __init__(self, alias: str) -> None:
        self.connection = self._ordinary = db.connections[alias]
        self.failing_since: float | None = None
        self.last_error: db.Error | None = None
        self._driver: object = None  # The driver's connection for which the limits were set.
        self._failures = 0
        self._failed_this_round = self._unreachable = False
        self._watchdog = Watchdog()

    def __enter__(self) -> None:
        if dialect_of(self.connection).has_server:
            self.connection = private_connection(self._ordinary.alias)
            self._ordinary.close()
            db.connections[self._ordinary.alias] = self.connection
            self._watchdog.start(self.connection)

    def __exit__(self, *exc_info: object) -> None:
        self.connection.close()
        self._watchdog.stop()
        db.connections[self._ordinary.alias] = self._ordinary

    def attempt(self, step: Callable[[], None]) -> bool:
        """Run a step that can be tried again later. Returns whether the database let it finish."""
        if self._unreachable:
            return False
        try:
            with self._watchdog.watching():
                if self._driver is None or self._driver is not self.connection.connection:
                    self._connect()
                step()
        except db.Error as error:
            self._note(error)
            return False
        except (TypeError, ValueError):
            if not repair.replace_unreadable_times():
                raise
            return self.attempt(step)
        return True

    def end_round(self) -> float:
        """Returns how long to back off: 0 unless a step has failed since the last call."""
        db.reset_queries()  # With DEBUG on, Django keeps every statement.
        failed = self._failed_this_round
        self._failed_this_round = self._unreachable = False
        if failed:
            self._failures += 1
            longest = min(conf.settings().heartbeat_interval, 2)
            delay = min(_FIRST_RETRY_DELAY * 2.0 ** min(self._failures - 1, 10), longest)
            return delay * random.uniform(0.5, 1)
        if self.failing_since is not None:
            logger.info("The database works again, after %.1f s", self.failing_for)
        self.failing_since, self._failures = None, 0
        return 0

    def fatal_error(self, refusal: db.Error | None) -> CommandError:
        cause: object = self.last_error if self.is_failing else refusal
        cause = cause or "another transaction keeps a job locked"
        return CommandError(f"The database cannot be used: {one_line(str(cause))}")

    @property
    def is_failing(self) -> bool:
        return self.failing_since is not None

    @property
    def failing_for(self) -> float:
        return 0 if self.failing_since is None else time.monotonic() - self.failing_since

    def _note(self, error: db.Error) -> None:
        self._failed_this_round, self.last_error = True, error
        if self.failing_since is None:
            self.failing_since = time.monotonic()
            logger.warning("Database trouble; retrying until it passes: %s", error)
        with suppress(db.Error):
            self.connection.close()
        self._watchdog.release_socket()

    def _connect(self) -> None:
        """Limit how long we wait for locks and hold them idle, so a frozen worker blocks nobody."""
        self._unreachable = True  # If this raises, the round's other steps need not try.
        self.connection.ensure_connection()
        self._unreachable = False
        settings = conf.settings()
        lock_wait = min(math.ceil(settings.heartbeat_interval), _LONGEST_LOCK_WAIT)
        dialect_of(self.connection).limit_waits(lock_wait, math.ceil(settings.worker_timeout))
        self._driver = self.connection.connection


class Watchdog:
    """Cuts a connection that has stopped answering. No driver notices that by itself."""

    def __init__(self) -> None:
        # Short enough to connect afresh and renew the lease before it runs out.
        self._timeout = max(2, conf.settings().worker_timeout / 3)
        self._answer_due = math.inf
        self._socket: socket.socket | None = None
        self._stopped = threading.Event()

    def start(self, connection: BaseDatabaseWrapper) -> None:
        set_up = connection.init_connection_state

        def watch_and_set_up() -> None:
            # Copy the socket before any statement. Django's first ones skip the execute wrappers,
            # and mysqlclient refuses even fileno() while one is running.
            self._copy_socket(dialect_of(connection).socket_descriptor())
            self._expect_an_answer()
            set_up()

        connection.init_connection_state = watch_and_set_up  # type: ignore[method-assign]
        connection.execute_wrappers.append(self._before_statement)
        threading.Thread(
            target=self._watch,
            name="cron-jobs-watchdog",
            daemon=True,
        ).start()

    def stop(self) -> None:
        self._stopped.set()
        self.release_socket()

    def release_socket(self) -> None:
        """Drop our copy of the socket, which would keep a closed connection open."""
        if self._socket:
            self._socket.close()
        self._socket = None

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Use it around a whole step, since BEGIN and COMMIT skip the execute wrappers."""
        self._expect_an_answer()
        try:
            yield
        finally:
            self._answer_due = math.inf

    def _before_statement(self, execute: Callable[..., Any], *arguments: Any) -> Any:
        self._expect_an_answer()
        return execute(*arguments)

    def _expect_an_answer(self) -> None:
        self._answer_due = time.monotonic() + self._timeout

    def _copy_socket(self, descriptor: int) -> None:
        self.release_socket()
        blocking = os.get_blocking(descriptor)
        self._socket = socket.socket(fileno=os.dup(descriptor))
        self._socket.setblocking(blocking)  # Both share it, and setdefaulttimeout() changes it.

    def _watch(self) -> None:
        while not self._stopped.wait(self._timeout / 4):
            if (line := self._socket) and time.monotonic() > self._answer_due:
                with suppress(OSError):
                    line.shutdown(socket.SHUT_RDWR)
