from datetime import datetime
from typing import Any

from .base import Dialect

_BUSY_TIMEOUT_MS = 60_000  # SQLite serves waiters in no order, so busy slots exceed its usual 5 s.


class SQLite(Dialect):
    has_server = False
    now = "'now'"
    epoch_seconds = "(julianday({}) - 2440587.5) * 86400"
    force_index = " INDEXED BY {}"
    skip_locked = share_lock = ""

    @property
    def is_in_memory(self) -> bool:  # type: ignore[override]
        name = str(self.connection.settings_dict["NAME"])
        is_the_test_runners = name.startswith("file:memorydb_")
        return (name == ":memory:" or "mode=memory" in name) and not is_the_test_runners

    def from_column(self, value: Any) -> datetime:
        # The driver parses a plain column, and leaves the result of a subquery as text.
        parsed = datetime.fromisoformat(value) if isinstance(value, str) else value
        return super().from_column(parsed)

    def unreadable_times(self, table: Any, column: str) -> list[tuple[Any, str]]:
        # The cast keeps the driver from parsing it. Adding 0 days normalises an impossible date.
        start = f"substr({column}, 1, 19)"
        suspects = self.execute(
            f"SELECT {table.pk.column}, CAST({column} AS TEXT) FROM {table.db_table} "
            f"WHERE datetime({start}, '+0 days') IS NOT {start} OR {column} GLOB '* 24:*' "
            f"OR substr({column}, 20) GLOB '*[^.0-9]*'"
        )
        return [(pk, text) for pk, text in suspects if not _is_a_time(text)]

    def is_in_transaction(self) -> bool:
        return bool(self.connection.connection.in_transaction)

    def begin_writing(self) -> None:
        # A transaction that has read fails at once, whatever its timeout, if it then has to wait
        # for the write lock. One that starts with a write waits its turn.
        self.execute("UPDATE django_cron_jobs_worker SET id = id WHERE 0")

    @property
    def most_parameters(self) -> int:  # type: ignore[override]
        self.connection.ensure_connection()
        return int(
            self.connection.connection.getlimit(
                self.connection.Database.SQLITE_LIMIT_VARIABLE_NUMBER
            )
        )

    def is_lock_conflict(self, error: Exception) -> bool:
        return "locked" in str(error)

    def prepare_for_handlers(self) -> None:
        """Make handlers' transactions take the write lock first, unless the project chose a mode.

        Not under WAL, where it would make read-only transactions block writers. Without WAL they
        do so already.
        """
        options = self.connection.settings_dict["OPTIONS"]
        if "transaction_mode" in options:
            return
        driver = self.connection.connection
        with self.connection.wrap_database_errors:
            [busy_timeout] = driver.execute("PRAGMA busy_timeout").fetchone()
            driver.execute(f"PRAGMA busy_timeout = {_BUSY_TIMEOUT_MS}")
            is_wal = driver.execute("PRAGMA journal_mode").fetchone() == ("wal",)
            if is_wal or "timeout" in options or busy_timeout != 5000:
                driver.execute(f"PRAGMA busy_timeout = {busy_timeout}")
        if not is_wal:
            self.connection.transaction_mode = "IMMEDIATE"


def _is_a_time(text: str) -> bool:
    try:
        datetime.fromisoformat(text)
    except ValueError:
        return False
    return True
