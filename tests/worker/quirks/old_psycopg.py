"""psycopg 3.1, whose `notifies` takes no timeout."""

import psycopg

psycopg.__version__ = "3.1.18"
psycopg.Connection.notifies = lambda self: iter(())
