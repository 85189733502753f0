"""Text from a schedule, the API or the command line arrives as the type that a handler names."""

import json
import sys
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Annotated, Literal, Optional
from uuid import UUID

import django
import pytest
from django.core import checks

from django_cron_jobs import job, testing
from django_cron_jobs.exceptions import InvalidInputError, InvalidScheduleError
from django_cron_jobs.handlers import registry
from django_cron_jobs.models import Job, JobSchedule
from tests.cli.test_subcommands import jobs, working_while_waiting  # noqa: F401
from tests.schedules import apps_loading, at, upsert

pytestmark = pytest.mark.django_db
KEY = "3f2b8c1e-7d4a-4b6f-9e05-a1c2d3e4f567"


def takes(annotation, **others):
    seen = []

    def handler(value, other=None):
        seen.append(value)
        return str(value)

    handler.__annotations__ = {"value": annotation, **others}
    job("typed")(handler)
    return seen


def post(client, body):
    return client.post("/cron/jobs/", body, "application/json")


@pytest.mark.parametrize(
    ("annotation", "text", "value"),
    [
        (Decimal, '"19.90"', Decimal("19.90")),
        (Decimal, "0.1", Decimal("0.1")),
        (Decimal, "7", Decimal(7)),
        (UUID, f'"{KEY}"', UUID(KEY)),
        (date | None, '"2027-01-15"', date(2027, 1, 15)),
        (Optional[date], "null", None),  # noqa: UP045
        ("date", '" 2027-1-5 "', date(2027, 1, 5)),
        (Annotated[time, "opening"], '"9:30"', time(9, 30)),
        (datetime, '"2027-01-15T09:30:00Z"', at("09:30", 15)),
        (timedelta, '"1h30m"', timedelta(minutes=90)),
        (timedelta, '"P1DT02H00M00S"', timedelta(hours=26)),
        (str, '"2027-01-15"', "2027-01-15"),
        (date | str, '"2027-01-15"', "2027-01-15"),
        ("OnlyForTypeCheckers", '"2027-01-15"', "2027-01-15"),
    ],
)
def test_each_way_in_gives_the_same_value(admin_client, annotation, text, value):
    seen, payload = takes(annotation, other="AlsoUnresolved"), f'{{"value": {text}}}'

    assert post(admin_client, f'{{"name": "typed", "payload": {payload}}}').status_code == 202
    assert jobs("enqueue", "typed", "--payload", payload).status == 0
    upsert(job_name="typed", payload=json.loads(payload))
    JobSchedule.objects.trigger("nightly")
    testing.drain()

    assert [(each, type(each)) for each in seen] == [(value, type(value))] * 3


def test_a_json_number_keeps_every_digit(admin_client):
    seen, payload = takes(Decimal), '{"value": 12345678901234567.10}'

    post(admin_client, f'{{"name": "typed", "payload": {payload}}}')
    jobs("enqueue", "typed", "--payload", payload)
    testing.drain()

    assert list(map(str, seen)) == ["12345678901234567.10"] * 2


def test_a_naive_datetime_is_in_the_schedules_zone_even_if_fired_without_the_handler(clock):
    upsert(job_name="typed", payload={"value": "2027-01-15 09:30"}, timezone="Asia/Tokyo")
    JobSchedule.objects.fire_due(at("00:00", 14))
    clock.move_to(at("00:00", 14), tick=False)
    seen = takes(datetime)

    jobs("enqueue", "typed", "--payload", '{"value": "2027-01-15 09:30"}')
    testing.drain()

    assert seen == [at("00:30", 15), at("15:30", 15)]
    assert [str(each.tzinfo) for each in seen] == ["Asia/Tokyo", "America/Chicago"]


@pytest.mark.parametrize(
    ("annotation", "given"),
    [
        (Decimal, "Infinity"),
        (Decimal, True),
        (UUID, "4711"),
        (date, "yesterday"),
        (date, None),
        (time, "25:00"),
        (datetime, "0001-01-01 00:00"),
        (timedelta, "10:00"),
        (timedelta, "9e99"),
    ],
)
def test_what_does_not_fit_is_refused_where_it_is_entered(admin_client, annotation, given):
    takes(annotation)
    payload = {"value": given}

    response = post(admin_client, {"name": "typed", "payload": payload})
    printed = jobs("enqueue", "typed", "--payload", json.dumps(payload))
    with pytest.raises(InvalidScheduleError, match="which is not") as raised:
        upsert(job_name="typed", payload=payload)
    with apps_loading():
        upsert(job_name="typed", payload=payload)

    assert (response.status_code, response.json()["error"]) == (400, str(raised.value))
    assert (printed.status, printed.err) == (2, str(raised.value))
    assert "django_cron_jobs.E003" in [each.id for each in checks.run_checks(tags=["cron_jobs"])]
    assert not Job.objects.exists()


