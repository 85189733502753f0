"""The shell's grammar: a command line as a row of steps, whose words are still as typed."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from ...util.text import abridged
from ..plan import CannotMove

EXPANSION = r"""
    `[^`]*+` | \$\( (?: [^()] | \([^()]*+\) )*+ \) | \$\{ [^{}]*+ \}
    | \$ (?: [A-Za-z_][A-Za-z0-9_]* | [0-9@*\#?$!-] )
"""
_DOLLAR = r"\$(?![({])"
PIECE = rf"""
    '[^']*+' | " (?: \\. | {EXPANSION} | {_DOLLAR} | [^"\\`$] )*+ "
    | \\. | {EXPANSION} | {_DOLLAR} | [^ \t'"\\`$;&|<>()]++
"""
_WORD = rf"(?:{PIECE})++"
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


@dataclass
class Step:
    """A simple command, or the end of a group, which has only redirections."""

    joint: str  # The operator before it, or before its group if that is a pipe or an `||`.
    ends_group: bool = False
    words: list[str] = field(default_factory=list)
    redirections: list[tuple[str, str]] = field(default_factory=list)

    def __bool__(self) -> bool:
        return bool(self.words or self.redirections or self.ends_group)


def steps(line: str) -> Iterator[Step]:
    groups: list[tuple[str, str]] = []  # For each open one, its closer and its joint.
    step, operator = Step(";"), ";"
    for token in _tokens(line):
        text = token[0].strip(" \t")
        may_end = bool(step) or operator in (";", "&")
        if token["redirection"]:
            step.redirections.append((token["redirection"], token["target"]))
        elif text in _CLOSERS and not step:
            groups.append((_CLOSERS[text], step.joint))
        elif groups and text == groups[-1][0] and may_end and not (token["word"] and step.words):
            yield step
            step = Step(groups.pop()[1], ends_group=True)
        elif token["word"] and not step.ends_group:
            step.words.append(token["word"])
        elif token["operator"] and text not in "()" and step:
            yield step
            operator = text.replace("|&", "|")
            binding = [joint for _, joint in groups[-1:] if joint in ("|", "||")]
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
