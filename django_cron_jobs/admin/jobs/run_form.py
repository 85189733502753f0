"""The form that runs a job by hand, with a field for each of its handler's parameters."""

import json
import shlex
from contextlib import suppress
from datetime import date, datetime, timedelta
from typing import Any
from uuid import uuid4

from django import forms
from django.utils import timezone
from django.utils.crypto import salted_hmac
from django.utils.translation import gettext as _

from ...cron import instants
from ...engine.jobs import by_hand
from ...handlers import payloads
from ...handlers.commands import CommandHandler, split_arguments
from ...handlers.parameters import EMPTY, TYPES, Parameter, read_stored, zone_in
from ...handlers.registry import Handler, masked_payload
from ...models import Job
from ...util import durations
from ...util.masking import STARS, mask_named
from ..fields import (
    CODE,
    TEXT,
    DeadlineField,
    PayloadField,
    as_validation_error,
    read_json,
    straightened,
)

# These have a hyphen, which no parameter's name can.
_TOKEN, _RUN_AT, _OTHERS = "form-token", "run-at", "other-arguments"


class TypedField(forms.CharField):
    """Reads text as the API and a schedule's payload do."""

    def __init__(self, parameter: Parameter, **kwargs: Any) -> None:
        self.parameter, example = parameter, TYPES[parameter.type].example
        if parameter.type is datetime:
            example += f" ({timezone.get_default_timezone_name()})"
        if parameter.type is date:
            super().__init__(widget=forms.DateInput({"type": "date"}, "%Y-%m-%d"), **kwargs)
        else:
            super().__init__(widget=TEXT, help_text=_("Such as %s.") % example, **kwargs)

    def prepare_value(self, value: Any) -> Any:
        if isinstance(value, datetime):
            zone = timezone.get_default_timezone()
            return instants.spell(value, zone) if value.tzinfo else instants.write(value)
        if isinstance(value, timedelta) and value >= timedelta(0):
            return durations.spell(value.total_seconds())
        return None if value is None else str(value)

    def clean(self, value: Any) -> Any:
        if not (text := super().clean(value)):
            return None
        with as_validation_error():
            self.parameter.read(text, timezone.get_default_timezone())
        return text


class ChoiceField(forms.ChoiceField):
    """Returns the chosen value itself, which may be a number or a boolean."""

    def __init__(self, values: tuple[Any, ...], **kwargs: Any) -> None:
        self.values = {str(each): each for each in values}
        words = {"True": _("Yes"), "False": _("No")}
        labels = [
            (text, text if isinstance(each, str) else words.get(text, text))
            for text, each in self.values.items()
        ]
        super().__init__(choices=[("", "---------"), *labels], **kwargs)

    def clean(self, value: Any) -> Any:
        return self.values.get(super().clean(value))


class JSONField(forms.CharField):
    """Its initial value is JSON text. For a parameter with no annotation, plain words are text."""

    def __init__(self, takes_words: bool, **kwargs: Any) -> None:
        self.takes_words = takes_words
        example = _('JSON, such as [1, 2] or {"kind": "daily"}.')
        help_text = _("Text, a number or JSON.") if takes_words else example
        super().__init__(widget=PayloadField.widget, help_text=help_text, **kwargs)
        self.widget.attrs["rows"] = min(max(str(self.initial).count("\n") + 1, 2), 12)

    def clean(self, value: Any) -> Any:
        if not (text := super().clean(value)):
            return None
        try:
            return read_json(text)
        except forms.ValidationError:
            if not self.takes_words or text.startswith(tuple('{["\u201c')):
                raise
        return text


def _field(parameter: Parameter, initial: Any, *, is_hidden: bool) -> forms.Field:
    """`is_hidden` says that an earlier run's value is secret, and so has to be typed again."""
    kind, default = parameter.type, parameter.default
    if not parameter.is_annotated and type(default) in (str, int, float, bool):
        kind = type(default) if initial is None or type(initial) is type(default) else None
    is_required = is_hidden or (default is EMPTY and not parameter.takes_none)
    given: dict[str, Any] = {"required": is_required, "initial": initial}
    if parameter.choices:
        return ChoiceField(parameter.choices, **given)
    if kind is bool:
        if is_hidden or parameter.takes_none:
            return ChoiceField((True, False), **given)
        return forms.BooleanField(required=False, initial=initial)
    if kind in TYPES:
        return TypedField(parameter, **given)
    if kind in (int, float):
        # A number input would silently drop letters, and take "10m" for 10.
        return (forms.IntegerField if kind is int else forms.FloatField)(widget=TEXT, **given)
    if kind is str:
        if mask_named(parameter.name, "any") == STARS:
            secret = forms.PasswordInput(TEXT.attrs | {"autocomplete": "new-password"}, True)
            return forms.CharField(widget=secret, strip=False, **given)
        lines = "\n" in str(initial or "")
        widget = forms.Textarea({"class": "vLargeTextField", "rows": 4}) if lines else TEXT
        return forms.CharField(widget=widget, **given)
    return JSONField(not parameter.is_annotated, **given | {"initial": _as_json(initial)})


