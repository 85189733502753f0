"""Calendars, which say which dates are days off: registered ones, and the `holidays` package's."""

from __future__ import annotations

import re
from collections.abc import Callable, Container, Iterable, Mapping
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from functools import cache, lru_cache, partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from ..exceptions import CalendarError, InvalidInputError, did_you_mean
from ..util import clock, values
from ..util.text import abridged
from .fields import DAY_NAMES
from .text import require_text, tidy

MAX_CALENDAR_LENGTH = 100
DAY = timedelta(days=1)
WEEKDAYS = "weekdays"
PACKAGE = ""  # In a list of names, it stands for all those of the `holidays` package.
_MOST_DAYS_OFF = 2 * 366  # In a row. After that a calendar is taken to have no working day left.
_CODE = re.compile(r"([A-Z0-9]{2,4})(?: ?[-_/ ] ?(.+))?", re.IGNORECASE)


@dataclass(frozen=True)
class Calendar:
    name: str
    _why_off: Callable[[date], str]

    def why_off(self, day: date) -> str:
        """The name of the holiday, or of the weekend's day. It is empty for a working day."""
        try:
            return self._why_off(day)
        except Exception as error:  # A project's own container must not stop other schedules.
            raise CalendarError("calendar", f"{self.name!r} cannot be read: {error!r}") from error

    def working_day(self, day: date, step: timedelta = DAY) -> date | None:
        """This day if it is a working day, or else the nearest in the direction of `step`."""
        for _ in range(_MOST_DAYS_OFF):
            if not self.why_off(day):
                return day
            day += step
        return None


registered: dict[str, Calendar] = {}  # By name, in lower case.


def register_calendar(
    name: str, days_off: Container[date], *, weekend: Iterable[int] = (5, 6)
) -> None:
    """Name a calendar for schedules to use. In `weekend`, Monday is 0."""
    name = tidy(values.text("name", name, max_length=MAX_CALENDAR_LENGTH))
    if values.name("name", name).lower() == WEEKDAYS:
        raise InvalidInputError("name", f"{WEEKDAYS!r} is built in. Choose another name.")
    if not isinstance(days_off, Container) or isinstance(days_off, str):
        raise InvalidInputError("days_off", f"{abridged(days_off)} is not a container of dates.")
    for day in days_off if isinstance(days_off, set | frozenset | list | tuple | dict) else ():
        if not isinstance(day, date) or isinstance(day, datetime):  # It would never be found.
            raise InvalidInputError("days_off", f"{abridged(day, 60)} is not a date.")
    days = list(weekend) if isinstance(weekend, Iterable) else [None]
    if not all(day in range(7) for day in days):
        problem = f"{abridged(weekend)} is not a list of days from 0 (Monday) to 6 (Sunday)."
        raise InvalidInputError("weekend", problem)
    if len(set(days)) == 7:
        raise InvalidInputError("weekend", "it is the whole week, which leaves no working day.")
    registered[name.lower()] = Calendar(name, partial(_why_off, days_off, days))


def find(name: str) -> Calendar:
    """Raises CalendarError if this process does not have it."""
    if (key := name.lower()) == WEEKDAYS:
        return _WEEKDAYS
    if calendar := registered.get(key) or _from_package(key):
        return calendar
    raise CalendarError("calendar", f"{name!r} is not a calendar.{_advice(name)}")


def has(name: str) -> bool:
    key = name.lower()
    return key == WEEKDAYS or key in registered or bool(_from_package(key))


def clean(typed: object) -> str | None:
    """A name in its usual spelling. An unknown one is kept, as it may be registered later."""
    if typed is None:
        return None
    require_text("calendar", typed, MAX_CALENDAR_LENGTH, example="DE-BY")
    if not (name := tidy(str(typed))):
        return None
    return find(name).name if has(name) else values.name("calendar", name)


def check(name: str) -> None:
    """Raise CalendarError unless this process has the calendar, and that has a working day."""
    if find(name).working_day(clock.now().date()) is None:
        raise CalendarError("calendar", f"{name!r} has no working day in the next two years.")


