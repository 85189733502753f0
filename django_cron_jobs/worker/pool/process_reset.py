"""Restoring a child's process state between jobs, so that one job cannot affect the next."""

import _signal  # type: ignore[import-not-found]
import decimal
import locale
import logging
import os
import signal
import socket
import sys
import threading
from collections.abc import Callable
from contextlib import nullcontext
from contextvars import copy_context
from typing import Any, TypeVar

from django import db
from django.db.backends.signals import connection_created

from ...db.dialects import dialect_of
from ...util import logs

logger = logs.get_logger("worker")

T = TypeVar("T")

_SIGNALS = [int(each) for each in signal.valid_signals()]


def _umask() -> int:
    os.umask(mask := os.umask(0o077))
    return mask


# State that is compared but never restored, because a module that the job imported may rely on the
# change. The first two use private APIs, as the public ones are ten times slower on every job.
_UNRESTORABLE: dict[str, Callable[[], object]] = {
    "the environment": lambda: os.environ._data.copy(),  # type: ignore[attr-defined]
    "a signal handler": lambda: list(map(_signal.getsignal, _SIGNALS)),
    "the working directory": os.getcwd,
    "the umask": _umask,
    "sys.argv": lambda: list(sys.argv),
    "the locale": lambda: locale.setlocale(locale.LC_ALL),
    "the default socket timeout": socket.getdefaulttimeout,
    "the root logger": lambda: (
        *logging.root.handlers,
        logging.root.level,
        logging.root.manager.disable,
    ),
    "the standard streams": lambda: [
        os.fstat(each.fileno())[1:3] for each in (sys.__stdout__, sys.__stderr__) if each
    ],
}


class ProcessReset:
    def __init__(self) -> None:
        for alias in db.connections.settings.values():
            # Have Django replace a kept connection that died between jobs.
            alias["CONN_HEALTH_CHECKS"] = True
        _reset_connections()
        self._opened: dict[Any, threading.Thread] = {}
        connection_created.connect(self._on_connect)
        self._context = copy_context()
        self._streams = sys.stdin, sys.stdout, sys.stderr
        self._tenants = {each.alias: getattr(each, "tenant", None) for each in _connections()}
        self._unrestorable = {what: read() for what, read in _UNRESTORABLE.items()}

    def run(self, job: Callable[[], T]) -> T:
        """Call `job` in a fresh context, so that its language and time zone do not outlast it."""
        return self._context.copy().run(_with_own_scopes, job)

    @property
    def may_be_slow_to_restore(self) -> bool:
        return bool(self._opened) or any(each.connection for each in _connections())

    def restore(self) -> str:
        """Restore the process. Returns the name of any state that cannot be restored."""
        signal.setitimer(signal.ITIMER_REAL, 0)
        sys.stdin, sys.stdout, sys.stderr = self._streams
        what = "a database connection"
        try:
            _reset_connections()
            self._close_for_ended_threads()
            self._restore_tenants()
            for what, read in _UNRESTORABLE.items():
                if read() != self._unrestorable[what]:
                    return what
        except Exception:  # The job may have deleted the working directory, or closed a stream.
            return what
        return ""

    def _on_connect(self, connection: Any, **kwargs: object) -> None:
        dialect_of(connection).prepare_for_handlers()
        if threading.current_thread() is not threading.main_thread():
            self._opened[connection] = threading.current_thread()

    def _close_for_ended_threads(self) -> None:
        """Close the connections of ended threads, which would otherwise keep their locks."""
        for connection, thread in list(self._opened.items()):
            if not thread.is_alive():
                del self._opened[connection]
                connection.inc_thread_sharing()
                connection.close()

    def _restore_tenants(self) -> None:
        """Reset django-tenants, whose tenant stays on a connection object even after close()."""
        for connection in _connections():
            if hasattr(connection, "set_schema_to_public"):
                connection.set_schema_to_public()
        # Look each connection up by alias, as it may have been replaced.
        for alias, tenant in self._tenants.items():
            if tenant:
                db.connections[alias].set_tenant(tenant)  # type: ignore[attr-defined]


def _with_own_scopes(job: Callable[[], T]) -> T:
    """Give the job its own Sentry scope and decimal context, which a copied context would share."""
    sentry_scope = getattr(sys.modules.get("sentry_sdk"), "isolation_scope", nullcontext)
    with sentry_scope(), decimal.localcontext():
        return job()


def _connections() -> Any:
    return db.connections.all(initialized_only=True)


def _reset_connections() -> None:
    """Do what Django does between requests, and end any transaction that was left open."""
    for connection in _connections():
        has_left_autocommit = connection.autocommit != connection.settings_dict["AUTOCOMMIT"]
        if connection.in_atomic_block or (has_left_autocommit and connection.connection):
            logger.warning(
                "The job left a transaction open on %s; it is rolled back", connection.alias
            )
            connection.close()
            del db.connections[connection.alias]  # The wrapper would stay inside atomic().
        elif connection.connection:
            try:
                connection.rollback()  # Django knows nothing of a BEGIN sent through a cursor.
                connection.close_if_unusable_or_obsolete()
            except db.Error:
                connection.close()
        connection.queries_log.clear()
