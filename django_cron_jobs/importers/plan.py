"""What an import found: the schedules that can move, the entries that cannot, and notes."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ..engine.schedules.define import validate_and_schedule
from ..exceptions import InvalidInputError
from ..handlers import registry
from ..models import JobSchedule
from ..util.masking import mask


class CannotMove(Exception):
    """Why an entry is left, in a sentence."""


class Registrar(NamedTuple):
    """The function that registers a source's jobs, and the kind of handler that it makes."""

    module: str
    function: str
    makes: type[registry.Handler]


class Entry(NamedTuple):
    source: str
    arguments: dict[str, Any]  # Those of `upsert`, as JSON.

    @property
    def name(self) -> str:
        return str(self.arguments["name"])


class Left(NamedTuple):
    source: str
    reason: str


@dataclass
class Plan:
    registrar: Registrar
    entries: list[Entry] = field(default_factory=list)
    left: list[Left] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def add(self, source: str, **arguments: Any) -> None:
        """Take a schedule, without its empty arguments. Raises CannotMove if `upsert` would."""
        given = {key: value for key, value in arguments.items() if value not in (None, "", {})}
        schedule = JobSchedule(**given)
        try:
            validate_and_schedule(schedule, stored=None)
        except InvalidInputError as error:
            raise CannotMove(str(error)) from None
        holder = registry.handlers.get(schedule.job_name)
        if holder and not isinstance(holder, self.registrar.makes):
            raise CannotMove(f"The job name {schedule.job_name!r} is taken by {holder.origin}.")
        given |= {key: getattr(schedule, key) for key in given.keys() & {"timezone", "payload"}}
        self.entries.append(Entry(source, given))
        self._note_any_secret(schedule.name, [schedule.payload, schedule.description])

    def leave(self, source: str, reason: object) -> None:
        self.left.append(Left(source, str(reason)))
        self._note_any_secret(f"The entry that was left, {mask(source)},", source)

    def _note_any_secret(self, subject: str, content: object) -> None:
        if mask(content) != content:
            self.notes.append(f"{subject} seems to hold a secret. Take it out before you commit.")

    @property
    def job_names(self) -> list[str]:
        return sorted({entry.arguments["job_name"] for entry in self.entries})

    def document(self) -> dict[str, Any]:
        return {
            "schedules": [entry.arguments for entry in self.entries],
            "left": [each._asdict() for each in self.left],
            "notes": self.notes,
        }
