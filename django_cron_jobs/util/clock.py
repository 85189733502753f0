"""The one clock. It follows the database's, so that hosts with wrong clocks still agree."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime

from django.conf import settings
from django.utils import timezone

from ..exceptions import InvalidInputError

# The first instant that every zone's clocks can show, with a day to spare.
EARLIEST = datetime(1, 1, 3, tzinfo=UTC)
_END = datetime(9999, 12, 30, tzinfo=UTC)  # From here on, some zones have no such date.

# When set, the time is the monotonic clock plus this, so a jump of the host's clock has no effect.
offset: float | None = None


# Otherwise it is the host's time plus this. Workers set `offset`, and other processes measure this.
_skew = 0.0
_measured_at = (-math.inf, -math.inf)  # By the host's clock, and by the monotonic one.
_MEASURE_EVERY = 600
_NEGLIGIBLE = 0.05


def now() -> datetime:
    seconds = time.time() + _skew if offset is None else time.monotonic() + offset
    return datetime.fromtimestamp(seconds, UTC)


def needs_measuring() -> bool:
    """Whether the skew is unknown, is old, or was measured before the host's clock jumped."""
    by_host, age = time.time() - _measured_at[0], time.monotonic() - _measured_at[1]
    return offset is None and (age > _MEASURE_EVERY or abs(by_host - age) > _NEGLIGIBLE)


def measure_skew(read_clock: Callable[[], float]) -> None:
    global _skew, _measured_at
    asked = time.time()
    reading = read_clock()
    # Take the smallest skew that the reading allows, so that a slow answer adds no error.
    skew = min(max(0, reading - time.time()), reading - asked)
    _skew = skew if abs(skew) > _NEGLIGIBLE else 0.0
    _measured_at = time.time(), time.monotonic()


def synchronize(read_clock: Callable[[], float]) -> None:
    """Make `now` follow another clock. `read_clock` returns its time in seconds since 1970."""
    global offset
    asked = time.monotonic()
    reading = read_clock()
    answered = time.monotonic()
    # The true offset lies between these. Begin with the lower, so that nothing runs early. Later,
    # correct it only if it is outside the range, so that one slow answer cannot turn time back.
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
    if not EARLIEST <= instant < _END:
        raise InvalidInputError(field, f"{value} is not between 0001-01-03 and 9999-12-29 UTC.")
    return instant.astimezone(UTC)


def in_the_future(field: str, value: object) -> datetime:
    if (instant := to_utc(field, value)) <= now():
        raise InvalidInputError(field, f"{instant:%Y-%m-%d %H:%M:%S} UTC is in the past.")
    return instant