def test_stored_text_that_does_not_fit_and_text_from_code_stay_text():
    upsert(job_name="typed", payload={"value": "yesterday"})
    seen = takes(date)

    upsert(job_name="typed", payload={"value": "yesterday"}, description="can still be edited")
    JobSchedule.objects.trigger("nightly")
    Job.objects.enqueue("typed", {"value": "2027-01-15"})
    testing.drain()

    assert seen == ["yesterday", "2027-01-15"]


@pytest.mark.parametrize(("given", "advice"), [("False", "false."), ("no", "true or false.")])
def test_a_quoted_flag_is_not_advised_to_become_its_opposite(given, advice):
    @job("flagged")
    def flagged(notify: bool): ...

    [parameter] = registry.handlers["flagged"].inputs
    with pytest.raises(InvalidInputError) as refused:
        parameter.check_json(given)

    assert refused.value.reason.endswith(f'"notify": {advice}')


@pytest.mark.parametrize(
    ("body", "status", "error"),
    [
        ({}, 400, "Invalid name"),
        ({"name": "tpyed"}, 404, "Did you mean 'typed'?"),
        ({"name": "typed"}, 400, "missing a required argument"),
        ({"name": "typed", "payload": [1]}, 400, "is not a dict"),
        ({"name": "typed", "payload": {"value": "c"}}, 400, 'is not one of "a", "b"'),
        ({"name": "typed", "payload": {"value": "a", "other": "1"}}, 400, "quotes make it text"),
        ({"name": "typed", "queue": "urgent"}, 400, "no field 'queue'"),
    ],
)
def test_the_api_says_what_is_wrong(admin_client, body, status, error):
    takes(Literal["a", "b"], other=int)

    response = post(admin_client, body)

    assert response.status_code == status
    assert error in response.json()["error"]


def test_a_refusal_quotes_no_secret():
    def connect(api_key: UUID): ...

    job("connect")(connect)

    for payload in '{"api_key": "hunter2"}', '{"api_key": "hunter2"':
        printed = jobs("enqueue", "connect", "--payload", payload)
        assert printed.status
        assert "hunter2" not in printed.err


@pytest.mark.usefixtures("working_while_waiting")
def test_enqueue_answers_as_trigger_does():
    done = jobs("enqueue", "add", "--payload", '{"a": 2}', "--wait", "--json")

    assert (done.status, done.json["result"]) == (0, 3)
    assert jobs("enqueue", "give_up", "--wait").status == 1
    assert jobs("enqueue", "echo").out == f"Enqueued job {Job.objects.latest('id').pk}.\n"
    assert jobs("enqueue", "ecko")[::2] == (2, "There is no job named 'ecko'. Did you mean 'echo'?")


@pytest.mark.parametrize("permission", ["refund", "shop.", 3])
def test_a_permission_needs_its_app(permission):
    with pytest.raises(InvalidInputError, match="permission"):
        job("refund", permission=permission)(print)


@pytest.mark.skipif(sys.version_info < (3, 14), reason="Annotations are lazy from Python 3.14")
def test_a_lazy_annotation_that_cannot_be_resolved_changes_nothing():
    @job("lazy")
    def lazy(day: date, other: OnlyForTypeCheckers):  # noqa: F821
        return [type(day).__name__, other]

    jobs("enqueue", "lazy", "--payload", '{"day": "2027-01-15", "other": "1"}')
    testing.drain()

    assert Job.objects.get().result == ["date", "1"]


def weekday(day: date):
    return day.isoweekday()


@pytest.mark.skipif(django.VERSION < (6, 0), reason="django.tasks came with Django 6.0")
def test_a_django_task_gets_typed_parameters_too(settings):
    from django.tasks import task

    settings.TASKS = {"default": {"BACKEND": "django_cron_jobs.backend.CronJobsBackend"}}

    jobs("enqueue", task(weekday).module_path, "--payload", '{"day": "2027-01-15"}')
    testing.drain()

    assert Job.objects.get().result == 5
