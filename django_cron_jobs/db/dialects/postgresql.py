import json
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any
from zoneinfo import ZoneInfo

from django.db import DatabaseError
from django.utils.version import get_version_tuple

from ...util import conf
from .base import Dialect

CHANNEL = "django_cron_jobs"
_LOCK_NOT_AVAILABLE, _DEADLOCK, _SERIALIZATION_FAILURE = "55P03", "40P01", "40001"
# This lasts for the session. Behind PgBouncer other clients inherit it, which is harmless.
_CHECK_FOR_CLIENT = "set_config('client_connection_check_interval', '1s', false)"
_SESSION = "pid || ' ' || EXTRACT(EPOCH FROM backend_start)"
_CONNECTIONS = """SELECT pg_backend_pid(),
    current_setting('max_connections')::int - current_setting('superuser_reserved_connections')::int
        - COALESCE(current_setting('reserved_connections', true)::int, 0),
    (SELECT rolconnlimit FROM pg_roles WHERE rolname = session_user),
    (SELECT datconnlimit FROM pg_database WHERE datname = current_database()),
    COUNT(datname),
    COUNT(datname) FILTER (WHERE usename = session_user),
    COUNT(datname) FILTER (WHERE datname = current_database())
    FROM pg_stat_activity"""
_IS_FULL = re.compile("too many (clients|connections)|slots are reserved|no more connections")
_ACTIVE, _IN_TRANSACTION, _IN_ERROR = 1, 2, 3  # libpq's transaction statuses.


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


