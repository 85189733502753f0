"""Reading durations as people type them, and writing them exactly or rounded."""

import math
import re
from decimal import Decimal

from django.utils.translation import gettext_lazy as _

from ..exceptions import InvalidInputError
from .text import abridged, tidy

DAY = 86_400
_SPELLINGS = {
    Decimal("0.001"): "ms msec msecs millisecond milliseconds",
    Decimal(1): "s sec secs second seconds",
    Decimal(60): "m min mins minute minutes",
    Decimal(3600): "h hr hrs hour hours",
    Decimal(DAY): "d day days",
    Decimal(7 * DAY): "w wk wks week weeks",
}
_UNITS = {word: seconds for seconds, words in _SPELLINGS.items() for word in words.split()}
_NUMBER = r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)"
_PART = re.compile(rf"({_NUMBER}) ?([a-z]+)(?:,? and |, | |)")
_CLOCK = re.compile(r"([0-9]+):([0-5][0-9]):([0-5][0-9](?:\.[0-9]+)?)")
_MAX_LENGTH = 100
_LABELS = {
    "d": _("%(count)s d"),
    "h": _("%(count)s h"),
    "m": _("%(count)s min"),
    "s": _("%(count)s s"),
    "ms": _("%(count)s ms"),
}


def parse(field: str, typed: str, *, unit: int = 1) -> float:
    """Return seconds. `unit` is the number of seconds that a bare "1" stands for."""
    text = " ".join(tidy(typed[: _MAX_LENGTH + 1]).lower().split())
    if len(typed) <= _MAX_LENGTH:
        if re.fullmatch(rf"\+?{_NUMBER}(?:e[+-]?[0-9]{{1,2}})?", text):
            return float(Decimal(text) * unit)
        if clock := _CLOCK.fullmatch(text):
            return float(int(clock[1]) * 3600 + int(clock[2]) * 60 + Decimal(clock[3]))
        parts = [(Decimal(number), _UNITS.get(word, 0)) for number, word in _PART.findall(text)]
        sizes = {size for _number, size in parts}
        if parts and not _PART.sub("", text) and all(sizes) and len(sizes) == len(parts):
            return float(sum(number * size for number, size in parts))
    raise InvalidInputError(field, f"{abridged(typed)} {_what_is_wrong(text)}")


def _what_is_wrong(text: str) -> str:
    if match := re.fullmatch(r"([0-9]+):([0-9]+)", text):
        larger, smaller = int(match[1]), int(match[2])
        return f"is ambiguous. Write {larger}h{smaller}m or {larger}m{smaller}s."
    if re.search(r"[0-9],[0-9]", text):
        return (
            "is ambiguous. Write a fraction with a point, such as 1.5, and thousands with nothing."
        )
    if text.startswith("-"):
        return "is negative."
    if re.search(r"month|year", text):
        return "has no fixed length. Write it in days, such as 30d."
    if re.search(r"[a-z] ?[0-9]+$", text):
        return "ends in a number with no unit. Write it like 1h30m."
    return "is not a duration, such as 90s, 10m, 1h30m, 2d or 01:10:00."


def spell(seconds: float) -> str:
    """Exact text, such as "1h30m0.5s", which `parse` reads back as the same number."""
    if not 0 < seconds < 1e12:
        return f"{seconds:g}"
    return "".join(f"{count.normalize():f}{unit}" for unit, count in _split(seconds) if count)


def rounded(seconds: float | None) -> str:
    """Short text for people, such as "1 h 30 min". It is empty if the duration is unknown."""
    if seconds is None or not math.isfinite(seconds):
        return ""
    if seconds < 1:
        return _LABELS["ms"] % {"count": int(seconds * 1000) if seconds >= 0.001 else "<1"}
    if seconds < 60:
        return _LABELS["s"] % {"count": f"{round(seconds, 1):g}"}
    parts = _split(round(min(seconds, 1e24)))  # Decimal divides up to 28 digits.
    if round(seconds) >= 600:  # From ten minutes on, the seconds are only noise.
        parts.pop()
    largest = next(place for place, (_unit, count) in enumerate(parts) if count)
    shown = parts[largest : largest + 2]
    return " ".join(_LABELS[unit] % {"count": count} for unit, count in shown if count)


def _split(seconds: float) -> list[tuple[str, Decimal]]:
    """Whole days, hours and minutes, and the seconds that remain."""
    rest, parts = Decimal(repr(seconds)), []
    for unit in "dhm":
        count, rest = divmod(rest, _UNITS[unit])
        parts.append((unit, count))
    return [*parts, ("s", rest)]
