"""Form fields for durations, deadlines and JSON payloads, with specific error messages."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from itertools import zip_longest
from operator import ne
from typing import Any

from django import forms
from django.utils import timezone
from django.utils.translation import gettext

from ..cron import instants
from ..exceptions import InvalidInputError
from ..handlers import payloads, registry
from ..handlers.commands import CommandHandler
from ..util import clock, durations
from ..util.masking import STARS

_MAX_INDENTED = 10_000
_TEXT = forms.TextInput({"class": "vTextField", "autocomplete": "off"})
_SHORT_TEXT = forms.TextInput({"class": "vTextField cron-short"})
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

    def __init__(self, **kwargs: Any) -> None:
        help_text = gettext("Such as 2h, 3d or 2027-01-15 09:30 (%(zone)s).")
        help_text %= {"zone": timezone.get_current_timezone_name()}
        if not kwargs.get("required", True):
            help_text += " " + gettext("Leave empty to pause until somebody resumes it.")
        super().__init__(label=gettext("Until"), widget=_TEXT, help_text=help_text, **kwargs)

    def to_python(self, value: Any) -> datetime | None:
        if not (value or "").strip():
            return None
        with as_validation_error():
            until = instants.parse_deadline("until", value, timezone.get_current_timezone())
            return clock.in_the_future("until", until)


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
        try:
            parsed = json.loads(typed)
        except (ValueError, RecursionError) as error:
            raise forms.ValidationError(_why_not_json(typed, error)) from None
        with as_validation_error():
            return payloads.clean(parsed)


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


def quoted_by_mistake(handler: registry.Handler, payload: payloads.Payload) -> str | None:
    """A hint, if text is given for a parameter that is annotated as a number or a boolean."""
    for name, parameter in handler.signature.parameters.items():
        kind = getattr(parameter.annotation, "__name__", str(parameter.annotation))
        kind = kind.removesuffix(" | None")
        if kind in ("int", "float", "bool") and isinstance(text := payload.get(name), str):
            wording = gettext(
                "%(name)s takes %(kind)s, and quotes make it text. "
                'Write it like "%(name)s": %(example)s.'
            )
            is_number = kind != "bool" and re.fullmatch(r"-?[0-9.]{1,20}", text)
            example = text if is_number else {"bool": "true"}.get(kind, "3")
            return wording % {"name": name, "kind": kind, "example": example}
    return None
