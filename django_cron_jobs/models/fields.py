"""Fields that behave alike on every database, whatever its collation or USE_TZ say."""

from __future__ import annotations

import json
import re
from datetime import UTC, datetime
from decimal import Decimal
from typing import TYPE_CHECKING, Any
from zoneinfo import ZoneInfo

from django.db import models
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.models.lookups import IContains, IEndsWith, IExact, IStartsWith
from django.utils import timezone

from ..core.text import escape

if TYPE_CHECKING:  # Otherwise the stubs take no subclass for nullable.
    _CharField = models.CharField[Any, Any]
    _DateTimeField = models.DateTimeField[Any, Any]
    _TextField = models.TextField[Any, Any]
else:
    _CharField, _DateTimeField, _TextField = (
        models.CharField,
        models.DateTimeField,
        models.TextField,
    )


def to_column(instant: datetime, connection: BaseDatabaseWrapper) -> datetime:
    """PostgreSQL stores instants. The others store wall time, which for us is always UTC's."""
    in_utc = instant.astimezone(UTC)
    return in_utc if connection.vendor == "postgresql" else in_utc.replace(tzinfo=None)


def from_column(value: datetime, connection: BaseDatabaseWrapper) -> datetime:
    if connection.vendor != "postgresql":
        return value.replace(tzinfo=UTC)
    # With USE_TZ=False Django drops the zone, but `fold` still tells a repeated hour's two passes.
    return value.replace(tzinfo=ZoneInfo(connection.timezone_name)).astimezone(UTC)


class UTCDateTimeField(_DateTimeField):
    """Aware and in UTC, also with USE_TZ=False."""

    def get_prep_value(self, value: Any) -> datetime | None:
        instant: datetime | None = self.to_python(value)
        if instant is not None and instant.tzinfo is None:
            return timezone.make_aware(instant, timezone.get_default_timezone())
        return instant

    def get_db_prep_value(
        self, value: Any, connection: BaseDatabaseWrapper, prepared: bool = False
    ) -> Any:
        instant = value if prepared else self.get_prep_value(value)
        if not isinstance(instant, datetime):
            return instant
        return connection.ops.adapt_datetimefield_value(to_column(instant, connection))

    def from_db_value(
        self, value: datetime | None, expression: Any, connection: BaseDatabaseWrapper
    ) -> datetime | None:
        if value is None or value.tzinfo not in (None, connection.timezone):
            return value  # Trunc() has given it the zone that the caller asked for.
        return from_column(value, connection)

    def value_from_object(self, obj: models.Model) -> Any:
        # Text, because `dumpdata` would cut a datetime to milliseconds.
        instant = self.get_prep_value(super().value_from_object(obj))
        return instant and instant.isoformat()

    def value_to_string(self, obj: models.Model) -> str:
        return self.value_from_object(obj) or ""


_BEYOND_UTF8MB3 = re.compile("[\U00010000-\U0010ffff]")


def _collated(parameters: Any, connection: Any, *, exact: bool) -> Any:
    """MySQL's usual collations ignore case, accents and trailing spaces.

    A column's own collation also makes it utf8mb4, in a database that is not.
    """
    if connection.vendor != "mysql":
        return parameters
    binary = "utf8mb4_nopad_bin" if connection.mysql_is_mariadb else "utf8mb4_0900_bin"
    return parameters | {"collation": binary if exact else "utf8mb4_general_ci"}


def _fit_connection(value: Any, connection: BaseDatabaseWrapper) -> Any:
    narrow = connection.settings_dict["OPTIONS"].get("charset") in ("utf8", "utf8mb3")
    return escape(_BEYOND_UTF8MB3, value) if narrow and isinstance(value, str) else value


class NameField(_CharField):
    """Compared exactly."""

    def db_parameters(self, connection: BaseDatabaseWrapper) -> Any:
        return _collated(super().db_parameters(connection), connection, exact=True)


class ProseField(_TextField):
    """Free text, such as an error. An emoji in it must never make a write fail."""

    def db_parameters(self, connection: BaseDatabaseWrapper) -> Any:
        return _collated(super().db_parameters(connection), connection, exact=False)

    def get_db_prep_value(
        self, value: Any, connection: BaseDatabaseWrapper, prepared: bool = False
    ) -> Any:
        return _fit_connection(super().get_db_prep_value(value, connection, prepared), connection)


class KeyField(ProseField):
    """Any text, compared exactly."""

    def db_parameters(self, connection: BaseDatabaseWrapper) -> Any:
        return _collated(super().db_parameters(connection), connection, exact=True)


def _like_in_any_case(lookup: Any, compiler: Any, connection: BaseDatabaseWrapper) -> Any:
    """MySQL's LIKE follows the column's collation, so an exact column needs the case folded."""
    column, column_params = lookup.process_lhs(compiler, connection)
    pattern, pattern_params = lookup.process_rhs(compiler, connection)
    condition = lookup.get_rhs_op(connection, f"LOWER({pattern})")
    return f"LOWER({column}) {condition}", (*column_params, *pattern_params)


for _lookup in IExact, IContains, IStartsWith, IEndsWith:
    _folded = type(_lookup.__name__, (_lookup,), {"as_mysql": _like_in_any_case})
    NameField.register_lookup(_folded)
    KeyField.register_lookup(_folded)


class ExactFloatEncoder(json.JSONEncoder):
    """Writes 1e+23 in full, with a decimal point. PostgreSQL would return it as an integer."""

    _STRING_OR_LARGE_FLOAT = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"|(\d(?:\.\d+)?e\+\d+)')

    def encode(self, o: Any) -> str:
        encoded = super().encode(o)
        if "e+" not in encoded:
            return encoded
        return self._STRING_OR_LARGE_FLOAT.sub(
            lambda match: f"{Decimal(match[1]):.1f}" if match[1] else match[0], encoded
        )


class ExactJSONField(models.JSONField):
    """JSON that comes back equal. Compare whole values in Python, not in a query."""

    def db_type(self, connection: BaseDatabaseWrapper) -> str | None:
        # MySQL's own JSON type rounds floats and large integers, and overflows sort buffers.
        return "longtext" if connection.vendor == "mysql" else super().db_type(connection)

    def from_db_value(self, value: Any, expression: Any, connection: BaseDatabaseWrapper) -> Any:
        try:
            return super().from_db_value(value, expression, connection)
        except (ValueError, RecursionError):
            return value  # SQL can store what Python cannot read. As text, it fails only its row.

    def get_db_prep_value(
        self, value: Any, connection: BaseDatabaseWrapper, prepared: bool = False
    ) -> Any:
        if connection.vendor != "postgresql":
            return super().get_db_prep_value(value, connection, prepared)
        return connection.ops.adapt_json_value(value, ExactFloatEncoder)
