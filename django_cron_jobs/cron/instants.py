"""Parsing and formatting the dates and times that people type in forms, flags and requests."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta, tzinfo

from django.utils.dateparse import parse_datetime

from ..exceptions import InvalidInputError
from ..util import clock, durations, values
from ..util.text import abridged
from .text import tidy
from .zones import first_reading, readings

_LONGEST = 100
_DATE = re.compile(r"[0-9]{4}-[0-9]{1,2}-[0-9]{1,2}")
_WITH_ABBREVIATION = re.compile(r"([^:]* [0-9]+:[0-9:]+) (?!UTC|GMT)([A-Z]{3,5})")
_TIME_OF_DAY = re.compile(
    r"(?:(?P<day>today|tomorrow),? (?:at )?)?(?P<hour>[0-9]{1,2})"
    r"(?=:| ?[ap]\.?m)(?::(?P<minute>[0-9]{2}))?(?: ?(?P<half>[ap])\.?m\.?)?"
    r"(?P<zone> [a-z]{2,4}t| utc)?"
)


def parse(field: str, typed: object, zone: tzinfo | None, *, is_end: bool = False) -> datetime:
    """Read a time in `zone`, unless it has an offset. A date means its first or last second."""
    if zone and (shown := _WITH_ABBREVIATION.fullmatch(_as_text(field, typed))):
        return _by_abbreviation(field, read(field, shown[1]), shown[2], zone)
    written = read(field, typed, is_end=is_end)
    if not (written.tzinfo or zone):
        raise InvalidInputError(field, f"{abridged(typed)} needs an offset, such as Z or +01:00.")
    # Rejects years out of range.
    clock.to_utc(field, written.replace(tzinfo=written.tzinfo or UTC))
    if written.tzinfo or not zone:
        return written.astimezone(UTC)
    # As with cron's fixed times, take the end of a skipped hour, or a repeated hour's first pass.
    earlier = first_reading(written, zone)
    return max(earlier, readings(written, zone)[1]) if written.fold else earlier


def clean(field: str, given: object, zone: tzinfo, *, is_end: bool = False) -> datetime:
    """Like `parse`, but also accepts a date or a datetime."""
    if isinstance(given, datetime):
        return clock.to_utc(field, given)
    return parse(field, str(given) if isinstance(given, date) else given, zone, is_end=is_end)


def parse_deadline(
    field: str,
    typed: object,
    zone: tzinfo | None,
    now: datetime | None = None,
    *,
    is_end: bool = False,
) -> datetime:
    """Like `parse`, but also accepts a duration from `now`, or the next 18:00 after it."""
    text, now = re.sub("^(until|at) ", "", _as_text(field, typed).lower()), now or clock.now()
    if _DATE.match(text):
        return parse(field, text, zone, is_end=is_end)
    if zone and (found := _TIME_OF_DAY.fullmatch(text)):
        today = (clock.now() if found["day"] else now).astimezone(zone).date()
        hour = int(found["hour"])
        if found["half"] and hour <= 12:
            hour = hour % 12 + 12 * (found["half"] == "p")
        wall = f"{hour}:{found['minute'] or '00'}"
        is_today = not found["day"] and parse(field, f"{today} {wall}", zone) > now
        day = today + timedelta(days=not (is_today or found["day"] == "today"))
        return parse(field, f"{day} {wall}{found['zone'] or ''}", zone)
    try:
        seconds = durations.parse(field, re.sub("^(in|for) ", "", text))
    except InvalidInputError:
        seconds = None
    if seconds is None or not re.search("[a-z]", text):  # 18:00:00 could be a time of day.
        raise InvalidInputError(
            field, f"{abridged(typed)} is not like 2027-01-15 09:30 or 18:00, nor like 90m or 2h."
        )
    return now + timedelta(seconds=values.seconds(field, seconds))


def read(field: str, typed: object, *, is_end: bool = False) -> datetime:
    """Parse text without applying a zone. The result is naive unless the text has an offset."""
    text = re.sub(r",? (AT )?(?=[0-9]{1,2}:)", " ", _as_text(field, typed))
    text = re.sub(r" ?(?:UTC|GMT)([+-][0-9:]+)?$", lambda match: match[1] or "Z", text)
    if is_date := bool(_DATE.fullmatch(text)):
        text += " 23:59:59" if is_end else " 00:00"
    try:
        written = parse_datetime(text) if _DATE.match(text) else None
    except ValueError as error:
        raise InvalidInputError(field, f"{abridged(typed)} does not exist: {error}.") from None
    if written is None:
        raise InvalidInputError(
            field, f"{abridged(typed)} is not a date and time such as 2027-01-15 09:30."
        )
    # If a day's last hour repeats, the day ends in the second pass.
    return written.replace(fold=is_date and is_end)


def _as_text(field: str, typed: object) -> str:
    """Normalize typed text, and drop the weekday that pages and commands print before a date."""
    text = tidy(values.text(field, typed, max_length=_LONGEST)).upper()
    return re.sub(r"^(MON|TUE|WED|THU|FRI|SAT|SUN),? ", "", text)


def _by_abbreviation(field: str, wall: datetime, abbreviation: str, zone: tzinfo) -> datetime:
    """Accept only the zone's own abbreviations, because many, such as CST, are ambiguous."""
    for fold in 0, 1:
        if (local := wall.replace(tzinfo=zone, fold=fold)).tzname() == abbreviation:
            return clock.to_utc(field, local)
    raise InvalidInputError(
        field, f"the time in {zone} is not {abbreviation} then. Leave that out, or give an offset."
    )


def spell(instant: datetime, zone: tzinfo) -> str:
    """Format an instant so that `parse` reads back exactly the same one."""
    local = instant.astimezone(zone)
    return write(local if local.fold else local.replace(tzinfo=None))


def spell_bound(instant: datetime, zone: tzinfo, *, is_end: bool) -> str:
    """Like `spell`, but only the date if `parse` reads that as the same bound of a window."""
    day = str(instant.astimezone(zone).date())
    with suppress(InvalidInputError):
        if parse("day", day, zone, is_end=is_end) == instant:
            return day
    return spell(instant, zone)


def write(written: datetime) -> str:
    return written.isoformat(" ", "auto" if written.second or written.microsecond else "minutes")
