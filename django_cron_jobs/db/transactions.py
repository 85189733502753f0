"""Transactions and routing, as all of this app's querysets use them."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Self, TypeVar

from django.db import connections, models, router, transaction
from django.db.models.expressions import RawSQL

from .bulk import id_list
from .dialects import dialect_of

M = TypeVar("M", bound=models.Model)


@contextmanager
def write_transaction(alias: str) -> Iterator[None]:
    """`transaction.atomic` for a block that is going to write."""
    with transaction.atomic(using=alias):
        dialect_of(alias).begin_writing()
        yield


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
