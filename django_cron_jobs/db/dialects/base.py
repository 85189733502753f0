"""Everything that depends on the database, with defaults that suit most of them."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import Any


class Dialect:
    has_server = True  # Otherwise the database is a file, with one lock for all who write.
    is_in_memory = False
    # Whether ORDER BY should name the columns that the filter fixes, to follow their index.
    orders_by_fixed_columns = True
    # Whether a duplicate INSERT locks the row that it collides with, until the transaction ends.
    locks_duplicates = False
    reads_latest_commits = False  # True if it is known to do so inside a transaction too.
    can_listen = False
    why_polling = ""  # If the database could notify workers, but its driver cannot listen.
    json_column: str | None = None  # None for Django's choice.
    json_encoder: Any = None
    # Not Django's Now(): on MySQL that is in the connection's zone, which Django never sets.
    now: str
    epoch_seconds: str  # SQL that converts the time at {} to seconds since 1970.
    force_index = ""  # Follows a table's name. {} stands for the index.
    most_parameters = 65_535
    has_small_payload = "LENGTH(payload) <= 8192"
    skip_locked = " FOR UPDATE SKIP LOCKED"
    share_lock = " FOR SHARE"
    on_duplicate_step = " ON CONFLICT (job_id, name) DO UPDATE SET {}"

    def __init__(self, connection: Any) -> None:
        self.connection = connection

    @property
    def is_configured(self) -> bool:
        """An empty DATABASES gets a dummy backend, which supports nothing."""
        return bool(self.connection.vendor != "unknown")

    @property
    def is_psycopg2(self) -> bool:
        return getattr(getattr(self.connection, "Database", None), "__name__", "") == "psycopg2"

    def execute(self, sql: str, parameters: Sequence[Any] | None = None) -> list[Any]:
        with self.connection.cursor() as cursor:
            cursor.execute(sql, parameters)
            return list(cursor.fetchall()) if cursor.description else []

    def close_for_good(self) -> None:
        """Close the connection, and the pool that it may have come from."""
        self.connection.close()

    def read_clock(self) -> float:
        return float(self.execute(f"SELECT {self.epoch_seconds.format(self.now)}")[0][0])

    def distinct(self, table: str, column: str) -> list[Any]:
        """An indexed column's distinct values, found with a skip scan."""
        first = f"SELECT {column} FROM {table} {{}} ORDER BY {column} LIMIT 1"
        rows = self.execute(
            f"WITH RECURSIVE seen(value) AS (SELECT ({first.format('')}) UNION ALL "
            f"SELECT ({first.format(f'WHERE {column} > seen.value')}) FROM seen "
            "WHERE value IS NOT NULL) SELECT value FROM seen WHERE value IS NOT NULL"
        )
        return [value for (value,) in rows]

    # Values.

    def to_column(self, instant: datetime) -> datetime:
        """The column has no zone, and we always store UTC in it."""
        return instant.astimezone(UTC).replace(tzinfo=None)

    def literal(self, instant: datetime) -> str:
        return f"'{self.to_column(instant)}'"

    def if_payload_is_small(self, column: str) -> str:
        return f"CASE WHEN {self.has_small_payload} THEN {column} END"

    def from_column(self, value: Any) -> datetime:
        return value.replace(tzinfo=UTC)  # type: ignore[no-any-return]

    def collation(self, *, exact: bool) -> dict[str, str]:
        return {}

    def storable(self, text: str) -> str:
        return text

    def unreadable_times(self, table: Any, column: str) -> list[tuple[Any, str]]:
        """The key and the text of each row whose value is no time. `table` is a model's `_meta`."""
        return []

    # Locks.

    def begin_writing(self) -> None:
        """Called first in each transaction that is going to write."""

    def fenced(self, write: str, ending: str = "") -> str:
        """An INSERT from a job's row, which locks that against ending but not against progress."""
        return f"{write}{self.share_lock}{ending}"

    def read_latest_commits(self) -> None:
        """Make a connection that has yet to open see what was committed before each lock."""

    def limit_connecting(self, seconds: int) -> None:
        self.connection.settings_dict["OPTIONS"].setdefault("connect_timeout", seconds)

    def limit_waits(self, lock_wait: int, idle: int) -> None:
        """Limit, in seconds, how long this connection waits for a lock and idles holding one."""

    def is_lock_timeout(self, error: Exception) -> bool:
        return False

    def is_deadlock(self, error: Exception) -> bool:
        return False

    def is_stale_snapshot(self, error: Exception) -> bool:
        """Whether only the statement failed, because its row is newer than the snapshot."""
        return False

    def is_in_transaction(self) -> bool:
        """Whether a transaction is open, also one that Django knows nothing of."""
        return False

    def roll_back(self) -> None:
        """End any open transaction, also one that Django knows nothing of."""
        self.connection.rollback()

    def is_lock_conflict(self, error: Exception) -> bool:
        """Whether the same statement is likely to work once others have finished."""
        return self.is_lock_timeout(error) or self.is_deadlock(error)

    def prepare_for_handlers(self) -> str | None:
        """Called for each connection that users' code opens inside a worker.

        Returns a name for `end_session`, which no other session has, even on another server.
        """
        return None

    def end_session(self, name: str) -> None:
        """End another connection's session, if it still exists, and wait until it has gone."""

    def count_connections(self) -> list[tuple[int, int]]:
        """How many are allowed and how many are open, for each limit that applies to ours."""
        return []

    def is_full(self, error: Exception) -> bool:
        """Whether this error of the driver's refuses a connection for lack of room."""
        return False

    # Giving up on a statement.

    def socket_descriptor(self) -> int:
        return int(self.connection.connection.fileno())

    def abandon_statement(self) -> None:
        """Cancel the running statement from a signal handler, keeping the connection if we can."""

    # Waking idle workers.

    def notify(self) -> None:
        """Wake the listening workers when the current transaction commits."""

    def listen(self) -> Iterator[bool]:
        """Yields True for each notification, and False after each quiet second."""
        raise NotImplementedError

    def update_selected(self, table: str, assignments: str, select: str, returning: str) -> str:
        """One statement that updates the rows whose ids `select` finds. Needs `can_listen`."""
        raise NotImplementedError
