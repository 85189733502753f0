"""Parsing a crontab's lines as crontab(5) defines them: variables, and timed commands."""

import os
import re
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path

from django.core.management import get_commands

from ...cron import Timetable
from ...cron.fields import FIELDS, SPAN, FieldError
from ...cron.zones import is_zone_name
from ...exceptions import InvalidInputError
from ...handlers.commands import CommandHandler
from ...util.masking import mask
from ...util.text import clip
from ..plan import CannotMove, Entry, Plan, Registrar
from . import launchers
from .commands import Call, follow
from .shell import MAX_LINE_LENGTH
from .surroundings import Surroundings

MAX_LENGTH = 1024 * 1024
ETC = Path("/etc")

_MAX_VARIABLES = 200  # Each line keeps a copy of them.
_VARIABLE = re.compile(r"""(["']?)([^\s="']++)\1[ \t]*+=[ \t]*+(?:(["'])(.*)\3|(.*))""")
# In cronie, a leading `-` turns off logging.
_ENTRY = re.compile(r"-?(@\S++|(?:\S++[ \t]++){4}\S++)[ \t]++(.+)")
_PLAIN_WORD = re.compile(r"[a-z][a-z_-]{0,29}")
_DANGEROUS_COMMANDS = {"shell", "shell_plus", "dbshell", "flush"}


def read(text: str, *, timezone: str | None = None, system: bool = False) -> Plan:
    crontab = _Crontab(timezone, system)
    for line in re.split("[\r\n]", text.removeprefix("\ufeff")):
        crontab.read(line.strip(" \t"))
    return crontab.finish()


@dataclass
class _Line:
    source: str
    variables: dict[str, str] = field(default_factory=dict)  # The file's, as they are at this line.
    call: Call = field(default_factory=Call)
    cron: str = ""
    entry: Entry | None = None
    reason: str | None = None  # Why it is left.


class _Crontab:
    def __init__(self, timezone: str | None, system: bool) -> None:
        self.timezone, self.system = timezone or _local_zone(), system
        self.is_zone_assumed = not timezone
        self.plan = Plan(Registrar("django_cron_jobs", "register_command", CommandHandler))
        self.variables: dict[str, str] = {}
        self.lines: list[_Line] = []
        self.names: Counter[str] = Counter()

    def read(self, text: str) -> None:
        if not text.strip() or text.startswith("#"):
            return
        if variable := _VARIABLE.fullmatch(text):  # Cron expands nothing in the value.
            self.variables[variable[2]] = variable[4] or variable[5] or ""
            return
        source = re.sub(r"(?<! ) *\t[ \t]*", " ", text)  # A tab would be shown as an escape.
        self.lines.append(line := _Line(source))
        try:
            self._read_entry(text, line)
        except CannotMove as reason:
            line.reason = str(reason)

    def finish(self) -> Plan:
        """Decide what moves. That depends on the other lines, so they must all have been read."""
        surroundings = Surroundings([line.call for line in self.lines if line.call.command])
        for line in self._moving():
            try:
                surroundings.require_like_the_workers(line.call, line.variables)
                self._add(line)
            except CannotMove as reason:
                line.reason = str(reason)
        self._leave_with_their_locks()
        self._turn_locks_into_limits()
        self.plan.entries = [line.entry for line in self._moving() if line.entry]
        for line in self.lines:
            if line.reason:
                self.plan.leave(line.source, line.reason)
            elif line.entry and line.call.dropped:
                dropped = "; ".join(map(mask, line.call.dropped))
                self.plan.notes.append(f"{line.entry.name} now runs without: {dropped}")
        if self.plan.entries:
            self._add_general_notes()
        return self.plan

    def _moving(self) -> list[_Line]:
        return [line for line in self.lines if not line.reason]

    def _read_entry(self, text: str, line: _Line) -> None:
        if len(text) > MAX_LINE_LENGTH:
            raise CannotMove(f"It is longer than {MAX_LINE_LENGTH:,} characters.")
        if not (entry := _ENTRY.fullmatch(text)):
            raise CannotMove("It is neither a variable, nor a time followed by a command.")
        if len(self.variables) > _MAX_VARIABLES:
            raise CannotMove(f"It comes after over {_MAX_VARIABLES} variables.")
        line.variables = dict(self.variables)
        line.cron = " ".join(entry[1].split())
        self._read_command(entry[2], line.call)
        _require_standard_times(line.cron)
        _require_fit_for_a_job(line.call)

    def _add(self, line: _Line) -> None:
        call, zone = line.call, line.variables.get("CRON_TZ") or self.timezone
        if not zone:
            raise CannotMove("The zone of cron's machine is not known. Give --timezone.")
        if zone.lower() != str(self.timezone).lower() and (ETC / "default/cron").exists():
            raise CannotMove(
                "This machine has Debian's cron, which ignores CRON_TZ. Take that out, and give "
                "the zone that you want as --timezone."
            )
        line.entry = self.plan.add(
            line.source,
            name=self._name(call),
            job_name=call.command,
            cron=line.cron,
            timezone=zone,
            payload={"args": call.args} if call.args else None,
            timeout=call.timeout,
        )

    def _leave_with_their_locks(self) -> None:
        """A job takes no lock file, so it could overlap a line that stays in cron."""
        holders = self._holders_by_lock()
        staying = [line for line in self.lines if line.reason]
        for line in staying:  # It grows, as a line that stays may hold a second lock.
            # The line may not have been read as far as its lock, so any of its words may be that.
            for lock in [*line.call.locks, *re.split(r"""[\s"';&|<>()=]+""", line.source)]:
                for holder in holders.pop(_resolved(lock), []):
                    if not holder.reason:
                        holder.reason = f"It shares the lock {lock} with a line that is left."
                        staying.append(holder)

    def _turn_locks_into_limits(self) -> None:
        """A command can have only one limit, so locks that have a command in common are joined."""
        limits = self.plan.limits
        for lock, holders in self._holders_by_lock().items():
            if len(holders) > 1:
                commands = [line.call.command for line in holders]
                joined = [limits[command] for command in commands if command in limits]
                commands += [command for command, name in limits.items() if name in joined]
                name = joined[0] if joined else clip(mask(lock), 100).strip()
                limits |= dict.fromkeys(commands, name)

    def _holders_by_lock(self) -> dict[str, list[_Line]]:
        holders = defaultdict(list)
        for line in self._moving():
            for lock in dict.fromkeys(map(_resolved, line.call.locks)):
                holders[lock].append(line)
        return holders

    def _read_command(self, command: str, call: Call) -> None:
        shell = self.variables.get("SHELL", "sh")
        if launchers.program(shell) not in launchers.SHELLS:
            raise CannotMove("Its SHELL is not one that reads commands as sh does.")
        user, rest = re.split("[ \t]+|$", command, maxsplit=1)
        if self.system:
            call.user, command = user, rest
            call.dropped.append(f"the user {user}")
        try:
            self._follow(command, call)
        except CannotMove as reason:
            if not self.system and re.fullmatch(r"[\w-]+", user) and self._would_move(rest):
                raise CannotMove(f"{reason} If that is a user, give --system.") from None
            raise

    def _would_move(self, command: str) -> bool:
        with suppress(CannotMove):
            self._follow(command, Call())
            return True
        return False

    def _follow(self, command: str, call: Call) -> None:
        if "%" in re.sub(r"\\.", "", command):
            raise CannotMove("Cron ends its command at the %, and sends the rest as input.")
        # Before the shell sees it, every cron unescapes `\%`, and Debian's also `\\`.
        follow(re.sub(r"\\(%)|(\\.)", r"\1\2", command), self.variables, call)
        if r"\\" in command:
            on_debian = follow(re.sub(r"\\([%\\])", r"\1", command), self.variables, Call())
            if on_debian.args != call.args:
                raise CannotMove("Crons disagree on what its doubled backslash means.")

    def _name(self, call: Call) -> str:
        """A schedule name: the command, any subcommand, and a number if that name is taken."""
        name = stem = "-".join([call.command, *takewhile(_PLAIN_WORD.fullmatch, call.args[:1])])
        while self.names[name]:
            self.names[stem] += 1
            name = f"{stem}-{self.names[stem]}"
        self.names[name] = 1
        return name

    def _add_general_notes(self) -> None:
        note, moved = self.plan.notes.append, self._moving()
        variables = moved[-1].variables
        if settings := [f"{name}={value}" for name, value in mask(variables).items()]:
            note(f"Jobs have the worker's environment, not the crontab's: {'; '.join(settings)}")
        if variables.get("MAILTO"):
            note("In place of MAILTO, set ADMINS. Failures are mailed, and output is in the admin.")
        if missing := sorted(set(self.plan.job_names) - get_commands().keys()):
            note(f"This project has no command named {', '.join(missing)}. Take out its line.")
        if self.is_zone_assumed and not all(line.variables.get("CRON_TZ") for line in moved):
            note(
                f"The zone {self.timezone} was assumed, as it is this machine's. If cron runs on "
                "another, give --timezone."
            )
        if "TZ" in variables:
            note("TZ was not taken for the zone, because cron only passes it to the command.")
        note("A run is now skipped rather than overlap the last, and one missed is made up.")


