"""Reading the text in a payload as the types that its handler's annotations name.

JSON has no decimals, dates or UUIDs, so people and schedules give those as text. Such a job keeps
the text, and the zone of any naive datetime. The job's own process converts it, because the process
that fires a schedule may lack the handler.
"""

import inspect
import json
import re
import sys
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from datetime import date, datetime, time, timedelta, tzinfo
from decimal import Decimal
from types import NoneType, SimpleNamespace, UnionType
from typing import Any, Literal, NamedTuple, Self, Union, get_args, get_origin, get_type_hints
from uuid import UUID
from zoneinfo import ZoneInfo

from django.utils import dateparse, timezone

from ..cron import instants
from ..exceptions import InvalidInputError
from ..util import durations
from ..util.masking import mask_named
from ..util.text import abridged, tidy
from .attempts import Claim
from .payloads import Payload, read_json

# In `Job.payload_types`, this key marks a payload that was entered as text. Its value is the zone.
ZONE = "*zone"
EMPTY = inspect.Parameter.empty


class Number(float):
    """A JSON number that keeps its text, since a float cannot hold every decimal."""

    text: str

    def __new__(cls, text: str) -> Self:
        number = super().__new__(cls, text)
        number.text = text
        return number


def loads(text: str | bytes) -> Any:
    return json.loads(text, parse_float=Number)


def _decimal(text: str, zone: tzinfo) -> Decimal | None:
    number = Decimal(text.replace("\N{MINUS SIGN}", "-"))
    return number if number.is_finite() else None


def _datetime(text: str, zone: tzinfo) -> datetime:
    local = instants.parse("datetime", text, zone).astimezone(zone)
    with suppress(InvalidInputError):
        written = instants.read("datetime", text)
        if written.utcoffset() not in (None, local.utcoffset()):  # Keep another zone's offset.
            return written
    return local


def _time(text: str, zone: tzinfo) -> time:
    return time.fromisoformat(re.sub("^(?=[0-9]:)", "0", text))


def _timedelta(text: str, zone: tzinfo) -> timedelta | None:
    if re.match(r"-?P.*[0-9]|-?[0-9]+ days?, [0-9]+:", text):  # As Django and Python write one.
        return dateparse.parse_duration(text)
    return timedelta(seconds=durations.parse("duration", text))


class TextType(NamedTuple):
    read: Callable[[str, tzinfo], Any]  # Returns None, or raises, if the text does not fit.
    label: str
    example: str


TYPES: dict[Any, TextType] = {
    Decimal: TextType(_decimal, "a number", "19.90"),
    UUID: TextType(lambda text, zone: UUID(text), "a UUID", "3f2b8c1e-7d4a-4b6f-9e05-a1c2d3e4f567"),
    date: TextType(lambda text, zone: dateparse.parse_date(text), "a date", "2027-01-15"),
    time: TextType(_time, "a time of day", "09:30"),
    datetime: TextType(_datetime, "a date and time", "2027-01-15 09:30"),
    timedelta: TextType(_timedelta, "a duration", "1h30m"),
}


