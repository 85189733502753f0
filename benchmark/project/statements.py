"""Counts statements at the driver, where nothing gets past: the size of a file is the count.

BEGIN, COMMIT and MySQL's changes of autocommit count, and so does each row of an `executemany`
that the driver sends separately.
"""

import os
from functools import wraps

from django.db import connection
from django.db.backends.signals import connection_created


def count_into(path):
    descriptor = os.open(path, os.O_WRONLY | os.O_APPEND)
    watch = {"postgresql": watch_psycopg, "mysql": watch_mysqlclient, "sqlite": watch_sqlite}
    watch[connection.vendor](lambda count: os.write(descriptor, b"." * count))


def wrap(owner, name, tally, cost=lambda *args, **kwargs: 1):
    method = getattr(owner, name)

    @wraps(method)
    def counted(*args, **kwargs):
        tally(cost(*args, **kwargs))
        return method(*args, **kwargs)

    setattr(owner, name, counted)


def watch_psycopg(tally):
    from psycopg import Connection, Cursor, pq

    def in_transaction(connection):
        return connection.pgconn.transaction_status != pq.TransactionStatus.IDLE

    def begins(cursor):
        return not (cursor.connection.autocommit or in_transaction(cursor.connection))

    for name in ("execute", "copy"):
        wrap(Cursor, name, tally, lambda cursor, *args, **kwargs: begins(cursor) + 1)
    wrap(Cursor, "executemany", tally, lambda cursor, sql, rows: begins(cursor) + len(rows))
    for name in ("commit", "rollback"):
        wrap(Connection, name, tally, in_transaction)


def watch_mysqlclient(tally):
    from MySQLdb.connections import Connection

    for name in ("query", "commit", "rollback"):
        wrap(Connection, name, tally)
    wrap(Connection, "autocommit", tally, lambda self, on: bool(on) != self.get_autocommit())


def watch_sqlite(tally):
    def trace(connection, **kwargs):
        connection.connection.set_trace_callback(lambda sql: tally(1))

    connection_created.connect(trace, weak=False)
