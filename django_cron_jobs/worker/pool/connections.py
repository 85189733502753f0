"""A child's database connections: what a job may leave on them, and how it is removed."""

import inspect
import random
import sys
import threading
import time
import traceback
from collections.abc import Callable
from typing import Any

from django import db
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.backends.signals import connection_created
from django.db.backends.utils import CursorWrapper

from ...db.dialects import Dialect, dialect_of
from ...db.session_state import may_change_the_session
from ...util import conf, logs
from .channel import Channel, Connected, Refused

logger = logs.get_logger("worker")

# SQL under these calls is the set-up that every connection gets, or is our own.
_TRUSTED = inspect.unwrap(BaseDatabaseWrapper.connect).__code__, Dialect.execute.__code__


class Connections:
    def __init__(self, channel: Channel) -> None:
        self._channel, self.were_used = channel, False
        self._of_other_threads: dict[Any, threading.Thread] = {}
        self._changed = set[Any]()  # Those on which a job may have left a setting, table or lock.
        for alias in db.connections.settings.values():
            # Have Django replace a kept connection that died between jobs.
            alias["CONN_HEALTH_CHECKS"] = True
        _end_transactions()
        for connection in _ours():
            dialect_of(connection).close_for_good()  # As the template has, for a forked child.
        self._tenants = {each.alias: getattr(each, "tenant", None) for each in _ours()}
        connection_created.connect(self._on_connect)
        self._watch_procedures()
        self._wait_when_refused()

    @property
    def are_open(self) -> bool:
        used = (*_ours(), *self._of_other_threads) if self.were_used else ()
        return any(each.connection for each in used)

    def restore(self) -> None:
        if self.were_used:
            _end_transactions()
            self._close_for_ended_threads()
            for connection in self._changed - self._of_other_threads.keys():
                self._changed.remove(connection)
                dialect_of(connection).close_for_good()
        self._restore_tenants()

    def _on_connect(self, connection: Any, **kwargs: object) -> None:
        self.were_used = True
        session = dialect_of(connection).prepare_for_handlers()
        self._channel.tell(Connected(connection.alias, threading.get_ident(), session))
        if threading.current_thread() is not threading.main_thread():
            self._of_other_threads[connection] = threading.current_thread()
        is_kept = connection.settings_dict["CONN_MAX_AGE"] != 0
        is_pooled = connection.settings_dict["OPTIONS"].get("pool")
        if (is_kept or is_pooled) and self._watch not in connection.execute_wrappers:
            connection.execute_wrappers.insert(0, self._watch)  # Django pops a job's from the end.

    def _watch(
        self, execute: Callable[..., Any], sql: Any, params: Any, many: bool, context: Any
    ) -> Any:
        if may_change_the_session(sql):
            callers = traceback.walk_stack(sys._getframe())
            if not any(frame.f_code in _TRUSTED for frame, _ in callers):
                self._changed.add(context["connection"])
        return execute(sql, params, many, context)

    def _watch_procedures(self) -> None:
        """`callproc` skips the execute wrappers."""
        call = CursorWrapper.callproc

        def callproc(cursor: CursorWrapper, *args: Any, **kwargs: Any) -> Any:
            self._changed.add(cursor.db)
            return call(cursor, *args, **kwargs)

        CursorWrapper.callproc = callproc  # type: ignore[assignment, method-assign]

    def _wait_when_refused(self) -> None:
        """The worker starts fewer jobs once it is told, so there should soon be room."""
        connect_once = BaseDatabaseWrapper.connect

        def connect(connection: Any) -> None:
            give_up_at = time.monotonic() + conf.settings().worker_timeout
            while True:
                try:
                    return connect_once(connection)
                except Exception as error:
                    if not dialect_of(connection).is_full(error):
                        raise
                    self._channel.tell(Refused())
                    if time.monotonic() > give_up_at:
                        raise
                time.sleep(random.uniform(0.2, 1))

        BaseDatabaseWrapper.connect = connect  # type: ignore[assignment, method-assign]

    def _close_for_ended_threads(self) -> None:
        """Close the connections of ended threads, which would otherwise keep their locks."""
        for connection, thread in list(self._of_other_threads.items()):
            if not thread.is_alive():
                del self._of_other_threads[connection]
                connection.inc_thread_sharing()
                connection.close()

    def _restore_tenants(self) -> None:
        """Reset django-tenants, whose tenant stays on a connection object even after close()."""
        if "django_tenants" not in sys.modules:
            return
        for connection in _ours():
            if hasattr(connection, "set_schema_to_public"):
                connection.set_schema_to_public()
        # Look each connection up by alias, as it may have been replaced.
        for alias, tenant in self._tenants.items():
            if tenant:
                db.connections[alias].set_tenant(tenant)  # type: ignore[attr-defined]


def _ours() -> Any:
    return db.connections.all(initialized_only=True)


def _end_transactions() -> None:
    """Do what Django does between requests, and end any transaction that was left open."""
    for connection in _ours():
        has_left_autocommit = connection.autocommit != connection.settings_dict["AUTOCOMMIT"]
        if connection.in_atomic_block or (has_left_autocommit and connection.connection):
            logger.warning(
                "The job left a transaction open on %s; it is rolled back", connection.alias
            )
            connection.close()
            del db.connections[connection.alias]  # The wrapper would stay inside atomic().
        elif connection.connection:
            try:
                dialect_of(connection).roll_back()  # The job may have sent BEGIN through a cursor.
                connection.close_if_unusable_or_obsolete()
            except db.Error:
                connection.close()
        connection.queries_log.clear()