def _resolved(lock: str) -> str:
    """One file can have several paths, as /var/lock is a link to /run/lock."""
    return os.path.realpath(lock) if lock.startswith("/") else lock


def _local_zone() -> str | None:
    """The zone in which this machine's cron runs. Django has set TZ, so libc cannot say."""
    with suppress(OSError):
        name = os.readlink(ETC / "localtime").rpartition("zoneinfo/")[2]
        return name.replace("Etc/UTC", "UTC") if is_zone_name(name) else None
    return None


def _require_fit_for_a_job(call: Call) -> None:
    if call.command in _DANGEROUS_COMMANDS:
        raise CannotMove(
            f"Whoever may edit a schedule could give {call.command} any arguments. Write a @job."
        )
    is_ours = get_commands().get(call.command) == "django_cron_jobs"
    if is_ours and (call.command == "runjobs" or call.args[:1] == ["run"]):
        raise CannotMove(
            "Here that command starts a worker, which must run as a service. If it is meant for "
            "django-extensions, put 'django_extensions' above 'django_cron_jobs' in "
            "INSTALLED_APPS, start workers with `manage.py jobs run`, and import again."
        )


def _require_standard_times(cron: str) -> None:
    """Refuse what this package reads but crontab(5) lacks, such as `1#2`, `5/10` and `22-2`.

    Crons reject these, or read only their first number.
    """
    try:
        Timetable.parse(cron, "UTC")
    except InvalidInputError as error:
        raise CannotMove(str(error)) from None
    texts = [] if cron.startswith("@") else cron.upper().split()
    for kind, text in zip(FIELDS[1:], texts, strict=False):
        for item in text.split(","):
            span, ends = SPAN.fullmatch(item), None
            if span and not (span["first"] and span["step"] and not span["last"]):
                with suppress(FieldError):
                    ends = [kind.read_value(end) for end in span.group("first", "last") if end]
            if ends is None:
                raise CannotMove(
                    f"Crons disagree on {item}, so yours may have run it at other times. "
                    "Write the schedule by hand."
                )
            if ends != sorted(ends):
                raise CannotMove(f"Crons disagree on a range that runs backwards, {item}.")
