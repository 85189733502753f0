"""The server drops the connection during each of the first three writes of an attempt."""

from django.db.backends.signals import connection_created

from tests.sandbox import ledger

HANG_UP = {
    "postgresql": "SELECT pg_terminate_backend(pg_backend_pid())",
    "mysql": "KILL CONNECTION_ID()",
}


def cut(execute, sql, params, many, context):
    if sql.startswith("INSERT") and "jobattempt" in sql and len(ledger.read("cut")) < 3:
        ledger.write("cut")
        execute(HANG_UP[context["connection"].vendor], None, many, context)
    return execute(sql, params, many, context)


def install(connection, **kwargs):
    if cut not in connection.execute_wrappers:
        connection.execute_wrappers.append(cut)


connection_created.connect(install)
