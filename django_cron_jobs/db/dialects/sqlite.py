from datetime import datetime
from typing import Any

from .base import Dialect


class SQLite(Dialect):
    has_server = False
    epoch_seconds = "(julianday('now') - 2440587.5) * 86400"
    force_index = " INDEXED BY {}"
    skip_locked = ""

    @property
    def is_in_memory(self) -> bool:  # type: ignore[override]
        name = str(self.connection.settings_dict["NAME"])
        is_the_test_runners = name.startswith("file:memorydb_")
        return (name == ":memory:" or "mode=memory" in name) and not is_the_test_runners

    def from_column(self, value: Any) -> datetime:
        # The driver parses a plain column, and leaves the result of a subquery as text.
        parsed = datetime.fromisoformat(value) if isinstance(value, str) else value
        return super().from_column(parsed)

    def begin_writing(self) -> None:
        # A transaction that has read fails at once, whatever its timeout, if it then has to wait
        # for the write lock. One that starts with a write waits its turn.
        self.execute("UPDATE django_cron_jobs_worker SET id = id WHERE 0")
