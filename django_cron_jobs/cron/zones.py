"""IANA time zones: their names, and the moments when their clocks change."""

import re
from bisect import bisect_left
from datetime import UTC, datetime, timedelta, tzinfo
from difflib import get_close_matches
from functools import cache
from zoneinfo import ZoneInfo, available_timezones

from ..exceptions import InvalidScheduleError, did_you_mean
from .text import tidy

MAX_ZONE_LENGTH = 100
SECOND = timedelta(seconds=1)
TICK = timedelta.resolution

# Entries in the zone database whose meaning depends on the host, or that are not zones.
NOT_ZONES = {"localtime", "posixrules", "factory", "local", "system"}
OFFSET = re.compile(r"(?:utc|gmt)?_?([+-])_?(\d\d?)(?::?(\d\d))?", re.ASCII)


def zone_names() -> list[str]:
    """Every zone a schedule may use, sorted."""
    return sorted(_names_by_lowercase().values())


_ABBREVIATIONS = {
    abbreviation: zone
    for zone, abbreviations in {
        "Europe/Berlin": "cest mez mesz",
        "Europe/London": "bst",
        "Europe/Athens": "eest",
        "Europe/Lisbon": "west",
        "America/New_York": "edt et",
        "America/Chicago": "cst cdt ct",
        "America/Denver": "mdt mt",
        "America/Los_Angeles": "pst pdt pt",
        "America/Sao_Paulo": "brt",
        "Asia/Kolkata": "ist",
        "Asia/Tokyo": "jst",
        "Australia/Sydney": "aest aedt",
    }.items()
    for abbreviation in abbreviations.split()
}


def is_zone_name(text: str) -> bool:
    return text.lower() in _names_by_lowercase()


def read_zone(text: str) -> ZoneInfo:
    typed = tidy(text)
    lowercase = re.sub(" ?/ ?", "/", typed).replace(" ", "_").lower()
    if name := _names_by_lowercase().get(lowercase):
        return ZoneInfo(name)
    raise InvalidScheduleError("timezone", f"{typed!r} is not a time zone.{_advice(lowercase)}")


def wall_time(instant: datetime, zone: ZoneInfo) -> datetime:
    """What the zone's clocks show at `instant`, as a naive datetime."""
    return instant.astimezone(zone).replace(tzinfo=None, fold=0)


def readings(wall: datetime, zone: tzinfo) -> tuple[datetime, datetime]:
    """The UTC instants that `wall` names by the offsets before and after a change of the clocks.

    They are equal for an ordinary time, ascending for a repeated one, and descending for a
    skipped one. In the last two cases the change lies between them.
    """
    return (
        wall.replace(tzinfo=zone, fold=0).astimezone(UTC),
        wall.replace(tzinfo=zone, fold=1).astimezone(UTC),
    )


def first_reading(wall: datetime, zone: tzinfo) -> datetime:
    """The instant of a wall time: a repeated one's first pass, or the end of a skipped hour."""
    first_pass, second_pass = readings(wall, zone)
    return clock_change(second_pass, first_pass, zone) if first_pass > second_pass else first_pass


def clock_change(start: datetime, end: datetime, zone: tzinfo) -> datetime:
    """The first instant of the new offset, given an instant on each side of the change."""
    old_offset = start.astimezone(zone).utcoffset()

    def has_changed(seconds: int) -> bool:
        return (start + seconds * SECOND).astimezone(zone).utcoffset() != old_offset

    return start + bisect_left(range((end - start) // SECOND), True, key=has_changed) * SECOND


@cache
def _names_by_lowercase() -> dict[str, str]:
    return {name.lower(): name for name in available_timezones() if name.lower() not in NOT_ZONES}


def _advice(lowercase: str) -> str:
    general = " Use an IANA name such as 'Europe/Berlin' or 'UTC'."
    if lowercase in NOT_ZONES:
        return f" A schedule never depends on the server's zone.{general}"
    if offset := OFFSET.fullmatch(lowercase):
        return f" An offset ignores daylight saving.{general}{_fixed_offset(*offset.groups())}"

    if zone := _ABBREVIATIONS.get(lowercase):
        return f" An abbreviation ignores daylight saving. Use an IANA name, such as {zone!r}."

    # Of a city's several names, prefer the one under a continent.
    regional_last = sorted(zone_names(), key=lambda name: name.count("/") == 1)
    by_city = {name.rpartition("/")[2].lower(): name for name in regional_last}
    is_a_place = len(lowercase) > 4 or lowercase in by_city
    if is_a_place and (
        cities := get_close_matches(lowercase.rpartition("/")[2], by_city, n=1, cutoff=0.8)
    ):
        return f" Did you mean {by_city[cities[0]]!r}?"
    return ("/" in lowercase and did_you_mean(lowercase, zone_names())) or general


def _fixed_offset(sign: str, hours: str, minutes: str | None) -> str:
    name = f"Etc/GMT{'-' if sign == '+' else '+'}{int(hours)}"
    if int(minutes or 0) or not is_zone_name(name):
        return ""
    return f" For a fixed offset, write {name!r}: IANA reverses the sign."
