"""Cuts a connection that has stopped answering. No driver notices that by itself."""

import math
import os
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from django.db.backends.base.base import BaseDatabaseWrapper

from ..db.dialects import dialect_of
from ..util import conf


class Watchdog:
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
