"""A schedule's checked fields, apart from any row, and the schedules that this code declares."""

from __future__ import annotations

import hashlib
from collections.abc import Collection, Iterable, Mapping
from copy import deepcopy
from dataclasses import dataclass, fields
from datetime import datetime
from functools import lru_cache
from itertools import count
from operator import attrgetter
from typing import Any

from ...cron import Timetable
from ...cron.timing import Timing, as_cron
from ...exceptions import InvalidInputError, InvalidScheduleError, did_you_mean
from ...handlers import options, payloads
from ...handlers.options import STORED
from ...states import MissedRunPolicy, OnDayOff
from ...util import values
from ...util.text import abridged

Fields = dict[str, Any]

MAX_DESCRIPTION_LENGTH = 10_000
_DIGEST_LENGTH = 6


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
    calendar: str | None
    on_day_off: str
    options: Fields  # Only those that were given.

    @classmethod
    def clean(cls, given: Mapping[str, Any]) -> Definition:
        """Check the value that `given` has for each of FIELDS, or raise InvalidScheduleError."""
        try:
            return cls._clean(given)
        except InvalidInputError as error:
            raise in_schedule(error, given["name"]) from None

    @classmethod
    def of(cls, schedule: object) -> Definition:
        """What a row says. Raises InvalidScheduleError if that is not valid."""
        return cls.clean(fields_of(schedule))

    @classmethod
    def from_arguments(cls, given: Mapping[str, Any]) -> Definition:
        """Check the arguments of `upsert`, of which only the options may be missing."""
        try:
            for key in given.keys() - _ARGUMENTS:
                if key in options.OPTIONS:
                    options.clean({key: None})  # This says that only a handler has that option.
                hint = did_you_mean(key, _ARGUMENTS)
                raise InvalidInputError(key, f"upsert has no such argument.{hint}")
            cron = as_cron(given["cron"], given["every"], given["at"])
            definition = cls._clean({**dict.fromkeys(STORED), **given, "cron": cron})
            Timing.of(definition).check_jitter()
        except InvalidInputError as error:
            raise in_schedule(error, given["name"]) from None
        return definition

    @classmethod
    def _clean(cls, given: Mapping[str, Any]) -> Definition:
        timetable = Timetable.parse(
            given["cron"], given["timezone"], given["starts_at"], given["ends_at"]
        ).with_calendar(given["calendar"], given["on_day_off"])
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
            calendar=timetable.calendar,
            on_day_off=timetable.on_day_off,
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

    def as_json(self) -> Fields:
        """The value for a row's `declared`."""
        return {
            name: str(value) if isinstance(value, datetime) else value
            for name, value in self.fields.items()
        }


FIELDS = (*(field.name for field in fields(Definition) if field.name != "options"), *STORED)
_ARGUMENTS = {*FIELDS, "every", "at"}
_POLICIES = tuple(MissedRunPolicy.values)
_OFTEN_SHARED = [name for name in FIELDS if name not in ("name", "payload")]
_often_shared = attrgetter(*_OFTEN_SHARED)


declared: dict[str, Definition] = {}
declared_twice: set[str] = set()


def declare(definition: Definition) -> None:
    # The same declaration may come twice, because overriding INSTALLED_APPS runs ready() again.
    if declared.get(definition.name, definition) != definition:
        declared_twice.add(definition.name)
    declared[definition.name] = definition


def clean_many(schedules: Iterable[Any], defaults: Mapping[str, Any]) -> list[Definition]:
    """Check the dicts of `upsert_many`. `defaults` has the default of each argument of `upsert`."""
    found: dict[str, Definition] = {}
    for given in schedules:
        if not (isinstance(given, Mapping) and given.keys() >= {"name", "job_name"}):
            problem = f"{abridged(given)} is not a dict with a name and a job_name."
            raise InvalidScheduleError("schedules", problem)
        definition = Definition.from_arguments({**defaults, **given})
        if found.setdefault(definition.name, definition) is not definition:
            raise InvalidScheduleError("name", f"{definition.name!r} is in the list twice.")
    return list(found.values())


def fields_of(schedule: object) -> Fields:
    return {name: getattr(schedule, name) for name in FIELDS}


def checked_timetable(row: Any) -> Timetable:
    """Like `Definition.of(row).timetable`, but it caches the checks that many rows share."""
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


def read_declared(stored: Any) -> Fields:
    """The fields in a row's `declared`, or none if code has never declared that schedule."""
    if not isinstance(stored, dict) or not stored:
        return {}
    # A field that was added since then had its default.
    return dict.fromkeys(FIELDS) | {"on_day_off": OnDayOff.SKIP.value} | stored


def field_digests(declared: Fields) -> str:
    """A short hash of each of FIELDS, joined. With these, workers compare their declarations."""
    return "".join(_short_digest(payloads.canonical(declared[name])) for name in FIELDS)


@lru_cache(maxsize=1024)
def _short_digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:_DIGEST_LENGTH]


def differing_fields(digests: Collection[str]) -> list[str]:
    """The fields in which these results of `field_digests` are not all the same."""
    return [
        name
        for name, start in zip(FIELDS, count(step=_DIGEST_LENGTH))
        if len({each[start : start + _DIGEST_LENGTH] for each in digests}) > 1
    ]
