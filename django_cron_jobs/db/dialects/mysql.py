"""MySQL and MariaDB."""

import re
import secrets
from typing import Any, TypeVar

from django.db import DatabaseError
from django.db.models.lookups import IContains, IEndsWith, IExact, IStartsWith
from django.db.models.query_utils import RegisterLookupMixin

from ...util.text import escape
from .base import Dialect

F = TypeVar("F", bound=type[RegisterLookupMixin])

_BEYOND_UTF8MB3 = re.compile("[\U00010000-\U0010ffff]")
_LOCK_WAIT_TIMEOUT, _DEADLOCK, _IN_TRANSACTION, _NO_SUCH_SESSION = 1205, 1213, 1568, 1094
_TOO_MANY_CONNECTIONS = 1040, 1203, 1226  # For the server, for any user, and for this one.
_ROW_CHANGED = 1020  # Under MariaDB's snapshot isolation. Like a deadlock, it ends the transaction.


class MySQL(Dialect):
    orders_by_fixed_columns = False  # MariaDB would sort by them.
    locks_duplicates = True
    share_lock = " LOCK IN SHARE MODE"
    on_duplicate_step = " ON DUPLICATE KEY UPDATE {}"
    # MySQL's own JSON type rounds floats and large integers, and overflows sort buffers.
    json_column = "longtext"
    now = "UTC_TIMESTAMP(6)"
    epoch_seconds = "TIMESTAMPDIFF(MICROSECOND, '1970-01-01', {}) / 1e6"
    # Without a hint MySQL may sort, and a locking read that sorts locks every candidate row.
    force_index = " FORCE INDEX ({})"

    @property
    def reads_latest_commits(self) -> bool:  # type: ignore[override]
        level = self.connection.settings_dict["OPTIONS"].get("isolation_level", "read committed")
        return str(level).lower() == "read committed"

    def distinct(self, table: str, column: str) -> list[Any]:
        """MySQL chooses a skip scan by itself."""
        return [value for (value,) in self.execute(f"SELECT DISTINCT {column} FROM {table}")]

    def collation(self, *, exact: bool) -> dict[str, str]:
        # The usual collations ignore case, accents and trailing spaces. Naming one for a column
        # also makes it utf8mb4, in a database that is not.
        binary = "utf8mb4_nopad_bin" if self.connection.mysql_is_mariadb else "utf8mb4_0900_bin"
        return {"collation": binary if exact else "utf8mb4_general_ci"}

    def storable(self, text: str) -> str:
        narrow = self.connection.settings_dict["OPTIONS"].get("charset") in ("utf8", "utf8mb3")
        return escape(_BEYOND_UTF8MB3, text) if narrow else text

    def fenced(self, write: str, ending: str = "") -> str:
        # Snapshot isolation would refuse the row each time that live output had been written to it.
        is_strict = not self.reads_latest_commits and self._has_snapshot_isolation()
        prefix = "SET STATEMENT innodb_snapshot_isolation = OFF FOR " * is_strict
        return prefix + super().fenced(write, ending)

    def _has_snapshot_isolation(self) -> bool:
        known = vars(self.connection)
        if "cron_jobs_snapshots" not in known:
            known["cron_jobs_snapshots"] = self.execute(
                "SHOW VARIABLES LIKE 'innodb_snapshot_isolation'"
            )
        return bool(known["cron_jobs_snapshots"])

    def limit_connecting(self, seconds: int) -> None:
        super().limit_connecting(seconds)
        if self.connection.Database.__name__ == "pymysql":  # Its timeout omits the handshake.
            self.connection.settings_dict["OPTIONS"].setdefault("read_timeout", 2 * seconds)

    def limit_waits(self, lock_wait: int, idle: int) -> None:
        sql = "SET SESSION innodb_lock_wait_timeout = %s, lock_wait_timeout = %s, wait_timeout = %s"
        self.execute(sql, [lock_wait, lock_wait, idle])

    def is_lock_timeout(self, error: Exception) -> bool:
        return error.args[:1] == (_LOCK_WAIT_TIMEOUT,)

    def is_deadlock(self, error: Exception) -> bool:
        return error.args[:1] in [(_DEADLOCK,), (_ROW_CHANGED,)]

    def is_in_transaction(self) -> bool:
        try:  # mysqlclient does not tell, but the server refuses this inside a transaction.
            self.execute("SET TRANSACTION READ WRITE")
        except DatabaseError as error:
            return error.args[:1] == (_IN_TRANSACTION,)
        return False

    def prepare_for_handlers(self) -> str | None:
        # Mark the session with a lock. Behind a proxy, its id could be somebody else's.
        name = f"django_cron_jobs.{secrets.token_hex(16)}"
        try:
            self.execute("SELECT GET_LOCK(%s, 0)", [name])
        except DatabaseError:  # Galera has no such locks.
            return None
        return name

    def end_session(self, name: str) -> None:
        [(holder,)] = self.execute("SELECT IS_USED_LOCK(%s)", [name])
        if holder:
            try:
                self.execute("KILL %s", [holder])
            except DatabaseError as error:
                if error.args[:1] != (_NO_SUCH_SESSION,):
                    raise
            self.execute("SELECT GET_LOCK(%s, 2)", [name])  # It is free once the session has gone.

    def count_connections(self) -> list[tuple[int, int]]:
        [(most, for_user)] = self.execute("SELECT @@max_connections, @@max_user_connections")
        status = self.execute("SHOW GLOBAL STATUS LIKE 'Threads_connected'")
        counts = [(most, int(used)) for _, used in status]
        if for_user > 0:
            ours = "information_schema.processlist WHERE user = SUBSTRING_INDEX(USER(), '@', 1)"
            counts.append((for_user, self.execute(f"SELECT COUNT(*) FROM {ours}")[0][0]))
        return counts

    def is_full(self, error: Exception) -> bool:
        return any(error.args[:1] == (code,) for code in _TOO_MANY_CONNECTIONS)

    def socket_descriptor(self) -> int:
        driver = self.connection.connection
        # PyMySQL has no public way to it.
        return int(getattr(driver, "_sock", driver).fileno())


def fold_case_in_lookups(field: F) -> F:
    """For a field with an exact collation, which LIKE would follow even for `icontains`."""
    for lookup in IExact, IContains, IStartsWith, IEndsWith:
        field.register_lookup(type(lookup.__name__, (lookup,), {"as_mysql": _like_in_any_case}))
    return field


def _like_in_any_case(lookup: Any, compiler: Any, connection: Any) -> Any:
    column, column_params = lookup.process_lhs(compiler, connection)
    pattern, pattern_params = lookup.process_rhs(compiler, connection)
    condition = lookup.get_rhs_op(connection, f"LOWER({pattern})")
    return f"LOWER({column}) {condition}", (*column_params, *pattern_params)
