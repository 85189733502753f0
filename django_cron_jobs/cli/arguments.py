"""Types for argparse, with messages that say what was wanted."""

from argparse import ArgumentTypeError
from datetime import datetime

from django.utils import timezone

from ..cron import instants
from ..exceptions import InvalidInputError
from ..handlers import parameters
from ..util import durations, values

_MOST_ROWS = 10_000


def job_id(typed: str) -> int:
    digits = typed.strip().removesuffix(",").removeprefix("#")  # Accept "#12," pasted from a log.
    if not digits.isdecimal():
        raise ArgumentTypeError(f"{typed!r} is not a job's id")
    return int(digits)


def how_many(typed: str) -> int:
    if not (typed.strip().isdecimal() and 1 <= int(typed) <= _MOST_ROWS):
        raise ArgumentTypeError(f"{typed!r} is not a whole number from 1 to {_MOST_ROWS}")
    return int(typed)


def seconds(typed: str, unit: int = 1) -> float:
    try:
        return values.seconds("duration", durations.parse("duration", typed, unit=unit))
    except InvalidInputError as error:
        raise ArgumentTypeError(error.reason) from None


def days(typed: str) -> float:
    """Return seconds, but read a bare number as days."""
    return seconds(typed, durations.DAY)


def payload(typed: str) -> object:
    try:
        return parameters.loads(typed)
    except (ValueError, RecursionError) as error:  # Not argparse's message, which repeats the text.
        raise ArgumentTypeError(
            f"""it is not JSON, such as '{{"order": 4711}}': {error}"""
        ) from None


def deadline(typed: str | None) -> datetime | None:
    zone = timezone.get_current_timezone()
    return None if typed is None else instants.parse_deadline("--until", typed, zone)
