"""Parsing a crontab's lines as crontab(5) defines them: variables, and timed commands."""

import re
from collections import Counter, defaultdict
from contextlib import suppress
from itertools import takewhile

from django.core.management import get_commands

from ...cron.fields import FIELDS, SPAN, FieldError
from ...handlers.commands import CommandHandler
from ...util import conf
from ...util.masking import mask
from ..plan import CannotMove, Plan, Registrar
from . import launchers
from .commands import Call, follow
from .shell import MAX_LINE_LENGTH

MAX_LENGTH = 1024 * 1024

_ASSUMED_ZONE = "UTC"
_VARIABLE = re.compile(r"""(["']?)([^\s="']++)\1[ \t]*+=[ \t]*+(?:(["'])(.*)\3|(.*))""")
# In cronie, a leading `-` turns off logging.
_ENTRY = re.compile(r"-?(@\S++|(?:\S++[ \t]++){4}\S++)[ \t]++(.+)")
_PLAIN_WORD = re.compile(r"[a-z][a-z_-]{0,29}")
_CHOOSES_A_PROJECT = re.compile("--(settings|pythonpath)(=|$)")
_DANGEROUS_COMMANDS = {"shell", "shell_plus", "dbshell", "flush"}


def read(text: str, *, timezone: str | None = None, system: bool = False) -> Plan:
    crontab = _Crontab(timezone, system)
    for line in re.split("[\r\n]", text.removeprefix("\ufeff")):
        crontab.read(line.strip(" \t"))
    crontab.add_general_notes()
    return crontab.plan


