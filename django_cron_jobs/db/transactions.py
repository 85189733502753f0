"""Transactions and routing, as all of this app's querysets use them."""

import random
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

from django.db import OperationalError, connections, models, router, transaction

from .dialects import dialect_of

M = TypeVar("M", bound=models.Model)
T = TypeVar("T")

_DEADLOCK_TRIES = 50


@contextmanager
def write_transaction(alias: str) -> Iterator[None]:
    """`transaction.atomic` for a block that is going to write."""
    with transaction.atomic(using=alias):
        dialect_of(alias).begin_writing()
        yield


@contextmanager
def autocommitting(alias: str) -> Iterator[None]:
    """Turn autocommit on for our own commands, in a project that has `"AUTOCOMMIT": False`."""
    connection = connections[alias]
    if connection.settings_dict["AUTOCOMMIT"] or connection.in_atomic_block:
        yield
        return
    connection.close()
    connection.settings_dict["AUTOCOMMIT"] = True  # Every thread's connection shares this dict.
    try:
        yield
    finally:
        connection.close()
        connection.settings_dict["AUTOCOMMIT"] = False


def retry_deadlocks(alias: str, write: Callable[[], T]) -> T:
    """Retry a write that loses a deadlock, unless that rolled back the caller's transaction."""
    dialect = dialect_of(alias)
    for tries in range(1, _DEADLOCK_TRIES):
        try:
            return write()
        except OperationalError as error:
            if not (dialect.is_deadlock(error) and dialect.connection.get_autocommit()):
                raise
            time.sleep(random.uniform(0, 0.001 * tries))
    return write()


def outside_the_snapshot(read: Callable[[], T]) -> T:
    """Read on another thread, whose connection sees what a transaction of ours is too old to."""
    with ThreadPoolExecutor(1) as elsewhere:
        try:
            return elsewhere.submit(read).result()
        finally:
            elsewhere.submit(connections.close_all)


class PrimaryQuerySet(models.QuerySet[M]):
    """Reads from the router's write alias too: a queue cannot be run from a lagging replica."""

    _db: str | None

    @property
    def db(self) -> str:
        return self._db or router.db_for_write(self.model)


class PrimaryManager(models.Manager[M]):
    def get_queryset(self) -> PrimaryQuerySet[M]:
        return PrimaryQuerySet(self.model, using=self._db)