def available() -> list[str]:
    """What this process has, in few words. `is_among` reads it."""
    return [*registered, *([PACKAGE] if _is_installed() else [])]


def is_among(name: str, names: Container[str]) -> bool:
    """Whether the process whose `available()` gave `names` has this calendar."""
    if (key := name.lower()) == WEEKDAYS or key in names:
        return True
    is_the_packages = _from_package(key) if _is_installed() else _CODE.fullmatch(key)
    return PACKAGE in names and key not in registered and bool(is_the_packages)


def names() -> list[str]:
    """Every calendar that a form can offer. The first call loads all of the package."""
    return [*sorted(each.name for each in registered.values()), WEEKDAYS, *_package_names()]


def _why_off(days_off: Container[date], weekend: Container[int], day: date) -> str:
    if day in days_off:
        return str((isinstance(days_off, Mapping) and days_off[day]) or "Day off")
    return _weekday_name(day) if day.weekday() in weekend else ""


def _weekday_name(day: date) -> str:
    return DAY_NAMES[day.isoweekday() % 7].capitalize()


_WEEKDAYS = Calendar(WEEKDAYS, partial(_why_off, (), (5, 6)))


@cache
def _is_installed() -> bool:
    return find_spec("holidays") is not None


def _package() -> Any:
    return import_module("holidays")  # It is optional, and slow to import.


@cache
def _codes() -> frozenset[str]:
    loader = _package().registry.EntityLoader
    return frozenset([*loader.get_country_codes(), *loader.get_financial_codes()])


def _subdivisions(code: str) -> dict[str, str]:
    """The codes of a country's subdivisions, by those and by their names, in lower case."""
    entity = getattr(_package(), code)()
    spellings = {**entity.subdivisions_aliases, **{each: each for each in entity.subdivisions}}
    return {spelling.lower(): part for spelling, part in spellings.items()}


@lru_cache(maxsize=1024)
def _from_package(key: str) -> Calendar | None:
    found = _CODE.fullmatch(key)
    if not (found and _is_installed() and (code := found[1].upper()) in _codes()):
        return None
    if (part := found[2]) and not (part := _subdivisions(code).get(part)):
        return None
    name = f"{code}-{part}" if part else code
    return Calendar(name, lambda day: _days_off(code, part, day.year).get(day, ""))


@lru_cache(maxsize=1024)
def _days_off(code: str, part: str | None, year: int) -> dict[date, str]:
    """A plain dict, because the package's own objects grow as they are read, without a lock."""
    entity = getattr(_package(), code)(subdiv=part, years=year, language="en_US")
    days = map(
        date.fromordinal, range(date(year, 1, 1).toordinal(), date(year, 12, 31).toordinal() + 1)
    )
    return {
        day: entity.get(day) or _weekday_name(day) for day in days if not entity.is_working_day(day)
    }


@cache
def _package_names() -> list[str]:
    if not _is_installed():
        return []
    entities = _package().list_supported_countries(include_aliases=False)
    entities = entities | _package().list_supported_financial()
    return [
        name
        for code, parts in entities.items()
        for name in [code, *(f"{code}-{part}" for part in parts)]
    ]


def _advice(name: str) -> str:
    own = [WEEKDAYS, *(each.name for each in registered.values())]
    if hint := did_you_mean(name, own):
        return hint
    if not _is_installed():
        return (
            " For a country or a market, install the holidays package: "
            "pip install 'django-cron-jobs[holidays]'. For your own, call register_calendar()."
        )
    if (found := _CODE.fullmatch(name)) and (code := found[1].upper()) in _codes():
        parts = ", ".join(sorted(set(_subdivisions(code).values())))
        return f" {code} has {f'these subdivisions: {parts}' if parts else 'no subdivisions'}."
    if country := _package().registry.COUNTRIES.get(name.lower().replace(" ", "_")):
        return f" Did you mean {country[1]!r}?"
    return (
        " Use a country such as 'DE' or 'DE-BY', a market such as 'NYSE', 'weekdays', "
        "or a name that was given to register_calendar()."
    )
