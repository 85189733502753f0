from collections.abc import Iterable
from datetime import timedelta
from difflib import get_close_matches
from typing import Any

_LONGEST_NAME = 100  # A misspelt key becomes the error's field, and can be of any length.


class InvalidInputError(ValueError):
    """A value was refused. `field` names it, so that a form can show `reason` beside it."""

    def __init__(self, field: str, reason: str) -> None:
        field = field if len(field) <= _LONGEST_NAME else f"{field[:_LONGEST_NAME]}..."
        super().__init__(field, reason)
        self.field = field
        self.reason = reason

    def __str__(self) -> str:
        return f"Invalid {self.field}: {self.reason}"


class InvalidScheduleError(InvalidInputError):
    """A schedule's expression, zone, payload or option cannot be used."""


class CalendarError(InvalidScheduleError):
    """This process lacks a calendar, or cannot read it. Another process may have it."""


class PermanentError(Exception):
    """Raise in a handler to fail the job at once, whatever attempts remain."""


class InvalidStepError(InvalidInputError, PermanentError):
    """A step was used in a way that no further attempt would mend."""

    def __str__(self) -> str:
        return f"{self.field[:1].upper()}{self.field[1:]}: {self.reason}"

    @classmethod
    def of(cls, name: object, reason: str) -> "InvalidStepError":
        return cls("checkpoint" if name == "" else f"step {name!r:.90}", reason)


class ChildJobsFailed(PermanentError):
    """Raised by `gather`. `jobs` is a queryset of the children that did not complete."""

    def __init__(self, message: str = "", jobs: Any = None) -> None:
        super().__init__(message)
        self.jobs = jobs


class RetryableError(Exception):
    """Raise in a handler to choose how long the next attempt waits."""

    def __init__(self, message: str = "", delay: float | timedelta | None = None) -> None:
        super().__init__(message)
        self.delay = delay


class JobStopped(BaseException):
    """Raised in a handler that has to stop, so that `finally` and context managers run.

    `reason` is "timeout", "cancelled" or "shutdown". Catching it changes no outcome.
    """

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = reason


def did_you_mean(typed: str, choices: Iterable[Any]) -> str:
    """A sentence, with a leading space, that names the closest choice; empty if none is close."""
    by_lowercase = {str(choice).lower(): choice for choice in choices}
    closest = get_close_matches(typed[:_LONGEST_NAME].lower(), by_lowercase, n=1)
    return f" Did you mean {by_lowercase[closest[0]]!r}?" if closest else ""
