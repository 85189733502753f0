"""Making a process that is not a worker, such as a web server, follow the database's clock."""

import sys
from contextlib import suppress
from datetime import datetime

from django.db import DatabaseError
from django.db.backends.base.base import BaseDatabaseWrapper

from ..util import clock
from .dialects import dialect_of


def follow(database: str | BaseDatabaseWrapper) -> None:
    """Measure how wrong this host's clock is, unless that was done in the last few minutes."""
    if clock.needs_measuring() and not _is_under_test() and dialect_of(database).is_configured:
        with suppress(DatabaseError):  # The caller's own statement is about to report it.
            clock.measure_skew(dialect_of(database).read_clock)


def now(alias: str) -> datetime:
    """The database's time, also if this process has not connected to it yet."""
    follow(alias)
    return clock.now()


def _is_under_test() -> bool:
    """Tests move Python's clock on purpose. Django's test runners all set `mail.outbox`."""
    has_outbox = hasattr(sys.modules.get("django.core.mail"), "outbox")
    return has_outbox or "django_cron_jobs.testing" in sys.modules
