"""The one clock: the database's inside a worker, the host's everywhere else."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime

from django.conf import settings
from django.db.backends.base.base import BaseDatabaseWrapper
from django.utils import timezone

from ..exceptions import InvalidInputError

# Beyond these, Python could not read an instant back in every zone.
_FIRST, _END = datetime(1, 1, 3, tzinfo=UTC), datetime(9999, 12, 30, tzinfo=UTC)

# Not Django's Now(): on MySQL that is in the connection's zone, which Django never sets.
_EPOCH_SECONDS_SQL = {
    "postgresql": "SELECT EXTRACT(EPOCH FROM clock_timestamp())",
    "mysql": "SELECT TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6)) / 1e6",
    "sqlite": "SELECT (julianday('now') - 2440587.5) * 86400",
}

# Added to the monotonic clock, so that a jump of the host's own time changes nothing.
offset: float | None = None


def now() -> datetime:
    return datetime.fromtimestamp(time.time() if offset is None else time.monotonic() + offset, UTC)


def synchronize(connection: BaseDatabaseWrapper) -> None:
    """Follow the database's clock from here on."""
    global offset
    with connection.cursor() as cursor:
        asked = time.monotonic()
        cursor.execute(_EPOCH_SECONDS_SQL[connection.vendor])
        reading = float(cursor.fetchone()[0])
        answered = time.monotonic()
    # The true offset lies between these. Start late rather than early, and move only
    # as far as a reading proves, so that one slow answer does not turn the clock back.
    low, high = reading - answered, reading - asked
    offset = low if offset is None else min(max(offset, low), high)


@contextmanager
def running_from(instant: datetime | None) -> Iterator[None]:
    """Run the clock from `instant`, if there is one, and put it back afterwards."""
    global offset
    before = offset
    if instant is not None:
        offset = to_utc("now", instant).timestamp() - time.monotonic()
    try:
        yield
    finally:
        offset = before


def to_utc(field: str, value: object) -> datetime:
    """A caller's datetime as an instant. Naive ones are local time, as with USE_TZ=False."""
    if not isinstance(value, datetime):
        raise InvalidInputError(field, f"{value!r} is not a datetime.")
    if timezone.is_naive(value) and settings.USE_TZ:
        raise InvalidInputError(field, f"{value} has no time zone. Use an aware datetime.")
    instant = value.replace(tzinfo=value.tzinfo or timezone.get_default_timezone())
    if not _FIRST <= instant < _END:
        raise InvalidInputError(field, f"{value} is not between 0001-01-03 and 9999-12-29 UTC.")
    return instant.astimezone(UTC)
