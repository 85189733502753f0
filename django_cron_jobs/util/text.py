"""Making other people's text safe to store, to log and to show."""

import re
import reprlib

# PostgreSQL refuses NUL, and every database refuses a lone surrogate.
UNSTORABLE = re.compile("[\x00\ud800-\udfff]")
# Control characters other than tabs and line ends, zero-width characters and direction marks. The
# two joiners match only beside ASCII, because emoji and scripts such as Persian need them.
INVISIBLE = re.compile(
    "[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\xad\u034f\u061c\u180e\u200b\u200e\u200f\u2028-\u202e"
    "\u2060-\u206f\ud800-\udfff\ufeff\ufff9-\ufffb\U000e0000-\U000e007f]"
    "|(?<![^\x00-\x7f])[\u200c\u200d]|[\u200c\u200d](?![^\x00-\x7f])"
)
_TERMINAL_CODE = re.compile(r"\x1b\[[0-9;?]{0,32}[A-Za-z]")
_NOT_FOR_ONE_LINE = re.compile(f"[\t\n\r]|{INVISIBLE.pattern}")


def escape(pattern: re.Pattern[str], text: str) -> str:
    """Write what `pattern` matches as Python's backslash escapes."""
    return pattern.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def one_line(text: str) -> str:
    """Text that can neither start a new log line, nor steer a terminal, nor hide a character."""
    return text if text.isascii() and text.isprintable() else escape(_NOT_FOR_ONE_LINE, text)


def tidy(typed: str) -> str:
    """A typed or pasted name, without invisible characters and surrounding spaces."""
    return INVISIBLE.sub("", typed).strip()


def first_paragraph(text: str) -> str:
    return " ".join(text.strip().partition("\n\n")[0].split())


def without_colours(output: str) -> str:
    return _TERMINAL_CODE.sub("", output)


def to_ascii(text: str) -> str:
    return text.encode("ascii", "backslashreplace").decode()


def clip(text: str, limit: int) -> str:
    """Storable text of at most `limit` characters, cut in the middle if it is longer."""
    text = escape(UNSTORABLE, text if len(text) <= 2 * limit else text[:limit] + text[-limit:])
    if len(text) <= limit:
        return text
    kept = (limit - len(" [...] ")) // 2
    return f"{text[:kept]} [...] {text[-kept:]}"


class _Abridged(reprlib.Repr):
    def repr_int(self, x: int, level: int) -> str:
        # Python takes long to write a huge integer, and then refuses to.
        is_huge = x.bit_length() > 1000
        return f"<an integer of {x.bit_length():,} bits>" if is_huge else super().repr_int(x, level)


def abridged(value: object, width: int = 30) -> str:
    """A short `repr`, whatever the value."""
    describer = _Abridged()
    describer.maxstring = describer.maxother = width
    return describer.repr(value)
