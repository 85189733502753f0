"""Reading a command line as sh does: splitting it into steps, and expanding their words.

Nothing is run or looked up. Text that only a real shell could expand stays as it was typed, with
the marker UNKNOWN in front. So `$HOME/manage.py` is still recognized as manage.py, and the marker
survives being quoted for a second shell.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from ...util.text import abridged
from ..plan import CannotMove

UNKNOWN = "\0"  # A real argument cannot contain NUL.
MAX_LINE_LENGTH = 10_000
ASSIGNMENT = re.compile(r"[A-Za-z_][A-Za-z0-9_]*=")

_EXPANSION_SOURCE = r"""
    `[^`]*+` | \$\( (?: [^()] | \([^()]*+\) )*+ \) | \$\{ [^{}]*+ \}
    | \$ (?: [A-Za-z_][A-Za-z0-9_]* | [0-9@*\#?$!-] )
"""
_DOLLAR = r"\$(?![({])"
_PIECE_SOURCE = rf"""
    '[^']*+' | " (?: \\. | {_EXPANSION_SOURCE} | {_DOLLAR} | [^"\\`$] )*+ "
    | \\. | {_EXPANSION_SOURCE} | {_DOLLAR} | [^ \t'"\\`$;&|<>()]++
"""
_WORD = rf"(?:{_PIECE_SOURCE})++"
_TOKEN = re.compile(
    rf"""[ \t]*+ (?:
        (?P<end> \#.* | $ )
        | (?P<redirection> [0-9]?(?: >[>|&]? | <[<>&]?<? ) | &>>? ) [ \t]*+ (?P<target> {_WORD} )
        | (?P<operator> && | \|[|&]? | [;&()] )
        | (?P<word> {_WORD} )
    )""",
    re.VERBOSE,
)
_CLOSERS = {"(": ")", "{": "}"}
_PIECE = re.compile(_PIECE_SOURCE, re.VERBOSE)
_IN_DOUBLE_QUOTES = re.compile(rf"""\\([$`"\\]) | {_EXPANSION_SOURCE}""", re.VERBOSE)
_EXPANSION = re.compile(_EXPANSION_SOURCE, re.VERBOSE)
_BEFORE_GLOB = re.compile(r"(?=[*?[])")
# Words that bash may expand to a home directory or to several words, and an ambiguous lone `$`.
_SPECIAL = re.compile(r"^~ | ^\w+=(?:.*:)?~ | \{ [^{,]*? (?:,|\.\.) | \$(?![\w{(])", re.VERBOSE)
# Programs without side effects, so that dropping a `$(...)` of them loses nothing.
_QUERY = re.compile(
    r"(\S*/)?(date|hostname|pwd|dirname|basename|realpath|which|whoami|id|cat|grep|head|xargs$"
    r"|docker([ -]compose)? ps|kubectl get|poetry env info|pipenv --venv|conda info)( |$)"
)


@dataclass
class Step:
    """A simple command, or the end of a group, which has only redirections."""

    operator: str  # The operator before the step, or before its group if that is `|` or `||`.
    ends_group: bool = False
    words: list[str] = field(default_factory=list)
    redirections: list[tuple[str, str]] = field(default_factory=list)

    def __bool__(self) -> bool:
        return bool(self.words or self.redirections or self.ends_group)


def steps(line: str) -> Iterator[Step]:
    groups: list[tuple[str, str]] = []  # Each open group's closer, and the operator before it.
    step, operator = Step(";"), ";"
    for token in _tokens(line):
        text = token[0].strip(" \t")
        may_end = bool(step) or operator in (";", "&")
        if token["redirection"]:
            step.redirections.append((token["redirection"], token["target"]))
        elif text in _CLOSERS and not step:
            groups.append((_CLOSERS[text], step.operator))
        elif groups and text == groups[-1][0] and may_end and not (token["word"] and step.words):
            yield step
            step = Step(groups.pop()[1], ends_group=True)
        elif token["word"] and not step.ends_group:
            step.words.append(token["word"])
        elif token["operator"] and text not in "()" and step:
            yield step
            operator = text.replace("|&", "|")
            binding = [each for _, each in groups[-1:] if each in ("|", "||")]
            step = Step(binding[0] if binding else operator)
        else:
            raise CannotMove(f"The shell would not expect {abridged(text)} there.")
    if groups or not (step or operator in (";", "&")):
        raise CannotMove("Its command is unfinished.")
    yield step


def _tokens(line: str) -> Iterator[re.Match[str]]:
    position = 0
    while token := _TOKEN.match(line, position):
        if token["end"] is not None:
            return
        yield token
        position = token.end()
    raise CannotMove(
        f"Its command cannot be read from {abridged(line[position:].strip())} on. "
        "Is a quote or a bracket left open? Cron joins no lines."
    )


def unmark(word: str) -> str:
    return word.replace(UNKNOWN, "")


@dataclass
class Variables:
    """The crontab's variables, and those that the current line has assigned so far."""

    from_file: Mapping[str, str]
    from_line: dict[str, str] = field(default_factory=dict)
    are_unknown: bool = False  # A launcher or a sourced file may have changed any variable.
    expansion_budget: int = MAX_LINE_LENGTH

    def assign(self, typed: str) -> None:
        name, _, value = typed.partition("=")
        self.from_line[name] = self.text(value)
        self.are_unknown |= name == "IFS"

    def export(self, typed: list[str]) -> None:
        """Assign the variables of an `export`, whose values are all expanded before any is set."""
        pairs = [word.split("=", 1) for word in typed if ASSIGNMENT.match(word)]
        self.from_line |= {name: self.text(value) for name, value in pairs}
        self.are_unknown |= not all(re.fullmatch(r"(?!IFS=)\w+(=.*)?", word) for word in typed)

    def mark_assignments_unknown(self) -> None:
        """Called on entering or leaving another shell, which may not share the line's variables."""
        self.from_line = {name: UNKNOWN + value for name, value in self.from_line.items()}

    def text(self, typed: str) -> str:
        """Expand a word without splitting it, as in an assignment or a redirection."""
        return "".join(text for text, _ in self._pieces(typed))

    def fields(self, typed: str) -> list[str]:
        fields: list[str] = []
        is_open = False
        for text, is_quoted in self._pieces(typed):
            parts = [text] if is_quoted else re.split("[ \t]+", _BEFORE_GLOB.sub(UNKNOWN, text))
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
        value = self.from_line.get(name, self.from_file.get(name))
        if value is None:
            _require_only_queries(expansion)
            return UNKNOWN + expansion
        self.expansion_budget -= len(value)
        if self.expansion_budget < 0:
            raise CannotMove(f"Its variables expand to over {MAX_LINE_LENGTH:,} characters.")
        return UNKNOWN * self.are_unknown + value


def _require_only_queries(expansion: str) -> None:
    if re.match(r"`|\$\((?!\()", expansion):
        for command in re.split(r"[`|;&]|\$\(", expansion.removesuffix(")")):
            if command.strip() and not _QUERY.match(command.strip()):
                raise CannotMove(f"It runs a second command, in {abridged(unmark(expansion), 60)}.")
