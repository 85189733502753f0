"""Transactions and routing, as all of this app's querysets use them."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Self, TypeVar

from django.db import DatabaseError, connections, models, router, transaction
from django.db.models.expressions import RawSQL

from .bulk import id_list

M = TypeVar("M", bound=models.Model)

# SQLite fails at once, whatever its timeout, when a transaction that has read needs the
# write lock. One that starts with a write waits its turn.
_TAKE_SQLITE_WRITE_LOCK = "UPDATE django_cron_jobs_worker SET id = id WHERE 0"

# SQL with which a worker opens its transactions, to limit how long they wait and idle.
preamble: ContextVar[str] = ContextVar("django_cron_jobs.preamble", default="")


@contextmanager
def write_transaction(alias: str) -> Iterator[None]:
    """`transaction.atomic` for a block that is going to write."""
    connection = connections[alias]
    with transaction.atomic(using=alias):
        if sql := _TAKE_SQLITE_WRITE_LOCK if connection.vendor == "sqlite" else preamble.get():
            with connection.cursor() as cursor:
                cursor.execute(sql)
        yield


def is_lock_timeout(error: DatabaseError) -> bool:
    return getattr(error.__cause__, "sqlstate", None) == "55P03" or error.args[:1] == (1205,)


class PrimaryQuerySet(models.QuerySet[M]):
    """Reads from the router's write alias too: a queue cannot be run from a lagging replica."""

    _db: str | None

    @property
    def db(self) -> str:
        return self._db or router.db_for_write(self.model)

    def lock_unless_busy(self) -> Self:
        """Lock these rows, and pass over those that another transaction holds."""
        features = connections[self.db].features
        return self.select_for_update(skip_locked=features.has_select_for_update_skip_locked)

    def with_ids(self, ids: Collection[int]) -> Self:
        """`filter(pk__in=ids)`, without the cost of preparing and binding each one."""
        return self.filter(pk__in=RawSQL(id_list(ids), ())) if ids else self.none()
