"""An option is declared once. What type checkers and Django need spelled out must agree with it."""

import inspect

import pytest

from django_cron_jobs.core.options import OPTIONS, STORED, HandlerOptions, Options, Resolved
from django_cron_jobs.models import Job, JobSchedule
from django_cron_jobs.scheduling import definitions


def test_the_types_list_exactly_the_options():
    assert list(Options.__annotations__) == STORED
    assert list(HandlerOptions.__annotations__) == [*Resolved._fields, "retry_on", "limit"]
    assert list(HandlerOptions.__annotations__) == list(OPTIONS)


@pytest.mark.parametrize("name", STORED)
def test_an_option_has_its_columns_and_its_argument(name):
    assert Job._meta.get_field(name).null == (OPTIONS[name].scope == "claim")
    assert JobSchedule._meta.get_field(name).null
    assert name in inspect.signature(JobSchedule.objects.upsert).parameters


def test_a_later_field_is_declared_apart_and_at_its_default_keeps_the_version(monkeypatch):
    first = [name for name in definitions._FIRST if name != "timeout"]
    monkeypatch.setattr(definitions, "_FIRST", first)
    monkeypatch.setattr(definitions, "_LATER", [*definitions._LATER, "timeout"])
    plain, timed = (
        JobSchedule(name="a", job_name="echo", cron="@daily", timeout=timeout).definition()
        for timeout in (None, 5)
    )

    stored = timed.as_declared({"from_a_later_release": 1})

    assert list(stored["declared"]) == first
    assert stored["declared_extra"] == {"timeout": 5, "from_a_later_release": 1}
    assert definitions.read_declared(*stored.values()) == timed.fields
    assert definitions.read_declared(stored["declared"], None) == plain.fields
    assert definitions.version(plain.fields) == definitions.digest(stored["declared"])
    assert definitions.version(timed.fields) != definitions.version(plain.fields)