class Parameter(NamedTuple):
    name: str
    type: Any  # Its class, without `| None`. It is None for any other annotation.
    is_annotated: bool  # Also false if the annotation cannot be resolved.
    takes_none: bool
    default: Any
    choices: tuple[Any, ...]  # Those of a Literal.

    @property
    def has_secret_default(self) -> bool:
        is_maskable = isinstance(self.default, str | bytes | dict | list) and bool(self.default)
        return is_maskable and mask_named(self.name, self.default) != self.default

    def read(self, given: Any, zone: tzinfo) -> Any:
        """The value as this parameter's type, if that is in TYPES. Raises InvalidInputError."""
        if self.type not in TYPES or (given is None and self.takes_none):
            return given
        text, (read, label, example) = given, TYPES[self.type]
        if self.type is Decimal and isinstance(given, int | float):
            text = getattr(given, "text", str(given))
        with suppress(ArithmeticError, ValueError):
            if isinstance(text, str) and (value := read(tidy(text), zone)) is not None:
                return value
        raise self._refusal(given, f"{label}, such as {example}")

    def check_json(self, given: Any) -> None:
        """Refuse what a form's field for this parameter could not have held."""
        if given is None and self.takes_none:
            return
        if self.choices and given not in self.choices:
            raise self._refusal(given, f"one of {', '.join(map(json.dumps, self.choices))}")
        if self.type in (int, float, bool) and isinstance(given, str):
            shown = mask_named(self.name, given)
            is_number = self.type is not bool and re.fullmatch(r"-?[0-9.]{1,20}", shown)
            is_flag = self.type is bool and shown.lower() in ("true", "false")
            usual = "true or false" if self.type is bool else "3"
            example = shown.lower() if is_number or is_flag else usual
            raise InvalidInputError(
                "payload",
                f"{self.name} takes {self.type.__name__}, and quotes make it text. "
                f'Write it like "{self.name}": {example}.',
            )

    def _refusal(self, given: Any, wanted: str) -> InvalidInputError:
        shown = abridged(mask_named(self.name, given), 60)
        return InvalidInputError("payload", f"{self.name} is {shown}, which is not {wanted}.")


def signature_of(function: Callable[..., Any], **options: Any) -> inspect.Signature:
    if sys.version_info >= (3, 14):  # It evaluates annotations, and raises at an unknown name.
        from annotationlib import Format

        options["annotation_format"] = Format.FORWARDREF
    return inspect.signature(function, **options)


def describe(function: Callable[..., Any], found: Iterable[inspect.Parameter]) -> list[Parameter]:
    """Those of a function's parameters that a payload can name."""
    namespace = getattr(inspect.unwrap(function), "__globals__", {})
    return [
        _describe(each, namespace)
        for each in found
        if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)
    ]


def _describe(parameter: inspect.Parameter, namespace: dict[str, Any]) -> Parameter:
    try:  # One at a time, so that a name under TYPE_CHECKING spoils only its own annotation.
        alone = SimpleNamespace(__annotations__={"it": parameter.annotation})
        hint = get_type_hints(alone, namespace)["it"]
    except Exception:
        hint = EMPTY
    members = get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,)
    others = [each for each in members if each is not NoneType]
    only = others[0] if len(others) == 1 else None
    choices = get_args(only) if get_origin(only) is Literal else ()
    is_json = all(type(each) in (str, int, bool, NoneType) for each in choices)
    return Parameter(
        parameter.name,
        only if isinstance(only, type) and only not in (EMPTY, Any) else None,
        hint not in (EMPTY, Any),
        NoneType in members or None in choices or parameter.default is None,
        parameter.default,
        tuple(each for each in choices if each is not None and is_json),
    )


def read(parameters: Iterable[Parameter], payload: Payload, zone: tzinfo) -> Payload:
    """A copy of a payload that is being entered, with its typed values. Refuses a misfit."""
    return payload | {
        each.name: each.read(payload[each.name], zone)
        for each in parameters
        if each.name in payload
    }


def check_json(parameters: Iterable[Parameter], payload: Payload) -> None:
    for each in parameters:
        if each.name in payload:
            each.check_json(payload[each.name])


def zone_of(claim: Claim) -> tzinfo | None:
    """The zone in which a job's payload was entered. It is None if code gave the payload."""
    tags = claim.types_json and read_json(claim.types_json)
    is_entered = claim.schedule_name or (isinstance(tags, dict) and ZONE in tags)
    return zone_in(tags) if is_entered else None


def zone_in(tags: Any) -> tzinfo:
    with suppress(LookupError, OSError, TypeError, ValueError):
        return ZoneInfo(tags[ZONE])
    return timezone.get_default_timezone()


def read_stored(
    parameters: Iterable[Parameter], arguments: Mapping[str, Any], zone: tzinfo
) -> Payload:
    """Like `read`, but a value that does not fit stays as it is."""
    typed = dict(arguments)
    for each in parameters:
        with suppress(InvalidInputError, KeyError):
            typed[each.name] = each.read(arguments[each.name], zone)
    return typed
