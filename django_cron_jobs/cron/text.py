"""Undoes what web pages, chat and word processors do to pasted text."""

import unicodedata

from ..exceptions import InvalidScheduleError

QUOTES = "\"'`\u2018\u2019\u201c\u201d\u201e\u00ab\u00bb"
LOOKALIKES = {"\N{MINUS SIGN}": "-", "\N{ASTERISK OPERATOR}": "*"}


def require_text(field: str, value: object, max_length: int, example: str) -> None:
    if not isinstance(value, str):
        kind = "None" if value is None else type(value).__name__
        raise InvalidScheduleError(field, f"Expected text such as {example!r}, not {kind}.")
    if len(value) > max_length:
        raise InvalidScheduleError(
            field,
            f"{value[:40]!r}... has {len(value)} characters; the limit is {max_length}.",
        )


def tidy(text: str) -> str:
    """The text as its author saw it, unquoted and singly spaced. Never longer than it was."""
    return " ".join("".join(map(_plain, text)).split()).strip(QUOTES + " ")


def _plain(character: str) -> str:
    category = unicodedata.category(character)
    if category == "Cf":  # Invisible: zero-width spaces, direction marks, the byte order mark.
        return ""
    if category == "Pd":
        return "-"
    if unicodedata.east_asian_width(character) == "F":
        return unicodedata.normalize("NFKC", character)[0]
    return LOOKALIKES.get(character, character)
