"""Fields that behave alike on every database, whatever its collation or USE_TZ."""

from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from django.db import models
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.models.query_utils import DeferredAttribute
from django.utils import timezone

from .dialects import dialect_of
from .dialects.mysql import fold_case_in_lookups

if TYPE_CHECKING:  # Without these parameters, the stubs would not let a subclass be nullable.
    _CharField = models.CharField[Any, Any]
    _TextField = models.TextField[Any, Any]
    _DateTimeField = models.DateTimeField[Any, Any]
else:
    _CharField, _TextField = models.CharField, models.TextField
    _DateTimeField = models.DateTimeField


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
        return connection.ops.adapt_datetimefield_value(dialect_of(connection).to_column(instant))

    def from_db_value(self, value: Any, expression: Any, connection: BaseDatabaseWrapper) -> Any:
        zone = getattr(value, "tzinfo", None)
        if value is None or zone is UTC:
            return value
        if zone not in (None, connection.timezone):
            return value  # Trunc() has given it the zone that the caller asked for.
        return dialect_of(connection).from_column(value)

    def value_from_object(self, obj: models.Model) -> Any:
        # Text, because `dumpdata` would cut a datetime to milliseconds.
        instant = self.get_prep_value(super().value_from_object(obj))
        return instant and instant.isoformat()

    def value_to_string(self, obj: models.Model) -> str:
        return self.value_from_object(obj) or ""


@fold_case_in_lookups
class NameField(_CharField):
    """A name that is compared exactly, even where the default collation ignores case."""

    def db_parameters(self, connection: BaseDatabaseWrapper) -> Any:
        return super().db_parameters(connection) | dialect_of(connection).collation(exact=True)


class ProseField(_TextField):
    """Free text, such as an error. An emoji in it must never make a write fail."""

    def db_parameters(self, connection: BaseDatabaseWrapper) -> Any:
        return super().db_parameters(connection) | dialect_of(connection).collation(exact=False)

    def get_db_prep_value(
        self, value: Any, connection: BaseDatabaseWrapper, prepared: bool = False
    ) -> Any:
        text = super().get_db_prep_value(value, connection, prepared)
        return dialect_of(connection).storable(text) if isinstance(text, str) else text


@fold_case_in_lookups
class KeyField(ProseField):
    """Any text, compared exactly."""

    def db_parameters(self, connection: BaseDatabaseWrapper) -> Any:
        return super().db_parameters(connection) | dialect_of(connection).collation(exact=True)


class ExactJSONField(models.JSONField):
    """JSON that is read back exactly as written. Compare whole values in Python, not in SQL."""

    def db_type(self, connection: BaseDatabaseWrapper) -> str | None:
        return dialect_of(connection).json_column or super().db_type(connection)

    def from_db_value(self, value: Any, expression: Any, connection: BaseDatabaseWrapper) -> Any:
        try:
            return super().from_db_value(value, expression, connection)
        except (ValueError, RecursionError):
            return value  # SQL can store JSON that Python cannot parse. Fail that row alone.

    def get_db_prep_value(
        self, value: Any, connection: BaseDatabaseWrapper, prepared: bool = False
    ) -> Any:
        if encoder := dialect_of(connection).json_encoder:
            return connection.ops.adapt_json_value(value, encoder)
        return super().get_db_prep_value(value, connection, prepared)


class _EmptyIfNull(DeferredAttribute):
    def __get__(self, instance: Any, cls: Any = None) -> Any:
        if (value := super().__get__(instance, cls)) is None:
            value = vars(instance)[self.field.attname] = {}
        return value

    def __set__(self, instance: Any, value: Any) -> None:
        vars(instance)[self.field.attname] = value


class OptionalDictField(ExactJSONField):
    """Reads as an empty dict where the column is NULL, which costs an INSERT nothing."""

    descriptor_class = _EmptyIfNull

    def get_db_prep_save(self, value: Any, connection: BaseDatabaseWrapper) -> Any:
        return super().get_db_prep_save(None if value == {} else value, connection)
