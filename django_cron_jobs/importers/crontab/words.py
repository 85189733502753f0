"""The shell's expansions: from a word as it was typed to the arguments that it stands for.

Nothing is run or looked up. What only the shell could know stays as it was typed, behind the mark
UNKNOWN. So `$HOME/manage.py` is still manage.py, and the mark outlasts a second shell's quoting.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from ...util.text import abridged
from ..plan import CannotMove
from .syntax import EXPANSION, PIECE

UNKNOWN = "\0"  # No argument can hold one.
MAX_LINE_LENGTH = 10_000
ASSIGNMENT = re.compile(r"[A-Za-z_][A-Za-z0-9_]*=")

_PIECE = re.compile(PIECE, re.VERBOSE)
_IN_DOUBLE_QUOTES = re.compile(rf"""\\([$`"\\]) | {EXPANSION}""", re.VERBOSE)
_EXPANSION = re.compile(EXPANSION, re.VERBOSE)
_FILE_PATTERN = re.compile(r"[*?[]")
# Where bash may put a home directory or several words. A lone `$` has several meanings to it.
_SPECIAL = re.compile(r"^~ | ^\w+=(?:.*:)?~ | \{ [^{,]*? (?:,|\.\.) | \$(?![\w{(])", re.VERBOSE)
# Programs that only answer a question, so that nothing is lost with a `$(...)` of them.
_QUERY = re.compile(
    r"(\S*/)?(date|hostname|pwd|dirname|basename|realpath|which|whoami|id|cat|grep|head|xargs$"
    r"|docker([ -]compose)? ps|kubectl get|poetry env info|pipenv --venv|conda info)( |$)"
)


def shown(word: str) -> str:
    return word.replace(UNKNOWN, "")


@dataclass
class Variables:
    """Those of the crontab, and those that one of its lines has assigned so far."""

    of_file: Mapping[str, str]
    of_line: dict[str, str] = field(default_factory=dict)
    in_doubt: bool = False  # Something outside the file may have changed any of them.
    room: int = MAX_LINE_LENGTH

    def assign(self, typed: str) -> None:
        name, _, value = typed.partition("=")
        self.of_line[name] = self.text(value)
        self.in_doubt |= name == "IFS"

    def export(self, typed: list[str]) -> None:
        """Unlike in a row of assignments, no value sees the ones before it."""
        pairs = [word.split("=", 1) for word in typed if ASSIGNMENT.match(word)]
        self.of_line |= {name: self.text(value) for name, value in pairs}
        self.in_doubt |= not all(re.fullmatch(r"(?!IFS=)\w+(=.*)?", word) for word in typed)

    def doubt_assignments(self) -> None:
        """On passing into or out of another shell, which may not share them."""
        self.of_line = {name: UNKNOWN + value for name, value in self.of_line.items()}

    def text(self, typed: str) -> str:
        """A word in a place where the shell splits nothing."""
        return "".join(text for text, _ in self._pieces(typed))

    def fields(self, typed: str) -> list[str]:
        fields: list[str] = []
        is_open = False
        for text, is_quoted in self._pieces(typed):
            parts = [text] if is_quoted else re.split("[ \t]+", _FILE_PATTERN.sub(_mark, text))
            for place, part in enumerate(parts):
                is_open &= place == 0
                if is_open:
                    fields[-1] += part
                elif is_open := bool(part or is_quoted):
                    fields.append(part)
        return fields

    def _pieces(self, typed: str) -> Iterator[tuple[str, bool]]:
        """The text of each piece of a word, and whether it is safe from splitting."""
        pieces = _PIECE.findall(typed)
        unquoted = "".join(each[0] if each[0] in "'\"\\" else each for each in pieces)
        if _SPECIAL.search(unquoted):
            yield UNKNOWN, True
        for piece in pieces:
            if piece[0] == "'":
                yield piece[1:-1], True
            elif piece[0] == '"':
                yield _IN_DOUBLE_QUOTES.sub(self._inside_quotes, piece[1:-1]), True
            elif piece[0] == "\\":
                yield piece[1], True
            elif _EXPANSION.fullmatch(piece):
                value = self._value(piece)
                yield value, value == UNKNOWN + piece
            else:
                yield piece, False

    def _inside_quotes(self, match: re.Match[str]) -> str:
        return match[1] or self._value(match[0])

    def _value(self, expansion: str) -> str:
        name = expansion[1:].removeprefix("{").removesuffix("}")
        value = self.of_line.get(name, self.of_file.get(name))
        if value is None:
            _require_only_queries(expansion)
            return UNKNOWN + expansion
        self.room -= len(value)
        if self.room < 0:
            raise CannotMove(f"Its variables expand to over {MAX_LINE_LENGTH:,} characters.")
        return UNKNOWN * self.in_doubt + value


def _require_only_queries(expansion: str) -> None:
    if re.match(r"`|\$\((?!\()", expansion):
        for command in re.split(r"[`|;&]|\$\(", expansion.removesuffix(")")):
            if command.strip() and not _QUERY.match(command.strip()):
                raise CannotMove(f"It runs a second command, in {abridged(shown(expansion), 60)}.")


def _mark(match: re.Match[str]) -> str:
    return UNKNOWN + match[0]
