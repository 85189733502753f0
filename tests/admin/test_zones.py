"""A schedule's pages print and read times in its zone. The site's is America/Chicago."""

from datetime import UTC, datetime, timedelta

import pytest

from django_cron_jobs import register_command, testing
from django_cron_jobs.models import Job, JobSchedule
from tests.schedules import at

from .support import declared, fresh, schedule

pytestmark = pytest.mark.usefixtures("clock")
NEW_YORK = {"timezone": "America/New_York"}


def test_a_window_reopens_as_it_was_typed_and_an_edit_lands_on_its_day(operator):
    row = schedule(**NEW_YORK)
    operator.look_at(row).press("Save", starts_at="2028-01-04", ends_at="2028-01-06")

    page = operator.look_at(row)
    form = page.forms["jobschedule_form"]

    assert (form["starts_at"], form["ends_at"]) == ("2028-01-04", "2028-01-06")
    page.press("Save", ends_at="2028-07-06")
    assert fresh(row).ends_at == datetime(2028, 7, 7, 3, 59, 59, tzinfo=UTC)


@pytest.mark.parametrize(
    "fields",
    [
        {},
        {"cron": "*/10 * * * * *", "jitter": 2.5, "timeout": 0.1, "succeed_within": 0},
        {"cron": "@daily", "description": " padded\nlines ", "unique_key": " key "},
        {"cron": None, "every": timedelta(minutes=90), "starts_at": at("08:00:00.000123")},
        {"cron": None, "at": at("09:30:15", 20)},
        {"cron": None, "at": "2027-11-07 01:30"},
        {"starts_at": datetime(2027, 11, 7, 6, 30, tzinfo=UTC)},  # An hour's second pass.
        {"starts_at": "2027-01-04", "ends_at": "2027-03-14", "timezone": "America/Havana"},
        {"ends_at": "2027-02-01 00:00", "timezone": "Asia/Kathmandu"},
        {"payload": {"password": "hunter2", "n": [1.0, 1e22, 2**70], "text": "a\r\nb\u200b"}},
        {"job_name": "check", "payload": {"args": "\u2014deploy \u201cas stored\u201d"}},
        {"job_name": "not.here", "missed_run_policy": "run-all", "queue": "q", "priority": -3},
    ],
)
@pytest.mark.parametrize("pause", [None, {}, {"until": at("10:00")}])
def test_a_form_that_is_saved_unchanged_changes_nothing(operator, fields, pause):
    register_command("check")
    row = schedule(**NEW_YORK | fields)
    if pause is not None:
        JobSchedule.objects.set_enabled("nightly", False, **pause)
    before = JobSchedule.objects.values().get()

    page = operator.look_at(row).press("Save")

    assert "was changed successfully" in page.text
    assert JobSchedule.objects.values().get() == before


@pytest.mark.parametrize(
    ("typed", "until"),
    [
        ("18:00", at("23:00")),
        ("2:30", at("07:30", 14)),  # It is 03:00 in New York, so that is tomorrow's.
        ("6pm", at("23:00")),
        ("tomorrow 9:00 AM", at("14:00", 14)),
        ("18:00 EST", at("23:00")),
        ("2027-01-15 09:30", at("14:30", 15)),
        ("2027-01-15 09:30 EST", at("14:30", 15)),
        ("Fri 2027-01-15 09:30:00 EST", at("14:30", 15)),
    ],
)
def test_pause_until_reads_the_schedules_zone(operator, typed, until):
    row = schedule(**NEW_YORK)
    form = operator.open(f"jobschedule/{row.pk}/pause-until/")
    assert "(America/New_York)" in form.text

    page = form.press("Pause", until=typed)

    assert fresh(row).paused_until == until
    assert f"Paused “nightly” until {until:%a %Y-%m-%d} {until.hour - 5:02}:" in page.text


@pytest.mark.parametrize(
    ("typed", "error"),
    [
        ("2027-01-13 02:00", "Wed 2027-01-13 02:00:00 EST is in the past."),
        ("25:00", "does not exist"),
        ("18:00 PST", "the time in America/New_York is not PST"),
        ("18", "is not like"),
    ],
)
def test_pause_until_says_what_is_wrong(operator, typed, error):
    row = schedule(**NEW_YORK)

    page = operator.open(f"jobschedule/{row.pk}/pause-until/").press("Pause", until=typed)

    assert error in page.text
    assert fresh(row).enabled


def test_no_page_of_a_schedule_prints_another_zone(operator, clock):
    row = declared(**NEW_YORK, missed_run_policy="skip")
    operator.look_at(row).press("Save", ends_at="2028-01-06")
    backfill = operator.open(f"jobschedule/{row.pk}/backfill/")
    preview = backfill.press("Show the times", start="2027-01-11", end="2027-01-12")
    preview.press("Run them")
    testing.drain()
    clock.move_to(at("12:00", 16), tick=False)
    testing.drain()
    assert Job.objects.filter(status="skipped")

    runs = [operator.look_at(each) for each in Job.objects.all()]
    for page in preview, operator.look_at(row), operator.open(f"job/?schedule={row.pk}"), *runs:
        assert ":00 EST" in page.text
        assert ":00 CST" not in page.html
        assert ":00 UTC" not in page.html
    assert "Times are in America/New_York." in operator.open(f"jobschedule/{row.pk}/history/").text
    assert ":00 CST" in operator.open("job/").text