def _as_json(value: Any) -> str | None:
    with suppress(TypeError, ValueError):  # A default may be any object.
        return None if value is None else json.dumps(value, ensure_ascii=False, indent=2)
    return None


class RunForm(forms.Form):
    prefix = "job"  # A parameter may be named like one of the admin's own inputs, such as `next`.

    def __init__(self, handler: Handler, earlier: Job | None, data: Any) -> None:
        super().__init__(data)
        self.handler, self.earlier = handler, earlier
        shown = masked_payload(handler.name, earlier.payload) if earlier else {}
        shown = dict(shown) if isinstance(shown, dict) else {}
        if payloads.POSITIONAL in shown:
            shown = handler.by_name(shown)
        if earlier:
            shown = read_stored(handler.inputs, shown, zone_in(earlier.payload_types))
        if isinstance(handler, CommandHandler):
            self._add_command_line(shown.pop("args", ""))
        else:
            self._add_parameters(shown)
        self.dropped = list(shown)  # The earlier run's arguments that the handler no longer takes.
        self.fields[_RUN_AT] = DeadlineField(_("When"), _("Leave empty to run it now."))
        self.fields[_TOKEN] = forms.CharField(widget=forms.HiddenInput, initial=uuid4().hex)

    def _add_command_line(self, args: Any) -> None:
        line = shlex.join(map(str, args)) if isinstance(args, list) else args
        self.fields["args"] = forms.CharField(
            label=_("Arguments"), required=False, initial=line, widget=forms.TextInput(CODE)
        )

    def _add_parameters(self, shown: dict[str, Any]) -> None:
        for each in self.handler.inputs:
            is_hidden = (value := shown.get(each.name)) == STARS
            if each.name in shown:
                initial = None if is_hidden else value
                del shown[each.name]
            else:
                initial = None if each.default is EMPTY or each.has_secret_default else each.default
            field = self.fields[each.name] = _field(each, initial, is_hidden=is_hidden)
            if STARS in str(value):
                field.help_text = _("The earlier run had a secret here. Type it again.")
            elif each.has_secret_default:
                field.help_text = _("Leave empty to use the job's own.")
        if any(each.kind == each.VAR_KEYWORD for each in self.handler.parameters):
            self.fields[_OTHERS] = PayloadField(
                label=_("Other arguments"), required=False, initial=shown.copy()
            )
            shown.clear()

    def clean(self) -> dict[str, Any]:
        values = self.cleaned_data
        for name in [name for name, value in values.items() if STARS in str(value)]:
            self.add_error(name, _("Stars stand for a secret. Type the secret in their place."))
        if isinstance(self.handler, CommandHandler) and "args" in values:
            values |= straightened(self.handler.name, {"args": values["args"]})
            try:
                split_arguments(values["args"])
            except ValueError as error:
                self.add_error("args", f"{error}.")
        return values

    def run(self, user: Any) -> Job:
        payload = self._payload()
        # Going back to change a value makes another job. Sending the same values again does not.
        sent = [self.cleaned_data[_TOKEN], self.handler.name, payload, self[_RUN_AT].data]
        digest = salted_hmac(__name__, payloads.canonical(sent), algorithm="sha256").hexdigest()
        # Code may have passed typed values that no annotation describes. They keep their types.
        tags = (self.earlier and self.earlier.payload_types) or {}
        typed = {each.name for each in self.handler.inputs if each.type in TYPES}
        return by_hand.run(
            self.handler,
            payload,
            user=user,
            run_at=self.cleaned_data[_RUN_AT],
            submission=digest[:32],
            tags={name: tag for name, tag in tags.items() if name not in typed},
        )

    def _payload(self) -> payloads.Payload:
        values = self.cleaned_data
        if isinstance(self.handler, CommandHandler):
            return {"args": values["args"]} if values["args"] else {}
        payload: payloads.Payload = dict(values.get(_OTHERS) or {})
        for each in self.handler.inputs:
            value = values[each.name]
            is_json = isinstance(self.fields[each.name], JSONField)  # It can hold null and "".
            if value not in (None, "") or (is_json and (self[each.name].data or "").strip()):
                payload[each.name] = value.replace("\r\n", "\n") if type(value) is str else value
            elif each.default is None or each.has_secret_default:
                continue
            elif each.takes_none:
                payload[each.name] = None
            elif value == "":  # The operator has cleared a default text.
                payload[each.name] = ""
        return payload
