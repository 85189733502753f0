"""Management commands as jobs."""

import io
import os
import re
import shlex
import sys
import traceback
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NoReturn

from django.conf import settings
from django.core.management import (
    BaseCommand,
    CommandError,
    CommandParser,
    call_command,
    get_commands,
    load_command_class,
)

from ..exceptions import PermanentError
from ..util.masking import NO_SECRETS, mask
from ..util.text import abridged, first_paragraph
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
        if option := foreign_option(words):
            raise PermanentError(f"The command did not run, as its {option} is not the worker's.")
        with _as_from_a_shell(name, *words):
            try:
                load_command(name).run_from_argv(sys.argv)
            except SystemExit as ending:
                if ending.code not in (0, None):
                    raise _cause_of(ending)  # noqa: B904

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
            load_command(self.name).add_arguments(parser)
            plain = _COLOUR.sub("", parser.format_usage())
            return " ".join(plain[plain.index(parser.prog) :].split())
        except Exception:  # It may import what only the workers have.
            return parser.prog

    def summary(self) -> str:
        with suppress(Exception):
            return first_paragraph(str(load_command(self.name).help))
        return ""

    def help(self) -> str:
        """What `--help` prints, or nothing if the command cannot be loaded here."""
        with suppress(Exception):
            parser = load_command(self.name).create_parser("manage.py", self.name)
            return NO_SECRETS.hide(_COLOUR.sub("", parser.format_help()))
        return ""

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


def load_command(name: str) -> BaseCommand:
    if (source := get_commands().get(name)) is None:
        raise CommandError(f"Unknown command: {name!r}")
    return source if isinstance(source, BaseCommand) else load_command_class(source, name)


def foreign_option(words: list[str], environment: Mapping[str, str | None] = {}) -> str | None:
    """The option, if any, with which a command line would load another project than this one.

    Django acts on these before it loads the settings, which a worker has already done.
    """
    parser = CommandParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--settings", default=environment.get("DJANGO_SETTINGS_MODULE"))
    parser.add_argument("--configuration", default=environment.get("DJANGO_CONFIGURATION"))
    parser.add_argument("--pythonpath")
    with suppress(CommandError):  # The command's own parser will report it.
        given, _ = parser.parse_known_args(words)
        module = settings.SETTINGS_MODULE or os.environ.get("DJANGO_SETTINGS_MODULE")
        if given.settings and given.settings != module:
            return f"settings module {abridged(given.settings)}"
        # Without django-configurations, an option of this name is the command's own.
        configuration = os.environ.get("DJANGO_CONFIGURATION")
        if configuration and given.configuration not in (None, configuration):
            return f"configuration {abridged(given.configuration)}"
        folder = given.pythonpath
        if folder and os.path.realpath(folder) not in map(os.path.realpath, sys.path):
            return f"--pythonpath {abridged(folder)}"
    return None


def _cause_of(ending: SystemExit) -> BaseException:
    """The error that a command's own `run_from_argv` has turned into an exit status, if any."""
    is_converted = traceback.extract_tb(ending.__traceback__)[-1].name == "run_from_argv"
    return ending.__context__ if is_converted and ending.__context__ else ending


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


def _run_from_argv(self: BaseCommand, argv: list[str]) -> None:
    """Unlike Django's, it lets errors through, and leaves the connections open."""
    call_command(self, *argv[2:])


@contextmanager
def _as_from_a_shell(*arguments: str) -> Iterator[None]:
    """Set `sys.argv` as a shell would, and make any prompt or error raise."""
    before = sys.stdin, sys.argv, BaseCommand.run_from_argv
    with open(os.devnull, "rb") as nothing, _NoAnswers(nothing, "utf-8") as sys.stdin:
        sys.argv = [*sys.argv[:1], *arguments]
        # On the class, because a command that overrides it may pass its arguments on to another.
        BaseCommand.run_from_argv = _run_from_argv  # type: ignore[method-assign]
        try:
            yield
        finally:
            sys.stdin, sys.argv, BaseCommand.run_from_argv = before  # type: ignore[method-assign]
