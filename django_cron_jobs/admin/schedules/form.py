from copy import copy
from datetime import UTC, datetime
from typing import Any

from django import forms
from django.db import models
from django.utils.html import format_html
from django.utils.text import format_lazy
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from ...cron import Timetable, calendars, instants
from ...cron.zones import read_zone
from ...engine.schedules import definitions
from ...engine.schedules.define import validate_and_schedule
from ...exceptions import InvalidInputError
from ...handlers import parameters, registry
from ...handlers.options import OPTIONS, STORED
from ...models import JobSchedule
from ...util.text import tidy
from .. import confirmation, display
from ..fields import (
    CODE,
    DurationField,
    PayloadField,
    WholeNumberField,
    as_validation_error,
    straightened,
    unmasked,
)
from ..snapshot import Snapshot
from .differences import as_shown, contrast, differences

_FROM_THE_JOB = _("Leave empty to use the job's own.")
# The form field for each type of column. All of a schedule's floats are seconds.
_FORM_FIELDS: dict[type, type[forms.Field]] = {
    models.FloatField: DurationField,
    models.IntegerField: WholeNumberField,
    models.PositiveIntegerField: WholeNumberField,
}


def _bound(label: Any, remark: Any) -> forms.CharField:
    example = _("Such as 2027-01-15 or 2027-01-15 09:30, in the schedule's zone.")
    help_text = format_lazy("{} {}", example, remark)
    widget = forms.TextInput({"class": "vTextField"})
    return forms.CharField(label=label, required=False, widget=widget, help_text=help_text)


