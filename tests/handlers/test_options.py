"""An option is declared once, and everything else follows from that declaration."""

import pytest

from django_cron_jobs import InvalidScheduleError
from django_cron_jobs.admin.fields import DurationField, WholeNumberField
from django_cron_jobs.admin.schedules.form import ScheduleForm
from django_cron_jobs.engine.schedules import definitions
from django_cron_jobs.handlers.options import OVERRIDABLE, STORED
from django_cron_jobs.models import Job, JobSchedule
from django_cron_jobs.monitoring import documents
from tests.schedules import stored, upsert


@pytest.mark.parametrize("name", STORED)
def test_a_stored_option_reaches_the_schedule_its_document_and_its_jobs(db, name):
    value = "mail" if name == "queue" else 7
    upsert(**{name: value})

    assert documents.schedule_in_full(stored())[name] == value
    assert getattr(JobSchedule.objects.trigger("nightly"), name) == value
    assert Job._meta.get_field(name).null == (name in OVERRIDABLE)


def test_an_options_column_picks_its_form_field():
    fields = {name: type(field) for name, field in ScheduleForm.base_fields.items()}

    assert fields.keys() >= set(STORED)
    assert (fields["timeout"], fields["max_attempts"]) == (DurationField, WholeNumberField)


@pytest.mark.parametrize(
    ("argument", "reason"),
    [("timout", "Did you mean 'timeout'"), ("fresh_process", "only a handler has that option")],
)
def test_upsert_refuses_what_is_no_option_of_a_schedule(db, argument, reason):
    with pytest.raises(InvalidScheduleError, match=reason):
        upsert(**{argument: True})


def test_a_declaration_stored_before_an_option_existed_counts_as_unchanged():
    definition = definitions.Definition.of(JobSchedule(name="a", job_name="echo", cron="@daily"))
    earlier = {name: value for name, value in definition.as_json().items() if name != "timeout"}

    assert definitions.read_declared(earlier) == definition.fields