class PostgreSQL(Dialect):
    now = "clock_timestamp()"
    epoch_seconds = "EXTRACT(EPOCH FROM {})"
    json_encoder = ExactFloatEncoder
    # Neither function has to fetch a TOASTed value.
    has_small_payload = "pg_column_size(payload) <= 8192 AND pg_column_compression(payload) IS NULL"

    @property
    def can_listen(self) -> bool:  # type: ignore[override]
        return not self.why_polling

    @property
    def why_polling(self) -> str:  # type: ignore[override]
        version = get_version_tuple(self.connection.Database.__version__.split()[0])
        return "" if version >= (3, 2) else "notifications need psycopg 3.2"

    def close_for_good(self) -> None:
        super().close_for_good()
        self.connection.close_pool()

    def to_column(self, instant: datetime) -> datetime:
        return instant.astimezone(UTC)

    def from_column(self, value: datetime) -> datetime:
        if value.tzinfo is UTC:
            return value
        # With USE_TZ=False Django drops the zone, but `fold` tells a repeated hour's two passes.
        return value.replace(tzinfo=ZoneInfo(self.connection.timezone_name)).astimezone(UTC)

    def begin_writing(self) -> None:
        if sql := getattr(self.connection, "cron_jobs_preamble", None):
            self.execute(sql)

    def fenced(self, write: str, ending: str = "") -> str:
        # Even under REPEATABLE READ, only a writer that held FOR UPDATE conflicts with this.
        return f"{write} FOR KEY SHARE{ending}"

    def read_latest_commits(self) -> None:
        from django.db.backends.postgresql import psycopg_any  # It needs a driver.

        level = psycopg_any.IsolationLevel.READ_COMMITTED
        self.connection.settings_dict["OPTIONS"]["isolation_level"] = level

    def limit_waits(self, lock_wait: int, idle: int) -> None:
        # Set for each transaction, because behind PgBouncer other clients share the session.
        # Sorting is off, or the planner sorts a burst of jobs for each claim until it is analyzed.
        self.connection.cron_jobs_preamble = (
            f"SELECT set_config('lock_timeout', '{lock_wait}s', true), "
            f"set_config('idle_in_transaction_session_timeout', '{idle}s', true), "
            "set_config('enable_sort', 'off', true), set_config('jit', 'off', true), "
            "set_config('enable_incremental_sort', 'off', true)"
        )
        if self._end_statements_with_their_clients():
            self.connection.cron_jobs_preamble += f", {_CHECK_FOR_CLIENT}"

    def is_lock_timeout(self, error: Exception) -> bool:
        return self._code(error) == _LOCK_NOT_AVAILABLE

    def is_deadlock(self, error: Exception) -> bool:
        return self._code(error) in (_DEADLOCK, _SERIALIZATION_FAILURE)

    def is_stale_snapshot(self, error: Exception) -> bool:
        return self._code(error) == _SERIALIZATION_FAILURE

    def is_in_transaction(self) -> bool:
        return self.connection.connection.info.transaction_status in (_IN_TRANSACTION, _IN_ERROR)

    def roll_back(self) -> None:
        super().roll_back()
        if self.is_in_transaction():  # In autocommit mode, psycopg2's rollback() sends nothing.
            self.execute("ROLLBACK")

    def _code(self, error: Exception) -> object:
        return getattr(error.__cause__, "pgcode" if self.is_psycopg2 else "sqlstate", None)

    def prepare_for_handlers(self) -> str | None:
        driver, name = self.connection.connection, None
        with suppress(DatabaseError):  # A server on Windows lacks the setting.
            [(pid, name, _)] = self.execute(
                f"SELECT pid, {_SESSION}, {_CHECK_FOR_CLIENT} "
                "FROM pg_stat_get_activity(pg_backend_pid())"
            )
            if pid != driver.info.backend_pid:  # Behind a pooler, others share the session.
                name = None
        if not self.connection.get_autocommit():
            self.connection.commit()
        return name

    def end_session(self, name: str) -> None:
        sql = f"SELECT pg_terminate_backend(pid, 2000) FROM pg_stat_activity WHERE {_SESSION} = %s"
        self.execute(sql, [name])

    def count_connections(self) -> list[tuple[int, int]]:
        [(pid, *counts)] = self.execute(_CONNECTIONS)
        if pid != self.connection.connection.info.backend_pid:  # A pooler shares them out itself.
            return []
        return [each for each in zip(counts[:3], counts[3:], strict=True) if each[0] > 0]

    def is_full(self, error: Exception) -> bool:
        return bool(_IS_FULL.search(str(error)))  # libpq gives no code for a failed connection.

    def _end_statements_with_their_clients(self) -> bool:
        """Otherwise a statement that waits for a lock keeps running after its client has died."""
        try:
            self.execute(f"SELECT {_CHECK_FOR_CLIENT}")
        except DatabaseError:  # A server on Windows lacks this setting.
            return False
        return True

    def abandon_statement(self) -> None:
        # psycopg2 has no pgconn. It waits in C, so no signal handler runs during its statements.
        low_level = getattr(self.connection.connection, "pgconn", None)
        if low_level and low_level.transaction_status == _ACTIVE:
            with suppress(self.connection.Database.Error):
                self.connection.connection.cancel()
                while low_level.get_result():
                    pass

    def notify(self) -> None:
        if conf.settings().notify:
            self.execute(f"NOTIFY {CHANNEL}")

    def listen(self) -> Iterator[bool]:
        self.execute(f"LISTEN {CHANNEL}")
        with self.connection.wrap_database_errors:
            while True:
                yield from (True for _ in self.connection.connection.notifies(timeout=1))
                yield False

    def update_selected(self, table: str, assignments: str, select: str, returning: str) -> str:
        # With IN, the planner may run the subquery again and again, and lock more than its limit.
        ids = f"ARRAY(SELECT id FROM ({select}) AS selected)"
        update = f"UPDATE {table} SET {assignments} WHERE id = ANY({ids}) RETURNING {returning}"
        if self.connection.features.uses_server_side_binding:  # It takes one statement at a time.
            return update
        # As in `limit_waits`. Sent together, they are one transaction and one round trip.
        return f"SET LOCAL enable_sort = off; SET LOCAL jit = off; {update}"
