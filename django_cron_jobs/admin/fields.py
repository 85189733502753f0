"""Form fields for durations, deadlines and JSON payloads, with specific error messages."""

import json
import re
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from decimal import Decimal
from itertools import zip_longest
from operator import ne
from typing import Any

from django import forms
from django.utils import timezone
from django.utils.translation import gettext

from ..cron import instants
from ..exceptions import InvalidInputError
from ..handlers import parameters, payloads, registry
from ..handlers.commands import CommandHandler
from ..util import clock, durations
from ..util.masking import STARS
from . import display

_MAX_INDENTED = 10_000
TEXT = forms.TextInput({"class": "vTextField", "autocomplete": "off"})
_SHORT_TEXT = forms.TextInput({"class": "vTextField cron-short"})
_LONG_DASH = re.compile("^[\u2013\u2014\u2212]-?(?=[a-zA-Z0-9])")
# What is inside straight quotes was meant as it is, and so was an apostrophe inside a word.
_TYPESET = re.compile(
    r"""(?P<kept>\\.|'[^']*'|"(?:\\.|[^"\\])*")"""
    r"|(?P<curly>(?<![^\s=])(?:[\u201c-\u201e].*?[\u201c\u201d]|[\u2018-\u201a].*?[\u2018\u2019])(?!\S))"
    r"|(?<!\S)[\u2013\u2014\u2212]-?(?=[a-zA-Z0-9])"
)
CODE = {"class": "vTextField cron-code", "spellcheck": "false"}


@contextmanager
def as_validation_error() -> Iterator[None]:
    try:
        yield
    except InvalidInputError as error:
        raise forms.ValidationError(error.reason) from None


class DurationField(forms.Field):
    def __init__(self, **kwargs: Any) -> None:
        # A number input would silently drop letters, and save "10m" as 10.
        kwargs["widget"] = _SHORT_TEXT
        super().__init__(**kwargs)

    def prepare_value(self, value: Any) -> Any:
        return durations.spell(value) if isinstance(value, float) else value

    def to_python(self, value: Any) -> float | None:
        with as_validation_error():
            return durations.parse("duration", value) if (value or "").strip() else None


class DeadlineField(forms.Field):
    """A future time in the current zone, or a duration from now."""

    def __init__(self, label: str, if_empty: str = "") -> None:
        examples = gettext("Such as 2h, 3d, 18:00 or 2027-01-15 09:30 (%(zone)s).")
        examples %= {"zone": timezone.get_current_timezone_name()}
        help_text = f"{examples} {if_empty}".rstrip()
        super().__init__(label=label, widget=TEXT, help_text=help_text, required=not if_empty)

    def to_python(self, value: Any) -> datetime | None:
        if not (value or "").strip():
            return None
        with as_validation_error():
            until = instants.parse_deadline("until", value, timezone.get_current_timezone())
        if until <= clock.now():
            raise forms.ValidationError(gettext("%s is in the past.") % display.time_text(until))
        return until


class WholeNumberField(forms.IntegerField):
    def __init__(self, **kwargs: Any) -> None:
        kwargs["widget"] = _SHORT_TEXT
        super().__init__(**kwargs)


class PayloadWidget(forms.Textarea):
    # URL-encoding could triple a payload, and take it past DATA_UPLOAD_MAX_MEMORY_SIZE.
    needs_multipart_form = True


