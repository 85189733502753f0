"""SQLite's file cannot grow for as long as the file `disk-is-full` exists."""

from django.db.backends.signals import connection_created

from tests.sandbox import ledger


def limit(execute, sql, params, many, context):
    pages = 1 if (ledger.folder() / "disk-is-full").exists() else 2**30
    context["connection"].connection.execute(f"PRAGMA max_page_count = {pages}")
    return execute(sql, params, many, context)


def install(connection, **kwargs):
    connection.execute_wrappers[:] = [limit]


connection_created.connect(install)
