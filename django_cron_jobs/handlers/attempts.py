"""One attempt at a job, from its claim to its report, as plain data that can cross a pipe."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any, NamedTuple, TypeVar

from ..states import Outcome
from ..util.durations import spell
from ..util.text import abridged, clip, one_line, to_ascii
from .options import Resolved
from .payloads import read_json, restore

MAX_SUMMARY_LENGTH = 2000
MAX_TRACEBACK_LENGTH = 32_000
EXPIRED = "Expired"
_SHORT = 1000
_SHORTENED = "[Stored shorter, because the database refused it whole.]"


@dataclass(frozen=True, slots=True)
class Run:
    """What a handler, or a signal's receiver, is told about an execution."""

    id: int
    name: str
    attempt: int
    schedule_name: str | None
    scheduled_for: datetime | None
    created_at: datetime | None = field(default=None, compare=False, repr=False)
    meta: dict[str, Any] = field(default_factory=dict, compare=False, repr=False)


R = TypeVar("R", bound=Run)
ClaimKey = tuple[int, str]  # A job's id and its token.


class Claim(NamedTuple):
    """One worker's right to execute a job once."""

    job_id: int
    token: str
    worker: str
    name: str
    payload_json: str  # Only the child parses it, which can take twenty times the memory.
    types_json: str | None
    meta_json: str | None
    parent_id: int | None
    options: Resolved
    attempt: int
    attempts_before_replay: int
    created_at: datetime
    run_at: datetime
    schedule_name: str
    scheduled_for: datetime | None
    expires_at: datetime | None  # When `start_within` runs out, if the job has never begun.
    # Whether the job may be claimed before a slot is free. If the worker then dies, nobody knows
    # whether the job began, so it runs again. Only a first attempt that has retries allows that.
    # A rate does not, because it counts claims.
    may_prefetch: bool
    is_exclusive: bool  # It has a guard or a running limit, so it must not run beside its retry.

    def read_payload(self) -> Any:
        return read_json(self.payload_json)

    def read_typed_payload(self) -> Any:
        payload = self.read_payload()
        return restore(payload, read_json(self.types_json)) if self.types_json else payload

    def has_expired(self, now: datetime) -> bool:
        return self.expires_at is not None and self.expires_at <= now

    @property
    def why_expired(self) -> str:
        return f"{EXPIRED}: it had not started within {spell(self.options.start_within)}."

    @property
    def key(self) -> ClaimKey:
        return self.job_id, self.token

    @property
    def spent(self) -> int:
        """Attempts since it was enqueued, replayed or last made progress, this one included."""
        return self.attempt - self.attempts_before_replay

    @property
    def log_fields(self) -> dict[str, object]:
        """The `extra` fields that say which attempt a log record is about."""
        return {
            "job": one_line(self.name),
            "job_id": self.job_id,
            "schedule": one_line(self.schedule_name) or None,
            "attempt": self.attempt,
        }

    def as_run(self, kind: type[R]) -> R:
        meta = read_json(self.meta_json) if self.meta_json else None
        when = self.scheduled_for, self.created_at
        meta = meta if isinstance(meta, dict) else {}
        return kind(self.job_id, self.name, self.attempt, self.schedule_name or None, *when, meta)


@dataclass(frozen=True, slots=True)
class Failure:
    type: str
    message: str
    place: str = ""
    traceback: str = ""
    permanent: bool = False
    retry_after: float | None = None  # Seconds, if the handler chose them.

    def __post_init__(self) -> None:
        object.__setattr__(self, "message", clip(self.message, MAX_SUMMARY_LENGTH))
        object.__setattr__(self, "traceback", clip(self.traceback, MAX_TRACEBACK_LENGTH))

    @property
    def summary(self) -> str:
        return clip(f"{self.type}: {self.message}".removesuffix(": "), MAX_SUMMARY_LENGTH)

    @property
    def details(self) -> str:
        return self.traceback or self.summary

    def in_ascii(self) -> Failure:
        kind, message, place, traceback = map(
            to_ascii, (self.type, self.message, self.place, self.traceback)
        )
        return replace(self, type=kind, message=message, place=place, traceback=traceback)


@dataclass(slots=True)
class Report:
    """How a claim ended. One with no `outcome` never reached its handler."""

    claim: Claim
    finished_at: datetime
    outcome: Outcome | None = None
    started_at: datetime | None = None
    result: Any = None  # Or the reason that the handler gave to Skip.
    failure: Failure | None = None
    progress: dict[str, Any] | None = None
    resume_at: datetime | None = None  # When the handler wants to go on, at no cost in attempts.
    step: str = ""  # The step that it ended in.
    # Whether the job's own process saw how it ended, and so its middleware did.
    was_witnessed: bool = False
    longest_stretch: float | None = None  # Seconds between two saves, if it made any.
    cpu_time: float | None = None
    peak_memory: int | None = None
    output: str = ""
    was_refused: bool = False  # A database had no room for the job's connection.
    # These are read from its job and its steps, as it is recorded.
    made_progress: bool = False
    has_children: bool = False
    first_started_at: datetime | None = None  # Of a run that has resumed, or is going to.

    def in_ascii(self) -> Report:
        """A copy that a database of any encoding can store."""
        failure = self.failure and self.failure.in_ascii()
        result = _escaped(self.result)
        return replace(
            self, result=result, failure=failure, output=to_ascii(self.output), progress=None
        )

    def shortened(self) -> Report:
        """A copy cut to a few lines, for a database that refuses the whole report."""
        if self.size < _SHORT:
            return self
        result = (
            self.result
            if len(str(self.result)) < _SHORT
            else f"{_SHORTENED} {abridged(self.result)[:_SHORT]}"
        )
        failure = self.failure and replace(
            self.failure, traceback=clip(self.failure.traceback, _SHORT)
        )
        output = f"{clip(self.output, _SHORT)}\n{_SHORTENED}\n".lstrip()
        return replace(self, result=result, failure=failure, output=output)

    @property
    def why_skipped(self) -> str:
        return str(self.result) if self.outcome == Outcome.SKIPPED else self.claim.why_expired

    @property
    def size(self) -> int:
        """Roughly how many characters recording it writes."""
        return (
            len(self.output)
            + len(str(self.result))
            + len(self.failure.details if self.failure else "")
        )

    @property
    def duration(self) -> float | None:
        return (self.finished_at - self.started_at).total_seconds() if self.started_at else None


class LiveOutput(NamedTuple):
    """What a job that is still running has printed and reported so far."""

    output: str
    progress: dict[str, Any] | None
    step: str = ""


def _escaped(value: Any) -> Any:
    """A JSON value in which each string has backslash escapes for what is not ASCII."""
    if isinstance(value, dict):
        return {to_ascii(key): _escaped(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(_escaped, value))
    return to_ascii(value) if isinstance(value, str) else value
