import json
from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from typing import TYPE_CHECKING, Any

from django import forms
from django.utils.html import format_html
from django.utils.text import format_lazy
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from ...core import payloads, registry
from ...core.options import OPTIONS, STORED
from ...core.text import tidy
from ...cron import Timetable
from ...exceptions import InvalidInputError
from ...models import JobSchedule
from ...scheduling import definitions
from .differences import differences

if TYPE_CHECKING:
    _ModelForm = forms.ModelForm[JobSchedule]
else:
    _ModelForm = forms.ModelForm

_MAX_INDENTED = 10_000
_CODE = {"class": "vTextField cron-code", "autocomplete": "off", "spellcheck": "false"}
_FROM_THE_JOB = _("Leave empty to use the job's own.")


class PayloadWidget(forms.Textarea):
    # URL-encoding could triple a payload, and take it past DATA_UPLOAD_MAX_MEMORY_SIZE.
    needs_multipart_form = True


class PayloadField(forms.Field):
    widget = PayloadWidget(_CODE | {"class": "vLargeTextField cron-code", "rows": 4})

    def prepare_value(self, value: Any) -> str:
        if isinstance(value, str):  # As it was typed.
            return value
        compact = json.dumps({} if value is None else value, ensure_ascii=False)
        if len(compact) > _MAX_INDENTED or not value:
            return compact
        return json.dumps(value, ensure_ascii=False, indent=2)

    def to_python(self, value: str | None) -> payloads.Payload:
        try:
            parsed = json.loads((value or "").strip() or "{}")
        except (ValueError, RecursionError) as error:
            message = gettext('This is not JSON, such as {"kind": "daily"}: %(error)s.')
            raise forms.ValidationError(message % {"error": error}) from None
        with _as_validation_error():
            return payloads.clean(parsed)


class ScheduleForm(_ModelForm):
    """Saves only the fields that were edited, so that a stale form undoes nobody's change."""

    job_name = forms.ChoiceField(label=_("Job"))
    payload = PayloadField(
        label=_("Payload"), required=False, help_text=_("The job's keyword arguments, as JSON.")
    )

    class Meta:
        model = JobSchedule
        fields = definitions.FIELDS
        widgets = {
            "description": forms.Textarea({"class": "vLargeTextField", "rows": 2}),
            "cron": forms.TextInput(_CODE | {"placeholder": "0 3 * * *"}),
            "timezone": forms.TextInput({"class": "vTextField", "list": "cron-zones"}),
            "unique_key": forms.TextInput({"class": "vTextField"}),
        }
        help_texts = {
            "cron": _(
                "Minute, hour, day of month, month, day of week. A sixth field in front is seconds."
            ),
            "timezone": _("Type a city to search."),
            "allow_overlap": _(
                "Start a run even while the one before is still waiting or running."
            ),
            "unique_key": _("Skip a run while any job with the same name and this key is active."),
            "missed_run_policy": _("What to do about times that passed while no worker ran."),
            **{name: format_lazy("{} {}", OPTIONS[name].help, _FROM_THE_JOB) for name in STORED},
        }

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        stored = {name: _digest(getattr(self.instance, name)) for name in self.fields}
        self.shown: dict[str, str] = {}
        if self.instance.pk:
            self.shown = {name: self.data.get(f"shown-{name}", stored[name]) for name in stored}
        if isinstance(jobs := self.fields.get("job_name"), forms.ChoiceField):
            names = sorted({*registry.handlers, self.instance.job_name} - {""})
            jobs.choices = [("", "---------"), *zip(names, names, strict=True)]
        for difference in differences(self.instance):
            if field := self.fields.get(difference.field):
                field.help_text = format_html(
                    '<strong class="cron-differs">{} <code>{}</code></strong> {}',
                    gettext("Differs from the code, which says"),
                    difference.in_code,
                    field.help_text,
                )

    def clean_name(self) -> str:
        return tidy(self.cleaned_data["name"])

    def clean_queue(self) -> str | None:
        typed = self.cleaned_data["queue"]
        return typed if typed == self.instance.queue else tidy(typed or "") or None

    def clean_cron(self) -> str:
        with _as_validation_error():
            return Timetable.parse(self.cleaned_data["cron"], "UTC").expression

    def clean_timezone(self) -> str:
        with _as_validation_error():
            return Timetable.parse("* * * * *", self.cleaned_data["timezone"]).timezone

    def clean_description(self) -> str:
        return str(self.cleaned_data["description"]).replace("\r\n", "\n")

    def clean_unique_key(self) -> str | None:
        return self.cleaned_data["unique_key"] or None

    def clean(self) -> dict[str, Any]:
        super().clean()
        values = self.cleaned_data
        untouched = {name for name in values if _digest(values[name]) == self.shown.get(name)}
        self.changed_data = [name for name in values if name not in untouched]
        values.update({name: getattr(self.instance, name) for name in untouched})

        candidate = copy(self.instance)
        vars(candidate).update(values)
        if not self.errors:
            try:
                candidate.settle(self.instance if self.instance.pk else None, self.changed_data)
            except InvalidInputError as error:
                self.add_error(error.field if error.field in self.fields else None, error.reason)
        handler = registry.handlers.get(candidate.job_name)
        if handler and "payload" in values and (misfit := handler.misfit(candidate.payload)):
            self.add_error("payload", misfit)
        return values


def _digest(value: Any) -> str:
    """Equal for a stored value and for what a browser sends back when it is left alone."""
    if isinstance(value, str):
        value = value.replace("\r\n", "\n").strip() or None
    return definitions.digest(value)


@contextmanager
def _as_validation_error() -> Iterator[None]:
    try:
        yield
    except InvalidInputError as error:
        raise forms.ValidationError(error.reason) from None
