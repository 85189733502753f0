"""Finding the management command that a shell command line runs, without running anything."""

import posixpath
import re
import shlex
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import takewhile

from ...util import durations
from ...util.masking import mask_named
from ...util.text import abridged
from ..plan import CannotMove
from . import launchers
from .shell import ASSIGNMENT, UNKNOWN, Step, Variables, steps, unmark

_MAX_LAUNCHERS = 20

_SETTING_UP = {"popd", "umask", "ulimit", "set", "deactivate"}
_PREPARING = re.compile(
    r"exec$|(\.|source) (.*/)?activate( |$)|workon |(conda|pyenv) activate "
    # The test with which a system package's cron entry checks that it is still installed.
    r"|(command -v|(test|\[) -[efx]) (\S*/)?(django-admin|manage\.py|python[0-9.]*)( \])?$"
)
_REPORTING = {"echo", "printf", "date", "logger", "true", ":"}
_LOGGING = {"logger", "tee", "ts", "cat", "systemd-cat", "cronolog", "rotatelogs"}

_LOG = re.compile(r"^/dev/|^/proc/|(\b|_|sys|cron)log(s|file|dir)?(\b|[_0-9])|\.(out|err)$", re.I)
_DATA = re.compile(r"\.(jsonl?|[ct]sv|xml|ya?ml|sql|dump|html?|ics|rss|pdf|prom|[gx]z|zip)$", re.I)


@dataclass
class Call:
    command: str = ""
    args: list[str] = field(default_factory=list)
    user: str = ""
    folder: str = "~"  # Cron starts in the user's home. In the end, it is the folder of manage.py.
    environment: dict[str, str | None] = field(default_factory=dict)  # None means unset.
    sources: list[str] = field(default_factory=list)  # Files and containers with more variables.
    timeouts: list[float] = field(default_factory=list)
    locks: list[str] = field(default_factory=list)
    dropped: list[str] = field(default_factory=list)  # Set-up and logging that the job omits.

    @property
    def timeout(self) -> float:
        """The shortest timeout on the line, or 0 if it has none, as cron never stops a command."""
        seconds = min(filter(None, self.timeouts), default=0)
        return int(seconds) if seconds % 1 == 0 else seconds

    def path(self, word: str) -> str:
        """A path on the line, spelled so that it can be compared with those of other lines."""
        path = re.sub(r"^\$(HOME\b|\{HOME\})", "~", unmark(word))
        return posixpath.normpath(path if path[:1] == "~" else posixpath.join(self.folder, path))


def follow(line: str, variables: Mapping[str, str], call: Call) -> Call:
    """Fill in `call`. If this raises, `call` has what came before, such as the line's locks."""
    _Reader(Variables(variables), call).read(line)
    if not call.command:
        raise CannotMove("It runs no management command.")
    return call


