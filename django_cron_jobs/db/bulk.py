"""Statements of many rows, written by hand.

The ORM prepares and binds every cell, though most cells in a batch of jobs are empty or the
same in every row. These prepare a repeated value once, and bind only what needs escaping.
"""

import secrets
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from itertools import chain, repeat
from operator import is_, itemgetter
from typing import Any, TypeVar

from django.db import connections, models, transaction
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.models.expressions import RawSQL

from ..util import conf
from .dialects import dialect_of
from .dialects.postgresql import CHANNEL, ExactFloatEncoder

T = TypeVar("T")
Row = dict[str, Any]
Columns = Mapping[Any, Sequence[Any]]  # Each field with its values.
Cell = tuple[str, tuple[Any, ...]]  # SQL, and its parameter if it has one.

BATCH_SIZE = 500
LARGE_AT_A_TIME = 8  # How many rows with large payloads one statement may read.
_MOST_BRANCHES = 32
_UNCHANGED = object()
_BATCH_CHARACTERS = 1_000_000  # Well inside MySQL's packet limit, even when escaped.


def batches(items: Iterable[T], size_of: Callable[[T], int] = lambda item: 0) -> Iterator[list[T]]:
    """Split `items` so that no statement grows too large, by rows or by characters."""
    batch: list[T] = []
    size = 0
    for item in items:
        batch.append(item)
        size += size_of(item)
        if len(batch) == BATCH_SIZE or size >= _BATCH_CHARACTERS:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def select(table: models.QuerySet[Any], sql: str, parameters: Sequence[Any]) -> list[Row]:
    """Run a query. Columns that belong to `table` are converted as the ORM would convert them."""
    connection = connections[table.db]
    with connection.cursor() as cursor:
        cursor.execute(sql, parameters)
        while cursor.description is None and cursor.nextset():
            pass  # Skip the results of SET statements.
        names = [column[0] for column in cursor.description]
        rows = [dict(zip(names, values, strict=True)) for values in cursor.fetchall()]
    fields = {field.column: field for field in table.model._meta.concrete_fields}
    for name in names:
        if convert := getattr(fields.get(name), "from_db_value", None):
            for row in rows:
                if (value := row[name]) is not None:
                    row[name] = convert(value, None, connection)
    return rows


def lock_by_id(
    table: models.QuerySet[Any], ids: Collection[int], columns: Sequence[str]
) -> list[Row]:
    """Lock and read these rows, leaving out those that another transaction has locked."""
    if not ids:
        return []
    rows = f"{table.model._meta.db_table} WHERE id IN ({id_list(ids)})"
    lock = dialect_of(table.db).skip_locked
    return select(table, f"SELECT {', '.join(columns)} FROM {rows}{lock}", ())


def insert_jobs(jobs: models.QuerySet[Any], rows: Sequence[Row]) -> list[int]:
    """Insert jobs and wake idle workers, in one statement. Returns their ids, in order."""
    connection = connections[jobs.db]
    if connection.vendor == "sqlite":  # It has RETURNING only since 3.35.
        return insert(jobs, rows)
    if connection.vendor == "postgresql" and conf.settings().notify:
        return insert(jobs, rows, f"RETURNING id, pg_notify('{CHANNEL}', '')")
    if connection.features.can_return_rows_from_bulk_insert:
        return insert(jobs, rows, "RETURNING id")
    if len(rows) == 1:
        return insert(jobs, rows)
    # MySQL reports only the first id, and the others may have gaps. So mark the rows and read them.
    token = secrets.token_hex(16)
    first, *_ = insert(jobs, [row | {"token": token} for row in rows])
    return list(jobs.filter(id__gte=first, token=token).order_by("id").values_list("id", flat=True))


def insert(table: models.QuerySet[Any], rows: Sequence[Row], returning: str = "") -> list[int]:
    """Insert rows that have a value for every column but the id.

    Returns their ids in order if `returning` asks for them. Otherwise it returns the first id on
    MySQL, and all of them on SQLite, where one writer at a time makes them consecutive.
    """
    alias, meta = table.db, table.model._meta
    connection = connections[alias]
    quote = connection.ops.quote_name
    fields = [each for each in meta.concrete_fields if not (each.primary_key or each.generated)]
    by_field = zip(*map(itemgetter(*(each.attname for each in fields)), rows), strict=True)
    columns = {
        field: values
        for field, values in zip(fields, by_field, strict=True)
        if values.count(None) < len(rows)
    }
    if connection.vendor == "postgresql" and len(rows) > 1:
        source, parameters = _as_json(meta.db_table, columns, connection)
    else:
        source, parameters = _as_values(columns, connection)
    if len(parameters) > dialect_of(connection).most_parameters:
        half = len(rows) // 2
        return insert(table, rows[:half], returning) + insert(table, rows[half:], returning)
    names = ", ".join([quote(field.column) for field in columns])
    sql = f"INSERT INTO {quote(meta.db_table)} ({names}) {source} {returning}"
    with transaction.mark_for_rollback_on_error(alias), connection.cursor() as cursor:
        cursor.execute(sql, parameters)
        if returning:
            return sorted(row[0] for row in cursor.fetchall())
        known = getattr(cursor, "lastrowid", 0)
    return (
        list(range(known - len(rows) + 1, known + 1)) if connection.vendor == "sqlite" else [known]
    )


def _as_values(columns: Columns, connection: BaseDatabaseWrapper) -> tuple[str, list[Any]]:
    rows = list(zip(*(_cells(*column, connection) for column in columns.items()), strict=True))
    listed = "), (".join(", ".join([sql for sql, _ in cells]) for cells in rows)
    return f"VALUES ({listed})", _parameters(chain.from_iterable(rows))


