"""Transactions and routing, as all of this app's querysets use them."""

import random
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from typing import Self, TypeVar

from django.db import OperationalError, connections, models, router, transaction
from django.db.models.expressions import RawSQL

from .bulk import id_list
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
    """For our own commands, whose work nobody would commit under `"AUTOCOMMIT": False`."""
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


def despite_deadlocks(alias: str, write: Callable[[], T]) -> T:
    """Try a write again if it loses a deadlock, unless the caller's transaction is lost with it."""
    dialect = dialect_of(alias)
    for tries in range(1, _DEADLOCK_TRIES):
        try:
            return write()
        except OperationalError as error:
            if not (dialect.is_deadlock(error) and dialect.connection.get_autocommit()):
                raise
            time.sleep(random.uniform(0, 0.001 * tries))
    return write()


class PrimaryQuerySet(models.QuerySet[M]):
    """Reads from the router's write alias too: a queue cannot be run from a lagging replica."""

    _db: str | None

    @property
    def db(self) -> str:
        return self._db or router.db_for_write(self.model)

    def whole_table(self) -> Self:
        """Every row of the table on this database, whatever this queryset is filtered by."""
        return type(self)(self.model._meta.concrete_model, using=self.db)

    def lock_unless_busy(self) -> Self:
        """Lock these rows, and pass over those that another transaction holds."""
        features = connections[self.db].features
        return self.select_for_update(skip_locked=features.has_select_for_update_skip_locked)

    def with_ids(self, ids: Collection[int]) -> Self:
        """`filter(pk__in=ids)`, without the cost of preparing and binding each one."""
        return self.filter(pk__in=RawSQL(id_list(ids), ())) if ids else self.none()
