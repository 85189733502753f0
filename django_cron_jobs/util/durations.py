"""Durations as people type them, for every form field and command flag."""

import re
from decimal import Decimal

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
_LONGEST = 100


def parse(field: str, typed: str, *, unit: int = 1) -> float:
    """In seconds. A bare number counts in `unit`."""
    text = " ".join(tidy(typed[: _LONGEST + 1]).lower().split())
    if len(typed) <= _LONGEST:
        if re.fullmatch(rf"\+?{_NUMBER}(?:e[+-]?[0-9]{{1,2}})?", text):
            return float(Decimal(text) * unit)
        if clock := _CLOCK.fullmatch(text):
            return float(int(clock[1]) * 3600 + int(clock[2]) * 60 + Decimal(clock[3]))
        parts = [(Decimal(number), _UNITS.get(word, 0)) for number, word in _PART.findall(text)]
        sizes = {size for _, size in parts}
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
    """A form that `parse` reads back as exactly the same."""
    if not 0 < seconds < 1e12:
        return f"{seconds:g}"
    rest, parts = Decimal(repr(seconds)), []
    for letter in "dhm":
        count, rest = divmod(rest, _UNITS[letter])
        parts += [f"{count}{letter}"] if count else []
    return "".join(parts) + (f"{rest.normalize():f}s" if rest else "")


def in_words(seconds: float) -> str:
    """Such as "1 hour 30 minutes"."""
    names = {"d": "day", "h": "hour", "m": "minute", "s": "second"}
    parts = _PART.findall(spell(seconds))
    return " ".join(f"{count} {names[letter]}{'s' * (count != '1')}" for count, letter in parts)
