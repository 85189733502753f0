"""What differs between databases and drivers. No module outside db/ asks which one is in use."""

from django.db import connections
from django.db.backends.base.base import BaseDatabaseWrapper

from .base import Dialect as Dialect
from .mysql import MySQL
from .postgresql import PostgreSQL
from .sqlite import SQLite

_BY_VENDOR = {"postgresql": PostgreSQL, "mysql": MySQL, "sqlite": SQLite}


def dialect_of(database: str | BaseDatabaseWrapper) -> Dialect:
    connection = connections[database] if isinstance(database, str) else database
    return _BY_VENDOR.get(connection.vendor, Dialect)(connection)
