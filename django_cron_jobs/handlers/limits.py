"""Limits on how many jobs run at once, and on how often they start."""

import hashlib
import json
import re
from dataclasses import KW_ONLY, dataclass, field
from datetime import timedelta
from functools import cached_property
from typing import Any

from ..exceptions import InvalidInputError
from ..util import durations, values
from ..util.text import abridged

MOST_STARTS = 100_000  # Each start in the window is a row, and a claim counts them.
_LONGEST_WINDOW = timedelta(days=366)
_RATE = re.compile(r"\s*([0-9]{1,9})\s*(?:/|\sper\s)\s*(.*[a-z])\s*", re.IGNORECASE)


@dataclass(frozen=True)
class Limit:
    """Holds across all workers, for every handler that is given it.

    At most `running` jobs run at once, and at most N start in any window of `rate`, such as
    "100/m". `per` names a payload key, each of whose values is limited alone.
    """

    name: str
    _: KW_ONLY
    running: int | None = None
    rate: str | None = field(default=None, compare=False)
    per: str | None = None
    starts: int | None = field(default=None, init=False, repr=False)
    window: timedelta = field(default=timedelta(0), init=False, repr=False)

    def __post_init__(self) -> None:
        values.name("name", self.name)
        if self.running is None and self.rate is None:
            raise InvalidInputError("limit", f"{self.name!r} needs running, rate or both.")
        if self.running is not None:
            values.integer("running", self.running, minimum=1)
        if self.per is not None:
            values.name("per", self.per)
        if self.rate is not None:
            starts, window = _read_rate(self.rate)
            vars(self).update(starts=starts, window=window)

    def __str__(self) -> str:
        at_once = f"{self.running} at once" if self.running else None
        rules = " and ".join(filter(None, [at_once, self.rate]))
        return f"{rules} for each {self.per}" if self.per else rules

    def as_json(self) -> dict[str, Any]:
        return {"name": self.name, "running": self.running, "rate": self.rate, "per": self.per}

    @cached_property
    def keying(self) -> int:
        """A fingerprint of what decides a job's bucket."""
        return bigint_hash(self.name, self.per)

    @cached_property
    def pacing(self) -> int:
        """A fingerprint of what decides when a bucket whose rate is spent opens again."""
        return bigint_hash(self.starts, self.window.total_seconds())

    def key_in(self, arguments: object) -> str | None:
        """Jobs whose payloads have no value for `per` share one key, None."""
        value = arguments.get(self.per) if isinstance(arguments, dict) else None
        if value is None or isinstance(value, str):
            return value
        return json.dumps(value, sort_keys=True)

    def bucket(self, key: str | None) -> int:
        """The number that identifies the jobs which count against each other for this key."""
        return bigint_hash(self.name, self.per, key)


def clean(option: str, value: object) -> Limit:
    if not isinstance(value, Limit):
        example = 'Limit("gateway", running=3)'
        raise InvalidInputError(option, f"{abridged(value)} is not a Limit, such as {example}.")
    return value


def bigint_hash(*parts: object) -> int:
    """A hash for a bigint column, which keeps indexes small and ignores collations."""
    return int.from_bytes(hashlib.sha256(json.dumps(parts).encode()).digest()[:8]) >> 1


def _read_rate(rate: object) -> tuple[int, timedelta]:
    def refusal(problem: str) -> InvalidInputError:
        return InvalidInputError("rate", f"{abridged(rate)} {problem}.")

    examples = "such as '10/s', '100/m', '500/15m' or '1000/d'"
    if not (match := _RATE.fullmatch(values.text("rate", rate, max_length=100))):
        raise refusal(f"is not a number of starts and a period, {examples}")
    starts, period = int(match[1]), match[2]
    try:
        seconds = durations.parse("rate", f"1 {period}" if period[0].isalpha() else period)
    except InvalidInputError:
        raise refusal(f"has the unknown period {period!r}. Write a rate {examples}") from None
    if not 1 <= starts <= MOST_STARTS:
        raise refusal(f"must allow between 1 and {MOST_STARTS:,} starts in its period")
    if not 0.001 <= seconds <= _LONGEST_WINDOW.total_seconds():
        raise refusal(f"must have a period between 1 ms and {_LONGEST_WINDOW.days} days")
    return starts, timedelta(seconds=seconds)