class _Reader:
    def __init__(self, variables: Variables, call: Call) -> None:
        self.variables, self.call = variables, call
        self.launchers = 0
        call.environment |= variables.from_file
        # The shell passes a variable on only once it is exported, or after `set -a`.
        self.unexported: dict[str, str] = {}
        self.exports_all = False

    def read(self, script: str) -> None:
        for step in filter(None, steps(script)):
            # Earlier steps ran in a subshell.
            if step.ends_group or step.operator in ("&", "|"):
                self.variables.mark_assignments_unknown()
            redirections = [(how, self.variables.text(where)) for how, where in step.redirections]
            self._read_step(step)
            for how, where in redirections:
                _require_log(how, unmark(where))
                self.call.dropped += [] if how.endswith("&") else [f"{how} {unmark(where)}"]

    def _read_step(self, step: Step) -> None:
        assignments = list(takewhile(ASSIGNMENT.match, step.words))
        typed = step.words[len(assignments) :]
        words = [each for word in typed for each in self.variables.fields(word)]
        for assignment in assignments:
            self.variables.assign(assignment)
            name = assignment.partition("=")[0]
            self.unexported[name] = self.variables.from_line[name]
            if words or self.exports_all or name in self.call.environment:
                self._record("VARIABLE", name)
        self.call.dropped += map(_masked, assignments)
        # Later steps may not see them.
        if assignments and (words or step.operator in ("|", "||")):
            self.variables.mark_assignments_unknown()
        if not words:
            return
        name, text = launchers.program(words[0]) or words[0], " ".join(map(_masked, words))

        if step.operator == "|":
            _require_logger(name, words)
        elif name in _REPORTING or (
            name == "exit" and (self.call.command or step.operator == "||")
        ):
            pass
        elif step.operator == "||":
            raise CannotMove(f"It runs {abridged(text, 60)} after a failure.")
        elif name == "export":
            self.variables.export(typed[1:])
            for word in typed[1:]:
                name = word.partition("=")[0]
                if ASSIGNMENT.match(word):
                    self.unexported[name] = self.variables.from_line[name]
                self._record(*(("VARIABLE", name) if name.isidentifier() else ("SOURCE", word)))
        elif name in ("cd", "pushd"):
            self._record("FOLDER", words[-1] if words[1:] else "~")
        elif name in _SETTING_UP or _PREPARING.match(text):
            self.exports_all |= bool(re.match(r"set .*(-\w*a|allexport)", text))
        elif name in (".", "source", "unset"):
            self.variables.are_unknown = True
            for word in words[1:]:
                self._record("UNSET" if name == "unset" else "SOURCE", word)
        else:
            self._launch(words)
            return
        self.call.dropped.append(f"| {text}" if step.operator == "|" else text)

    def _launch(self, words: list[str]) -> None:
        """Skip launchers such as `flock` and `nice`, until a shell script or manage.py is found."""
        rest = words
        while not _is_django(rest[0], before=words[: -len(rest)]):
            launch = launchers.launch(rest)
            if launch is None:
                raise self._unknown_program(rest)
            self._record_launcher(launch)
            if launch.script is not None:
                self.call.dropped.append(_join(each for each in words if each != launch.script))
                self.variables.mark_assignments_unknown()
                self.read(launch.script)
                self.variables.mark_assignments_unknown()
                return
            assignments = list(takewhile(ASSIGNMENT.match, launch.command[:-1]))
            for assignment in assignments:
                self._record("VARIABLE", assignment)
            rest = launch.command[len(assignments) :]
        if (start := _join(words[: -len(rest)])) not in ("", "python", "python3"):
            self.call.dropped.append(start.removesuffix(" -m"))
        if launchers.program(rest[0]) == "manage.py":
            self._record("FOLDER", posixpath.dirname(rest[0]))
        self._record_command(rest[1:])

    def _record_launcher(self, launch: launchers.Launch) -> None:
        self.launchers += 1
        if self.launchers > _MAX_LAUNCHERS:
            raise CannotMove(f"Its command is inside more than {_MAX_LAUNCHERS} others.")
        self.variables.are_unknown |= launch.sets_environment
        for meaning, value in launch.values:
            self._record(meaning, value)

    def _record(self, meaning: str, value: str) -> None:
        """Note what a step or a launcher sets up. The meanings are those in `launchers`."""
        call = self.call
        if call.command:  # It comes too late to affect the command.
            return
        match meaning:
            case "VARIABLE":
                name, is_assigned, value = value.partition("=")
                if is_assigned or name in self.unexported:
                    call.environment[name] = value if is_assigned else self.unexported[name]
            case "UNSET":
                call.environment[value] = None
            case "SOURCE":
                call.sources.append(unmark(value))
            case "USER":
                call.user = unmark(value)
            case "FOLDER":
                call.folder = call.path(value)
            case "LOCK":
                call.locks.append(call.path(value))
            case "DURATION":
                if not re.fullmatch(r"([0-9]{1,9}(\.[0-9]{0,9})?|\.[0-9]{1,9})[smhd]?", value):
                    raise CannotMove(
                        f"Its timeout, {abridged(unmark(value))}, is no fixed duration."
                    )
                call.timeouts.append(durations.parse("timeout", value))

    def _record_command(self, words: list[str]) -> None:
        if self.call.command:
            raise CannotMove("It runs a second command. Write a @job that calls both.")
        for word in words:
            if UNKNOWN in word:
                raise CannotMove(
                    f"Its argument {abridged(unmark(word), 60)} is computed by the shell, or may "
                    "come from outside the file. Write a @job that works it out."
                )
        if not (words and re.fullmatch(r"\w[\w-]*", words[0])):
            raise CannotMove("The name of a command does not follow manage.py.")
        self.call.command, *self.call.args = words

    def _unknown_program(self, words: list[str]) -> CannotMove:
        name = abridged(unmark(words[0]), 60)
        if self.call.command:
            return CannotMove(f"It runs a second command, {name}. Write a @job that does both.")
        return CannotMove(f"It runs {name}, which is not known to start a management command.")


def _is_django(word: str, before: list[str]) -> bool:
    name = launchers.program(word)
    if name == "django":  # A bare "django" is more likely the user column of a system crontab.
        return "/" in word or before[-1:] == ["-m"]
    return name in ("manage.py", "django-admin", "django-admin.py")


def _require_logger(name: str, words: list[str]) -> None:
    operands = [unmark(word) for word in words[1:] if not word.startswith("-")]
    if name not in _LOGGING:
        raise CannotMove(
            f"It pipes output into {abridged(unmark(words[0]), 60)}, and a job cannot."
        )
    for path in operands if name == "tee" else ():
        _require_log(">>" if {"-a", "--append"} & set(words) else ">", path)


def _require_log(how: str, path: str) -> None:
    """Refuse a redirection unless it writes a log. A job's stored output replaces only logs."""
    if "<" in how:
        if path != "/dev/null":
            raise CannotMove(f"It reads its input from {abridged(path, 60)}, and a job has none.")
    elif not (how.endswith("&") and re.fullmatch("[0-9-]", path)):
        looks_like_one = how.startswith("2") or how.endswith(">>") or _LOG.search(path)
        if _DATA.search(path) or not looks_like_one:
            raise CannotMove(
                f"It writes its output to {abridged(path, 60)}, which does not look like a log. "
                "If it is one, take out the redirection."
            )


def _join(words: Iterable[str]) -> str:
    return " ".join(shlex.quote(word) if " " in word else word for word in map(_masked, words))


def _masked(word: str) -> str:
    """Mask the secret in a NAME=value word. After words are joined, its end could not be found."""
    name, _, value = unmark(word).partition("=")
    return f"{name}={mask_named(name, value)}" if ASSIGNMENT.match(word) else unmark(word)
