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
    left: list[tuple[str, str]] = field(default_factory=list)  # Sources, with their reasons.
    notes: list[str] = field(default_factory=list)
    limits: dict[str, str] = field(default_factory=dict)  # The name of a limit, by job name.
    prerequisite: str | None = None  # What the project lacks, besides handlers, to run the jobs.

    def add(self, source: str, **arguments: Any) -> Entry:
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
        if mask(content := [schedule.payload, schedule.description]) != content:
            self.notes.append(
                f"{schedule.name} seems to hold a secret. Take it out before you commit."
            )
        self.entries.append(entry := Entry(source, given))
        return entry

    def leave(self, source: str, reason: object) -> None:
        self.left.append((mask(source), mask(str(reason))))

    @property
    def job_names(self) -> list[str]:
        return sorted({entry.arguments["job_name"] for entry in self.entries})

    def document(self) -> dict[str, Any]:
        return {
            "schedules": [entry.arguments for entry in self.entries],
            "limits": self.limits,
            "left": [{"source": source, "reason": reason} for source, reason in self.left],
            "notes": self.notes,
        }