class _Crontab:
    def __init__(self, timezone: str | None, system: bool) -> None:
        self.timezone, self.system = timezone, system
        self.plan = Plan(Registrar("django_cron_jobs", "register_command", CommandHandler))
        self.variables: dict[str, str] = {}
        self.names: Counter[str] = Counter()
        self.holders_by_lock: defaultdict[str, list[str]] = defaultdict(list)
        self.names_by_folder: defaultdict[str, list[str]] = defaultdict(list)
        self.has_assumed_a_zone = False

    def read(self, line: str) -> None:
        if not line.strip() or line.startswith("#"):
            return
        if variable := _VARIABLE.fullmatch(line):  # Cron expands nothing in the value.
            self.variables[variable[2]] = variable[4] or variable[5] or ""
            return
        source = re.sub(r"(?<! ) *\t[ \t]*", " ", line)  # A tab would be shown as an escape.
        try:
            self._read_entry(line, source)
        except CannotMove as reason:
            self.plan.leave(source, reason)

    def _read_entry(self, line: str, source: str) -> None:
        if len(line) > MAX_LINE_LENGTH:
            raise CannotMove(f"It is longer than {MAX_LINE_LENGTH:,} characters.")
        if not (entry := _ENTRY.fullmatch(line)):
            raise CannotMove("It is neither a variable, nor a time followed by a command.")
        cron, call = " ".join(entry[1].split()), self._call(entry[2])
        _refuse_backward_ranges(cron)
        zone = self.variables.get("CRON_TZ") or self.timezone
        name = self._name(call)
        self.plan.add(
            source,
            name=name,
            job_name=call.command,
            cron=cron,
            timezone=zone or _ASSUMED_ZONE,
            payload={"args": call.args} if call.args else None,
            timeout=call.timeout,
        )
        self.has_assumed_a_zone |= not zone
        self._add_notes(name, call)

    def _call(self, command: str) -> Call:
        shell = self.variables.get("SHELL", "sh")
        if launchers.program(shell) not in launchers.SHELLS:
            raise CannotMove("Its SHELL is not one that reads commands as sh does.")
        user, rest = re.split("[ \t]+|$", command, maxsplit=1)
        if self.system:
            call = self._follow(rest)
            call.dropped.insert(0, f"the user {user}")
            return call
        try:
            return self._follow(command)
        except CannotMove as reason:
            if re.fullmatch(r"[\w-]+", user) and self._would_move(rest):
                raise CannotMove(f"{reason} If that is a user, give --system.") from None
            raise

    def _would_move(self, command: str) -> bool:
        with suppress(CannotMove):
            return bool(self._follow(command))
        return False

    def _follow(self, command: str) -> Call:
        if "%" in re.sub(r"\\.", "", command):
            raise CannotMove("Cron ends its command at the %, and sends the rest as input.")
        # Before the shell sees it, every cron unescapes `\%`, and Debian's also `\\`.
        call = follow(re.sub(r"\\(%)|(\\.)", r"\1\2", command), self.variables)
        if r"\\" in command:
            on_debian = follow(re.sub(r"\\([%\\])", r"\1", command), self.variables)
            if on_debian.args != call.args:
                raise CannotMove("Crons disagree on what its doubled backslash means.")
        return call

    def _name(self, call: Call) -> str:
        """A schedule name: the command, any subcommand, and a number if that name is taken."""
        name = stem = "-".join([call.command, *takewhile(_PLAIN_WORD.fullmatch, call.args[:1])])
        while self.names[name]:
            self.names[stem] += 1
            name = f"{stem}-{self.names[stem]}"
        self.names[name] = 1
        return name

    def _add_notes(self, name: str, call: Call) -> None:
        note = self.plan.notes.append
        if call.dropped:
            note(f"{name} now runs without: {'; '.join(map(mask, call.dropped))}")
        for ignored in filter(_CHOOSES_A_PROJECT.match, call.args):
            note(f"{name} runs in the worker's project, so its {ignored} has no effect.")
        if call.folder.name:
            self.names_by_folder[call.folder.as_posix()].append(name)
        for lock in call.locks:
            self.holders_by_lock[lock].append(name)

    def add_general_notes(self) -> None:
        if not self.plan.entries:
            return
        note, commands = self.plan.notes.append, set(self.plan.job_names)
        if settings := [f"{name}={value}" for name, value in mask(self.variables).items()]:
            note(f"Jobs have the worker's environment, not the crontab's: {'; '.join(settings)}")
        for lock, names in self.holders_by_lock.items():
            if len(names) > 1:
                note(
                    f"{', '.join(names)} shared the lock {lock}, and may now run side by side. "
                    "To keep them apart, register each with the same Limit(name, running=1)."
                )
        if len(self.names_by_folder) > 1:
            places = (f"{at} ({', '.join(names)})" for at, names in self.names_by_folder.items())
            note(f"Take out the lines of any other project. These ran in {'; '.join(places)}")
        if self.variables.get("MAILTO"):
            note("In place of MAILTO, set ADMINS. Failures are mailed, and output is in the admin.")
        if missing := sorted(commands - get_commands().keys()):
            note(f"This project has no command named {', '.join(missing)}. Take out its line.")
        for command in sorted(commands & _DANGEROUS_COMMANDS):
            note(f"Whoever may edit a schedule can give {command} any arguments. Prefer a @job.")
        if self.has_assumed_a_zone:
            note(f"The zone {_ASSUMED_ZONE} was assumed. If cron's is another, give --timezone.")
        if "TZ" in self.variables:
            note("TZ was not taken for the zone, because cron only passes it to the command.")
        note(self._how_runs_differ())

    def _how_runs_differ(self) -> str:
        text = "A run is now skipped rather than overlap the last, and one missed is made up."
        timeout = conf.settings().timeout
        if timeout and any("timeout" not in each.arguments for each in self.plan.entries):
            text += f" One with no timeout of its own stops after TIMEOUT, {timeout:g} seconds."
        return text


def _refuse_backward_ranges(cron: str) -> None:
    """Refuse a range like `22-2`. This package wraps it, but crons reject it or never fire."""
    for field, text in zip(FIELDS[1:], cron.upper().split(), strict=False):
        for span in filter(None, map(SPAN.fullmatch, text.split(","))):
            with suppress(FieldError):  # The whole expression is checked later.
                first, last = span["first"], span["last"]
                if last and field.read_value(first) > field.read_value(last):
                    raise CannotMove(f"Crons disagree on a range that runs backwards, {span[0]}.")
