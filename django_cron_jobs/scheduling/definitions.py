"""What a schedule says, checked and apart from any row."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass, fields
from datetime import datetime
from functools import lru_cache
from operator import attrgetter
from typing import Any

from ..core import options, payloads, values
from ..core.options import STORED
from ..core.states import MissedRunPolicy
from ..core.text import abridged
from ..cron import Timetable
from ..exceptions import InvalidInputError, InvalidScheduleError
from .timing import Timing, as_cron

Fields = dict[str, Any]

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
    succeed_within: float | None
    starts_at: datetime | None
    ends_at: datetime | None
    jitter: float | None
    options: Fields  # Only those that were given.

    @classmethod
    def clean(cls, given: Mapping[str, Any]) -> Definition:
        """Check the value that `given` has for each of FIELDS, or raise InvalidScheduleError."""
        try:
            return cls._clean(given)
        except InvalidInputError as error:
            raise in_schedule(error, given["name"]) from None

    @classmethod
    def from_arguments(cls, given: Mapping[str, Any]) -> Definition:
        """The same for those of `upsert`."""
        try:
            cron = as_cron(given["cron"], given["every"], given["at"])
            definition = cls._clean({**given, "cron": cron})
            Timing.of(definition).check_jitter()
        except InvalidInputError as error:
            raise in_schedule(error, given["name"]) from None
        return definition

    @classmethod
    def _clean(cls, given: Mapping[str, Any]) -> Definition:
        timetable = Timetable.parse(
            given["cron"], given["timezone"], given["starts_at"], given["ends_at"]
        )
        enabled, within, jitter = given["enabled"], given["succeed_within"], given["jitter"]
        definition = cls(
            name=values.name("name", given["name"]),
            job_name=values.name("job_name", given["job_name"]),
            cron=timetable.expression,
            timezone=timetable.timezone,
            payload=payloads.clean(given["payload"]),
            enabled=None if enabled is None else values.boolean("enabled", enabled),
            unique_key=values.unique_key(given["unique_key"]),
            allow_overlap=values.boolean("allow_overlap", given["allow_overlap"]),
            missed_run_policy=values.choice(
                "missed_run_policy", given["missed_run_policy"], choices=_POLICIES
            ),
            description=values.text(
                "description", given["description"], max_length=MAX_DESCRIPTION_LENGTH
            ),
            succeed_within=None if within is None else values.seconds("succeed_within", within),
            starts_at=timetable.starts_at,
            ends_at=timetable.ends_at,
            jitter=None if jitter is None else values.seconds("jitter", jitter),
            options=options.clean({key: given[key] for key in STORED}),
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
        return Timing.of(self).timetable

    @property
    def fields(self) -> Fields:
        flat = vars(self) | dict.fromkeys(STORED) | self.options
        return {name: flat[name] for name in FIELDS}

    def stored_values(self) -> Fields:
        """The values to write to a row."""
        stored = self.fields | {"payload": deepcopy(self.payload)}
        if self.enabled is None:
            del stored["enabled"]
        return stored

    def as_declared(self, extra_before: Fields | None = None) -> Fields:
        """The columns that remember it. What only a later release knows is left as it was."""
        declared = self.fields
        extra = {name: value for name, value in (extra_before or {}).items() if name not in FIELDS}
        for name in _LATER:
            if (value := declared.pop(name)) is not None:
                extra[name] = str(value) if isinstance(value, datetime) else value
        return {"declared": declared, "declared_extra": extra or None}


FIELDS = (*(field.name for field in fields(Definition) if field.name != "options"), *STORED)
# The first release needs `declared` to have exactly these keys. Any other field defaults to None,
# and is declared in `declared_extra`.
_FIRST = (
    *("name", "job_name", "cron", "timezone", "payload", "enabled", "unique_key", "allow_overlap"),
    *("missed_run_policy", "description", "queue", "priority", "max_attempts", "retry_delay"),
    "timeout",
)
_LATER = [name for name in FIELDS if name not in _FIRST]
_POLICIES = tuple(MissedRunPolicy.values)


_OFTEN_SHARED = [name for name in FIELDS if name not in ("name", "payload")]
_often_shared = attrgetter(*_OFTEN_SHARED)


def checked_timetable(row: Any) -> Timetable:
    """As `Definition.clean` checks a stored row, but once for all that thousands have in common."""
    try:
        values.name("name", row.name)
        payloads.check(row.payload)
    except InvalidInputError as error:
        raise InvalidScheduleError(error.field, error.reason) from None
    return _check_shared(*_often_shared(row))


@lru_cache(maxsize=256)
def _check_shared(*shared: object) -> Timetable:
    given = dict(zip(_OFTEN_SHARED, shared, strict=True), name="any", payload=None)
    return Definition.clean(given).timetable


def in_schedule(error: InvalidInputError, name: object) -> InvalidScheduleError:
    invalid = InvalidScheduleError(error.field, error.reason)
    invalid.add_note(f"In the schedule named {abridged(name)}.")
    return invalid


def read_declared(declared: Any, extra: Any) -> Fields:
    if not isinstance(declared, dict) or not declared:
        return {}
    return declared | {name: (extra or {}).get(name) for name in _LATER}


def version(declared: Fields) -> str:
    """Lets workers tell whether they declare the same thing, also those of different releases."""
    return digest(
        {name: value for name, value in declared.items() if name in _FIRST or value is not None}
    )


def digest(value: object) -> str:
    return hashlib.sha256(payloads.canonical(value).encode()).hexdigest()[:16]
