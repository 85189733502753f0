"""Management commands as jobs."""

import io
import os
import re
import shlex
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NoReturn

from django.core.management import (
    CommandParser,
    call_command,
    get_commands,
    load_command_class,
)

from ..util.masking import mask
from ..util.text import abridged
from . import registry
from .attempts import Claim
from .payloads import Payload

Arguments = Sequence[str | float] | str

_QUOTED = re.compile(r"""\\.|'[^']*'|"(?:\\.|[^"\\])*" """, re.DOTALL | re.VERBOSE)
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")  # argparse adds it from Python 3.14.
_SHELL_SYNTAX = re.compile("[<>|&;$`]+")


def command_handler(name: str, options: Mapping[str, Any]) -> registry.Handler:
    def run(args: Arguments = ()) -> None:
        words = _words(args)
        with _as_from_a_shell(name, *words):
            try:
                call_command(name, *words)
            except SystemExit as ending:
                if ending.code not in (0, None):
                    raise

    run.__doc__ = 'Its arguments go in the payload, such as {"args": ["--verbosity", 2]}.'
    # A command was written neither to be retried nor to share its process.
    return CommandHandler(name, run, {"max_attempts": 1, "fresh_process": True, **options})


class CommandHandler(registry.Handler):
    @property
    def origin(self) -> str:
        return f"the management command {self.name}"

    def arguments(self, claim: Claim) -> Any:
        return claim.read_payload()  # A command line is text, so a date stays as it is stored.

    def usage(self) -> str:
        """The command line, with the command's own arguments if it can be loaded here."""
        parser = CommandParser(prog=f"manage.py {self.name}", add_help=False)
        try:
            load_command_class(get_commands()[self.name], self.name).add_arguments(parser)
            plain = _COLOUR.sub("", parser.format_usage())
            return " ".join(plain[plain.index(parser.prog) :].split())
        except Exception:  # It may import what only the workers have.
            return parser.prog

    def misfit(self, payload: Payload) -> str | None:
        # The command's own parser is not tried here, because argparse may open files.
        if not isinstance(payload, dict) or payload.keys() - {"args"}:
            problem = f'{abridged(mask(payload))} is not like {{"args": ["--verbosity", "2"]}}'
        else:
            try:
                _words(payload.get("args", ()))
                return None
            except ValueError as error:
                problem = str(error)
        return f"The payload does not fit the command {self.name}: {problem}."


def _words(args: object) -> list[str]:
    if isinstance(args, str):
        return split_arguments(args)
    if not isinstance(args, list | tuple):
        raise ValueError(f"args is {abridged(mask(args))}, not a list of words")
    for word in args:
        if isinstance(word, bool) or not isinstance(word, str | int | float):
            raise ValueError(f"{abridged(mask(word))} in args is not a string or a number")
    return [str(word) for word in args]


def split_arguments(line: str) -> list[str]:
    """Arguments as pasted from a crontab, where they often end in a redirection."""
    words = shlex.split(line)
    if symbol := _SHELL_SYNTAX.search(_QUOTED.sub("", line)):
        raise ValueError(
            f"{symbol[0]!r} in args needs a shell, and there is none. Output is kept without "
            "redirection. To pass the symbol itself, quote it"
        )
    return words


class _NoAnswers(io.TextIOWrapper):
    """Raises when read. An empty stream is not enough, since some prompts repeat for ever."""

    def readline(self, size: int | None = -1, /) -> NoReturn:
        raise EOFError(
            "The command asked a question, and a job has nobody to answer it. "
            "Put --noinput, or the command's own option for that, in args."
        )


@contextmanager
def _as_from_a_shell(*arguments: str) -> Iterator[None]:
    """Set `sys.argv` as a shell would, and make any prompt raise."""
    before = sys.stdin, sys.argv
    with open(os.devnull, "rb") as nothing, _NoAnswers(nothing, "utf-8") as sys.stdin:
        sys.argv = [*sys.argv[:1], *arguments]
        try:
            yield
        finally:
            sys.stdin, sys.argv = before