class ScheduleForm(forms.ModelForm):  # type: ignore[type-arg]
    """Saves only the fields that were edited, so that a stale form undoes nobody's change."""

    job_name = forms.ChoiceField(label=_("Job"))
    payload = PayloadField(
        label=_("Payload"), required=False, help_text=_("The job's keyword arguments, as JSON.")
    )

    starts_at = _bound(_("Starts at"), _("An interval counts from here."))
    ends_at = _bound(_("Ends at"), _("A date alone includes that day."))

    class Meta:
        model = JobSchedule
        fields = definitions.FIELDS
        field_classes = {
            field.name: _FORM_FIELDS[type(field)]
            for field in JobSchedule._meta.fields
            if field.editable and type(field) in _FORM_FIELDS
        }
        widgets = {
            "description": forms.Textarea({"class": "vLargeTextField", "rows": 2}),
            "cron": forms.TextInput(CODE | {"placeholder": "0 3 * * *"}),
            "timezone": forms.TextInput({"class": "vTextField", "list": "cron-zones"}),
            "calendar": forms.TextInput({"class": "vTextField", "list": "cron-calendars"}),
            "unique_key": forms.TextInput({"class": "vTextField"}),
        }
        help_texts = {
            "cron": _(
                "Minute, hour, day of month, month, day of week. A sixth field in front is "
                "seconds. Or an interval, such as “every 90 minutes”, or one date and time."
            ),
            "timezone": _("Type a city to search."),
            "calendar": _(
                "For business days: weekdays, a country such as DE or DE-BY, or a market such as "
                "NYSE. Leave empty to run on any day."
            ),
            "jitter": _(
                "Such as 5m. Every run starts later by a fixed part of this, to spread the load."
            ),
            "allow_overlap": _(
                "Start a run even while the one before is still waiting or running."
            ),
            "unique_key": _("Skip a run while any job with the same name and this key is active."),
            "missed_run_policy": _("What to do about times that passed while no worker ran."),
            "succeed_within": _(
                "It is late once a due time has gone this long without a success, such as 2h. "
                "0 is never. Leave empty to use the project's setting."
            ),
            **{name: format_lazy("{} {}", OPTIONS[name].help, _FROM_THE_JOB) for name in STORED},
        }

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.snapshot = Snapshot()
        self.shown = {
            name: as_shown(self.instance, name, getattr(self.instance, name))
            for name in self.fields
        }
        if self.instance.pk:
            self.initial["payload"] = self.shown.get("payload")
            confirmation.record(self.snapshot.showing(**self.shown), [self.instance])
            # A submitted form is compared with what its page showed, not with today's row.
            self.snapshot.digests |= Snapshot.read(self.data).digests
        for name in "starts_at", "ends_at":
            if isinstance(bound := getattr(self.instance, name), datetime):
                zone = display.zone_of(self.instance) or UTC
                self.initial[name] = instants.spell_bound(bound, zone, is_end=name == "ends_at")
        for field in self.fields.values():
            # Otherwise the browser's Back button restores old values, which would count as edits.
            field.widget.attrs["autocomplete"] = "off"
        if policy := self.fields.get("on_day_off"):
            policy.required = False
        if isinstance(payload := self.fields.get("payload"), PayloadField):
            payload.handler = registry.handlers.get(self.data.get("job_name", ""))
        if isinstance(jobs := self.fields.get("job_name"), forms.ChoiceField):
            names = sorted({*registry.handlers, self.instance.job_name} - {""})
            jobs.choices = [("", "---------"), *zip(names, names, strict=True)]
        for difference in differences(self.instance):
            if differing := self.fields.get(difference.field):
                differing.help_text = format_html(
                    '<strong class="cron-differs">{} <code>{}</code></strong> {}',
                    gettext("Differs from the code, which says"),
                    difference.in_code,
                    differing.help_text,
                )

    def clean_name(self) -> str:
        return tidy(self.cleaned_data["name"])

    def clean_queue(self) -> str | None:
        typed = self.cleaned_data["queue"]
        return typed if typed == self.instance.queue else tidy(typed or "") or None

    def clean_cron(self) -> str:
        with as_validation_error():
            return Timetable.parse(self.cleaned_data["cron"], "UTC").expression

    def clean_timezone(self) -> str:
        with as_validation_error():
            return read_zone(self.cleaned_data["timezone"]).key

    def clean_calendar(self) -> str | None:
        with as_validation_error():
            return calendars.clean(self.cleaned_data["calendar"])

    def clean_on_day_off(self) -> str:
        return str(self.cleaned_data["on_day_off"] or self.instance.on_day_off)

    def clean_starts_at(self) -> datetime | None:
        return self._clean_bound("starts_at")

    def clean_ends_at(self) -> datetime | None:
        return self._clean_bound("ends_at")

    def _clean_bound(self, name: str) -> datetime | None:
        if not (typed := self.cleaned_data[name]):
            return None
        with as_validation_error():
            zone = read_zone(self.cleaned_data.get("timezone", self.instance.timezone))
            return instants.parse(name, typed, zone, is_end=name == "ends_at")

    def clean_description(self) -> str:
        return str(self.cleaned_data["description"]).replace("\r\n", "\n")

    def clean_unique_key(self) -> str | None:
        return self.cleaned_data["unique_key"] or None

    def clean(self) -> dict[str, Any]:
        super().clean()
        values = self.cleaned_data
        untouched = {name for name in values if self.snapshot.showed(name, values[name])}
        self.changed_data = [name for name in values if name not in untouched]
        values.update({name: getattr(self.instance, name) for name in untouched})
        self._refuse_conflicts()
        if "payload" in values.keys() - untouched:
            try:
                values["payload"] = unmasked(
                    straightened(values.get("job_name"), values["payload"]),
                    straightened(values.get("job_name"), self.shown["payload"]),
                    self.instance.payload,
                )
            except forms.ValidationError as error:
                self.add_error("payload", error)

        candidate = copy(self.instance)
        vars(candidate).update(values)
        if not self.errors:
            try:
                validate_and_schedule(
                    candidate, self.instance if self.instance.pk else None, self.changed_data
                )
            except InvalidInputError as error:
                self.add_error(error.field if error.field in self.fields else None, error.reason)
        handler = registry.handlers.get(candidate.job_name)
        if handler and "payload" in values:
            try:
                if misfit := handler.misfit(candidate.payload):
                    raise InvalidInputError("payload", misfit)
                if "payload" in self.changed_data:
                    parameters.check_json(handler.inputs, candidate.payload)
            except InvalidInputError as error:
                self.add_error("payload", error.reason)
        return values

    def _refuse_conflicts(self) -> None:
        """Refuse an edit of a field that somebody else has changed. A second save goes through."""
        wording = gettext(
            "Somebody else has changed this to %(theirs)s since you opened the page. "
            "Save again to replace that with %(yours)s."
        )
        stored = {name: self.shown[name] for name in self.changed_data}
        for name in self.snapshot.changed(**stored):
            self.snapshot.showing(**{name: stored[name]})
            if not self.snapshot.showed(name, self.cleaned_data[name]):  # The two edits disagree.
                theirs, yours = contrast(name, stored[name], self.cleaned_data[name])
                self.add_error(name, wording % {"theirs": theirs, "yours": yours})
