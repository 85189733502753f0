"""A command is told the time that it runs for, or is not run for past times."""

import pytest
from django.core import checks

from django_cron_jobs import InvalidInputError, InvalidScheduleError, job, register_command
from django_cron_jobs.models import Job, JobSchedule
from django_cron_jobs.testing import drain
from tests.schedules import apps_loading, at, stored, upsert

REMEDY = r"\{scheduled_for\}.*call_command"


@pytest.fixture(autouse=True)
def command(clock):
    return register_command("check")


def closing(args, **fields):
    return upsert(job_name="check", payload={"args": args}, **fields)


@pytest.mark.parametrize(
    ("args", "filled"),
    [
        (["{scheduled_for}", 3], ["2027-01-14T00:30:00+09:00", 3]),
        (["--day={scheduled_for:%Y-%m-%d}"], ["--day=2027-01-14"]),
        (
            ["{scheduled_for-14d:%d %b}", "{scheduled_for+1d}"],
            ["31 Dec", "2027-01-15T00:30:00+09:00"],
        ),
        ("--at '{scheduled_for:%d %H}' x", "--at '14 00' x"),
        (['{"a": 1}', "{other}", "{scheduled_for:%Y}{}"], ['{"a": 1}', "{other}", "2027{}"]),
    ],
)
def test_the_due_time_is_filled_in_in_the_schedules_zone(args, filled):
    closing(args, cron="30 0 * * *", timezone="Asia/Tokyo", jitter=3600)

    JobSchedule.objects.fire_due(at("17:00"))

    assert Job.objects.get().payload == {"args": filled}
    assert stored().payload == {"args": args}


def test_days_are_taken_by_the_calendar_across_a_clock_change(clock):
    clock.move_to("2027-03-15 04:00Z", tick=False)
    closing(["{scheduled_for-1d}"], cron="30 0 * * *", timezone="America/New_York")
    clock.shift(3600)

    JobSchedule.objects.fire_due()

    assert Job.objects.get().payload == {"args": ["2027-03-14T00:30:00-05:00"]}


def test_a_run_by_hand_gets_the_time_at_which_it_was_enqueued():
    closing(["{scheduled_for}"])
    assert JobSchedule.objects.trigger("nightly").payload == {"args": ["2027-01-13T08:00:00+00:00"]}


def test_what_code_enqueues_and_what_is_no_command_stay_as_they_are(command):
    payload = {"args": ["{scheduled_for}"]}
    job("function")(lambda args: None)
    upsert(job_name="function", payload=payload)

    assert command.enqueue(**payload).payload == payload
    assert JobSchedule.objects.trigger("nightly").payload == payload


def test_a_backfill_gives_each_job_its_own_day():
    closing(["{scheduled_for-1d:%d}"])

    JobSchedule.objects.backfill("nightly", "2027-01-10", "2027-01-12")
    drain()

    assert [each.payload["args"] for each in Job.objects.order_by("id")] == [["09"], ["10"], ["11"]]


def test_without_it_a_backfill_is_refused():
    closing(["--yesterday"])
    with pytest.raises(InvalidInputError, match=REMEDY):
        JobSchedule.objects.backfill("nightly", "2027-01-10", "2027-01-12")


def test_without_it_run_all_is_refused_but_a_row_that_has_it_can_still_be_edited():
    with pytest.raises(InvalidScheduleError, match=REMEDY):
        closing([], missed_run_policy="run-all")
    closing(["{scheduled_for}"], missed_run_policy="run-all")
    with pytest.raises(InvalidScheduleError, match=REMEDY):
        closing([], missed_run_policy="run-all")

    JobSchedule.objects.update(payload={"args": []})
    assert closing([], missed_run_policy="run-all", description="Old").description == "Old"


def test_declaring_run_all_without_it_is_a_check_error():
    with apps_loading():
        closing([], missed_run_policy="run-all")

    [error] = [each for each in checks.run_checks(tags=["cron_jobs"]) if each.is_serious()]

    assert (error.id, "{scheduled_for}" in error.hint) == ("django_cron_jobs.E009", True)
