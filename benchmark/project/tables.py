"""Work on whole tables."""

from django.db import connection

quote = connection.ops.quote_name


def postgresql_url():
    return "postgresql://{USER}:{PASSWORD}@{HOST}:{PORT}/{NAME}".format_map(
        connection.settings_dict
    )


def count(table, condition):
    with connection.cursor() as cursor:
        cursor.execute(f"SELECT COUNT(*) FROM {table} WHERE {condition}")
        return cursor.fetchone()[0]


def analyze(*, vacuum=False):
    """Give the planner the statistics that a table in use would have."""
    command = {
        "postgresql": "VACUUM ANALYZE" if vacuum else "ANALYZE",
        "mysql": "ANALYZE TABLE",
        "sqlite": "ANALYZE",
    }[connection.vendor]
    with connection.cursor() as cursor:
        for table in connection.introspection.table_names():
            cursor.execute(f"{command} {quote(table)}")


def insert_select(model, source, expressions):
    """INSERT ... SELECT from the SQL `source`, with SQL `expressions` by column."""
    columns, values = ", ".join(map(quote, expressions)), ", ".join(expressions.values())
    with connection.cursor() as cursor:
        cursor.execute(f"INSERT INTO {model._meta.db_table} ({columns}) SELECT {values} {source}")


def multiply(model, factor, unique=None):
    """Make each row `factor` rows, inside the database. Copies add a number to column `unique`."""
    fields = model._meta.concrete_fields
    columns = [field.column for field in fields if not field.primary_key and not field.generated]
    expressions = {column: f"seed.{quote(column)}" for column in columns}
    if unique:
        parts = (expressions[unique], "'-'", "copies.n")
        is_mysql = connection.vendor == "mysql"
        expressions[unique] = f"CONCAT({', '.join(parts)})" if is_mysql else " || ".join(parts)
    copies = f"SELECT 1 AS n UNION ALL SELECT n + 1 FROM copies WHERE n < {factor - 1}"
    source = (
        f"FROM {model._meta.db_table} seed "
        f"CROSS JOIN (WITH RECURSIVE copies AS ({copies}) SELECT n FROM copies) copies "
        "ORDER BY seed.id"
    )
    insert_select(model, source, expressions)