class PayloadField(forms.Field):
    widget = PayloadWidget(CODE | {"class": "vLargeTextField cron-code", "rows": 4})
    handler: registry.Handler | None = None  # The selected job's handler, for error messages.

    def prepare_value(self, value: Any) -> str:
        if isinstance(value, str):  # A form with errors shows the text as it was typed.
            return value
        compact = json.dumps({} if value is None else value, ensure_ascii=False)
        if len(compact) > _MAX_INDENTED or not value:
            return compact
        return json.dumps(value, ensure_ascii=False, indent=2)

    def to_python(self, value: str | None) -> payloads.Payload:
        typed = (value or "").strip() or "{}"
        if isinstance(self.handler, CommandHandler) and not typed.startswith(("{", "[")):
            example = json.dumps({"args": typed[:200]}, ensure_ascii=False)
            raise forms.ValidationError(gettext("A command's arguments go in JSON: %s") % example)
        parsed = read_json(typed)
        with as_validation_error():
            payload = payloads.clean(parsed)
        for each in self.handler.inputs if self.handler and payload else ():
            number = parsed.get(each.name)
            is_decimal = each.type is Decimal and isinstance(number, parameters.Number)
            if is_decimal and Decimal(number.text) != Decimal(repr(number)):
                payload[each.name] = number.text  # As a float it would lose digits.
        return payload


def read_json(typed: str) -> Any:
    try:
        return parameters.loads(typed)
    except (ValueError, RecursionError) as error:
        raise forms.ValidationError(_why_not_json(typed, error)) from None


def unmasked(typed: Any, shown: Any, stored: Any) -> Any:
    """An edited payload, with the stored secrets back where the form's stars were left alone."""
    if STARS not in (text := payloads.canonical(typed)):
        return typed
    if text == payloads.canonical(shown):
        return stored
    if isinstance(typed, dict) and isinstance(shown, dict) and shown.keys() == stored.keys():
        return {key: unmasked(each, shown.get(key), stored.get(key)) for key, each in typed.items()}
    are_lists = isinstance(typed, list) and isinstance(shown, list)
    # If more than one item differs, they may have moved, and a secret would go to the wrong one.
    if are_lists and len(typed) >= len(shown) and sum(map(ne, typed, shown)) <= 1:
        return [unmasked(*items) for items in zip_longest(typed, shown, stored)]
    raise forms.ValidationError(
        gettext("Stars stand for a secret, and these have moved or changed. Type the secret again.")
    )


def _why_not_json(typed: str, error: Exception) -> str:
    at = getattr(error, "pos", 0)
    before, after = typed[:at].rstrip(), typed[at:]
    if re.match("[“”„‘’]", after):  # noqa: RUF001
        cause = gettext('It has curly quotes. Use straight ones: "kind".')
    elif after.startswith("'"):
        cause = gettext('It has single quotes. Use double ones: "kind".')
    # Python versions differ in whether they report a trailing comma at the comma or after it.
    elif re.match(r",+\s*[]}]", "," * before.endswith(",") + after):
        cause = gettext("It has a comma after the last item. Remove that comma.")
    elif word := re.match(r"True|False|None", after):
        cause = gettext("Write %(word)s as %(json)s.") % {
            "word": word[0],
            "json": {"None": "null"}.get(word[0], word[0].lower()),
        }
    else:
        return gettext('This is not JSON, such as {"kind": "daily"}: %(error)s.') % {"error": error}
    return gettext("This is not JSON (line %(line)d). %(cause)s") % {
        "line": typed.count("\n", 0, at) + 1,
        "cause": cause,
    }


def straightened(job_name: str | None, payload: Any) -> Any:
    """A command's payload, with curly quotes and long dashes as they were meant."""
    is_command = isinstance(registry.handlers.get(job_name or ""), CommandHandler)
    args = payload.get("args") if is_command and isinstance(payload, dict) else None
    if isinstance(args, list):
        words = [_LONG_DASH.sub(_dashes, each) if type(each) is str else each for each in args]
        return payload | {"args": words}
    return payload | {"args": _TYPESET.sub(_as_typed, args)} if isinstance(args, str) else payload


def _as_typed(found: re.Match[str]) -> str:
    if found["kept"]:
        return found[0]
    return shlex.quote(found[0][1:-1]) if found["curly"] else _dashes(found)


def _dashes(found: re.Match[str]) -> str:
    """Two for an option's name, and one for its letter or for a negative number."""
    return "--" if re.match("[a-zA-Z][\\w-]", found.string[found.end() :]) else "-"
