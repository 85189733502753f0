"""What a schedule says, checked and apart from any row."""

from __future__ import annotations

import hashlib
import re
import reprlib
from dataclasses import asdict, dataclass, fields
from typing import Any

from ..core import options, payloads, values
from ..core.states import MissedRunPolicy
from ..cron import Timetable
from ..exceptions import InvalidInputError, InvalidScheduleError, did_you_mean

MAX_DESCRIPTION_LENGTH = 10_000


@dataclass(frozen=True, kw_only=True)
class Definition:
    name: str
    job_name: str
    cron: str
    timezone: str
    payload: payloads.Payload
    enabled: bool | None  # None leaves the stored value alone.
    unique_key: str | None
    allow_overlap: bool
    missed_run_policy: str
    description: str
    queue: str | None = None
    priority: int | None = None
    max_attempts: int | None = None
    retry_delay: float | None = None
    timeout: float | None = None

    @classmethod
    def clean(cls, **given: Any) -> Definition:
        """Check a value for every field, or raise InvalidScheduleError."""
        try:
            return cls._clean(**given)
        except InvalidInputError as error:
            invalid = InvalidScheduleError(error.field, error.reason)
            invalid.add_note(f"In the schedule named {reprlib.repr(given['name'])}.")
            raise invalid from None

    @classmethod
    def _clean(cls, **given: Any) -> Definition:
        timetable = Timetable.parse(given["cron"], given["timezone"])
        enabled = given["enabled"]
        definition = cls(
            name=values.name("name", given["name"]),
            job_name=values.name("job_name", given["job_name"]),
            cron=timetable.expression,
            timezone=timetable.timezone,
            payload=payloads.clean(given["payload"]),
            enabled=None if enabled is None else values.boolean("enabled", enabled),
            unique_key=values.unique_key(given["unique_key"]),
            allow_overlap=values.boolean("allow_overlap", given["allow_overlap"]),
            missed_run_policy=_clean_policy(given["missed_run_policy"]),
            description=values.text(
                "description", given["description"], max_length=MAX_DESCRIPTION_LENGTH
            ),
            **options.clean({key: given[key] for key in options.Resolved._fields}),
        )
        if definition.allow_overlap and definition.unique_key is not None:
            raise InvalidInputError(
                "allow_overlap",
                f"it allows the overlaps that unique_key {definition.unique_key!r} forbids. "
                "Give only one of the two.",
            )
        return definition

    @property
    def timetable(self) -> Timetable:
        return Timetable.parse(self.cron, self.timezone)

    @property
    def digest(self) -> str:
        return digest(vars(self))

    def stored_values(self) -> dict[str, Any]:
        """The values to write to a row."""
        stored = asdict(self)
        if self.enabled is None:
            del stored["enabled"]
        return stored


FIELDS = tuple(field.name for field in fields(Definition))
_POLICIES = tuple(MissedRunPolicy.values)


def digest(declared: object) -> str:
    """Lets workers tell whether they declare the same thing."""
    return hashlib.sha256(payloads.canonical(declared).encode()).hexdigest()[:16]


def _clean_policy(typed: object) -> str:
    policy = re.sub(r"[\W_]+", "-", str(typed).strip().lower())
    if policy not in _POLICIES:
        raise InvalidInputError(
            "missed_run_policy",
            f"{typed!r} is not 'run-once' or 'skip'.{did_you_mean(policy, _POLICIES)}",
        )
    return policy
