"""The result of an import: the schedules to create, the entries left behind, and notes."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ..engine.schedules.define import validate_and_schedule
from ..exceptions import InvalidInputError
from ..handlers import registry
from ..models import JobSchedule
from ..util.masking import mask


class CannotMove(Exception):
    """An entry cannot be imported. The message is a sentence that says why."""


class Registrar(NamedTuple):
    """The function that registers a source's jobs, and the kind of handler that it makes."""

    module: str
    function: str
    handler_class: type[registry.Handler]


class Entry(NamedTuple):
    source: str
    arguments: dict[str, Any]  # The arguments for `upsert`, as JSON values.

    @property
    def name(self) -> str:
        return str(self.arguments["name"])


@dataclass
class Plan:
    registrar: Registrar
    entries: list[Entry] = field(default_factory=list)
    left: list[tuple[str, str]] = field(
        default_factory=list
    )  # Each entry's source, and the reason.
    notes: list[str] = field(default_factory=list)

    def add(self, source: str, **arguments: Any) -> None:
        """Add a schedule, without its empty arguments. Raises CannotMove if it is invalid."""
        given = {key: value for key, value in arguments.items() if value not in (None, "", {})}
        schedule = JobSchedule(**given)
        try:
            validate_and_schedule(schedule, stored=None)
        except InvalidInputError as error:
            raise CannotMove(str(error)) from None
        holder = registry.handlers.get(schedule.job_name)
        if holder and not isinstance(holder, self.registrar.handler_class):
            raise CannotMove(f"The job name {schedule.job_name!r} is taken by {holder.origin}.")
        given |= {key: getattr(schedule, key) for key in given.keys() & {"timezone", "payload"}}
        self.entries.append(Entry(source, given))
        self._note_any_secret(schedule.name, [schedule.payload, schedule.description])

    def leave(self, source: str, reason: object) -> None:
        self.left.append((source, str(reason)))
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
            "left": [{"source": source, "reason": reason} for source, reason in self.left],
            "notes": self.notes,
        }
