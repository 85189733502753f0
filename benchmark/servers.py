"""A database server, on which each trial gets an empty database of its own."""

import secrets
import sqlite3
from contextlib import closing, contextmanager

import dj_database_url

# The default `synchronous` stays, so that a commit is as durable as on the other servers.
SQLITE_OPTIONS = {
    "init_command": "PRAGMA journal_mode=WAL",
    "transaction_mode": "IMMEDIATE",
    "timeout": 60,
}


class Server:
    def __init__(self, url):
        self.settings = dj_database_url.parse(url, conn_max_age=None)
        self.vendor = self.settings["ENGINE"].rpartition(".")[2]
        if self.vendor == "sqlite3":
            self.name, self.version = "SQLite", sqlite3.sqlite_version
        elif self.vendor == "postgresql":
            self.name, self.version = "PostgreSQL", self.execute("SHOW server_version").split()[0]
        else:
            self.version, _, flavour = self.execute("SELECT version()").partition("-")
            self.name = "MariaDB" if "MariaDB" in flavour else "MySQL"

    def __str__(self):
        return self.name

    @contextmanager
    def database(self, folder):
        """Yields an entry for `DATABASES`. The database that the URL names is never touched."""
        if self.vendor == "sqlite3":
            yield self.settings | {"NAME": str(folder / "db.sqlite3"), "OPTIONS": SQLITE_OPTIONS}
            return
        name = f"bench_{secrets.token_hex(6)}"
        is_mysql = self.vendor == "mysql"
        self.execute(f"CREATE DATABASE {name}" + (" CHARACTER SET utf8mb4" if is_mysql else ""))
        try:
            yield self.settings | {"NAME": name}
        finally:
            self.execute(f"DROP DATABASE {name}" + ("" if is_mysql else " WITH (FORCE)"))

    def execute(self, sql):
        keys = ("HOST", "PORT", "USER", "PASSWORD")
        address = {key.lower(): self.settings[key] for key in keys if self.settings[key]}
        if self.vendor == "postgresql":
            import psycopg

            connection = psycopg.connect(dbname="postgres", autocommit=True, **address)
        else:
            import MySQLdb

            connection = MySQLdb.connect(**address)
        with closing(connection), connection.cursor() as cursor:
            cursor.execute(sql)
            return cursor.fetchone()[0] if cursor.description else None