def _as_json(
    table: str, columns: Columns, connection: BaseDatabaseWrapper
) -> tuple[str, list[Any]]:
    """PostgreSQL and its driver read one JSON document much faster than a long VALUES list."""
    cells: list[Cell] = []
    records: list[Row] = [{} for _ in next(iter(columns.values()))]
    for field, values in columns.items():
        first = values[0]
        if all(map(is_, values, repeat(first))):
            cells.append(_cell(field, first, connection))
            continue
        cells.append((connection.ops.quote_name(field.column), ()))
        for record, value in zip(records, values, strict=True):
            record[field.column] = value
    document = ExactFloatEncoder(ensure_ascii=False, default=datetime.isoformat).encode(records)
    return (
        f"SELECT {', '.join(sql for sql, _ in cells)} "
        f"FROM json_populate_recordset(NULL::{connection.ops.quote_name(table)}, %s::json)",
        [*_parameters(cells), document],
    )


def update(table: models.QuerySet[Any], changes: Mapping[int, Row]) -> None:
    """Give each row, by primary key, values of its own. Lock the rows first."""
    if not changes:
        return
    connection, meta = connections[table.db], table.model._meta
    quote = connection.ops.quote_name
    ids, key, assignments, bound = sorted(changes), quote(meta.pk.column), [], list[Any]()
    rows = [changes[pk] for pk in ids]
    for name in dict.fromkeys(chain(*rows)):
        field = meta.get_field(name)
        column = quote(field.column)
        cells = _cells(field, [row.get(name, _UNCHANGED) for row in rows], connection)
        sql, values = _by_id(key, column, ids, cells)
        assignments.append(f"{column} = {sql}")
        bound += values
    if len(bound) > dialect_of(connection).most_parameters:
        for half in ids[::2], ids[1::2]:
            update(table, {pk: changes[pk] for pk in half})
        return
    sql = f"UPDATE {quote(meta.db_table)} SET {', '.join(assignments)} WHERE {key} IN "
    with connection.cursor() as cursor:
        cursor.execute(f"{sql} ({id_list(ids)})", bound)


def _by_id(key: str, column: str, ids: Sequence[int], cells: Sequence[Cell]) -> Cell:
    """An expression that gives each of the sorted `ids` its cell. The ELSE also gives it a type."""
    if cells.count(cells[0]) == len(cells):
        return cells[0]
    if len(cells) <= _MOST_BRANCHES:
        branches = [f"WHEN {pk:d} THEN {sql}" for pk, (sql, _) in zip(ids, cells, strict=True)]
        return f"CASE {key} {' '.join(branches)} ELSE {column} END", tuple(_parameters(cells))
    half = len(ids) // 2  # A database tries the branches one by one, so split a long list.
    low, high = (
        _by_id(key, column, ids[part], cells[part]) for part in (slice(half), slice(half, None))
    )
    halves = f"WHEN {key} < {ids[half]:d} THEN {low[0]} WHEN TRUE THEN {high[0]}"
    return f"CASE {halves} ELSE {column} END", low[1] + high[1]


def id_in(ids: Collection[int]) -> models.Q:
    """`Q(pk__in=ids)`, without the cost of preparing and binding each id."""
    return models.Q(pk__in=RawSQL(id_list(ids), ()) if ids else [])


def id_list(ids: Iterable[int]) -> str:
    return ", ".join(f"{pk:d}" for pk in ids)


def _cells(field: Any, values: Iterable[Any], connection: BaseDatabaseWrapper) -> list[Cell]:
    cells = []
    previous = None
    cell: Cell = "NULL", ()
    for value in values:
        if value is not previous and not (type(value) is datetime and value == previous):
            previous, cell = value, _cell(field, value, connection)
        cells.append(cell)
    return cells


def _cell(field: Any, value: Any, connection: BaseDatabaseWrapper) -> Cell:
    """Users' text is always bound. Only times, numbers and statuses are written into the SQL."""
    if isinstance(value, datetime):
        return dialect_of(connection).literal(value), ()
    if value is _UNCHANGED:
        return connection.ops.quote_name(field.column), ()
    if field.choices and isinstance(value, models.TextChoices):
        return f"'{value.value}'", ()
    match prepared := field.get_db_prep_save(value, connection):
        case None:
            return "NULL", ()
        case int():
            return f"{prepared}", ()
        case "":
            return "''", ()
        case _:
            return "%s", (prepared,)


def _parameters(cells: Iterable[Cell]) -> list[Any]:
    return [parameter for _, parameters in cells for parameter in parameters]


def save_step(steps: models.QuerySet[Any], row: Row, token: str, *, may_exist: bool) -> bool:
    """Write a step if its job is running under `token`, and keep it so until we commit."""
    connection, meta = connections[steps.db], steps.model._meta
    dialect, quote = dialect_of(connection), connection.ops.quote_name
    cells = {quote(name): _cell(meta.get_field(name), row[name], connection) for name in row}
    # The subquery's columns would make those of the assignments ambiguous on MySQL.
    table = f"{meta.db_table}." * (connection.vendor == "mysql")
    changes = ", ".join(f"{table}{name} = {sql}" for name, (sql, _) in cells.items())
    sql = dialect.fenced(
        f"INSERT INTO {meta.db_table} ({', '.join(cells)}) "
        f"SELECT {', '.join(sql for sql, _ in cells.values())} FROM django_cron_jobs_job "
        f"WHERE id = {row['job_id']:d} AND token = %s AND status = 'processing'",
        dialect.on_duplicate_step.format(changes) * may_exist,
    )
    values = _parameters(cells.values())
    with transaction.mark_for_rollback_on_error(steps.db), connection.cursor() as cursor:
        cursor.execute(sql, [*values, token, *values * may_exist])
        return bool(cursor.rowcount)
