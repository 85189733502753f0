"""Intervals, windows and timed pauses in the form, and backfills."""

import pytest

from django_cron_jobs import testing
from django_cron_jobs.engine.schedules.catch_up import WaitingTimes
from django_cron_jobs.models import Job, JobSchedule
from tests.schedules import at, history, stored

from .support import schedule

pytestmark = pytest.mark.usefixtures("clock")


def test_the_form_takes_an_interval_and_dates_in_the_schedules_zone(operator):
    page = operator.look_at(schedule(timezone="Asia/Tokyo"))
    typed = {"cron": " Every 90 Minutes", "starts_at": "2027-01-14 09:00", "ends_at": "2027-01-20"}

    page.press("Save", jitter="5m", **typed)

    row = stored()
    assert (row.cron, row.starts_at, row.jitter) == ("@every 1h30m", at("00:00", 14), 300)
    assert at("14:59:59", 20) <= row.ends_at < at("15:00", 20)
    operator.look_at(row).press("Save", description="Only this")
    assert (stored().timing, stored().next_run_at) == (row.timing, row.next_run_at)


@pytest.mark.parametrize(
    ("typed", "field", "cause"),
    [
        ({"cron": "every day at 3"}, "cron", "0 3 * * *"),
        ({"starts_at": "1/2/2027"}, "starts_at", "2027-01-15"),
        ({"starts_at": "2027-03-01", "ends_at": "2027-02-01"}, "ends_at", "start"),
        ({"cron": "@every 1m", "jitter": "5m"}, "jitter", "more than the 1m"),
    ],
)
def test_the_form_names_the_cause(operator, typed, field, cause):
    assert cause in operator.look_at(schedule()).press("Save", **typed).errors[field]


def test_a_pause_is_given_an_end(operator):
    form = operator.open(operator.look_at(schedule()).link_to("pause-until"))
    assert "Paused “nightly” until" in form.press("Pause", until="2 days").text
    assert (stored().enabled, stored().paused_until) == (False, at("08:00", 15))


def test_a_backfill_shows_its_times_then_its_progress_and_can_be_stopped(operator):
    form = operator.open(operator.look_at(schedule()).link_to("backfill"))
    assert (
        "in the future" in form.press("Show the times", start="2027-01-10", end="2028-01-01").text
    )
    shown = form.press("Show the times", start="2027-01-10", end="2027-01-12")
    assert "3 times will run" in shown.text
    assert not any(WaitingTimes.of(stored()))

    assert "Began a backfill of 3 times" in shown.press("Run them").text
    assert "Nothing to run" in shown.press("Run them").text
    testing.tick()
    page = operator.look_at(stored())

    assert "Backfill: 1 of 3 begun" in page.text
    assert "2 times not run" in page.press("Stop").text
    assert "No time was waiting" in page.press("Stop").text
    testing.drain()
    assert history() == [("completed", at("03:00", 10))]


def test_a_backfill_runs_no_time_that_it_has_not_shown(operator):
    form = operator.open(f"jobschedule/{schedule().pk}/backfill/")
    shown = form.press("Show the times", start="2027-01-10", end="2027-01-12")
    assert "4 times will run" in shown.press("Run them", start="2027-01-09").text
    assert not any(WaitingTimes.of(stored()))


def test_a_missed_row_offers_to_run_its_times(operator):
    schedule(timezone="Europe/Berlin")
    JobSchedule.objects.update(next_run_at=at("02:00", 11))
    testing.drain()

    shown = operator.look_at(Job.objects.get(status="skipped")).press("Run its times…")
    shown.press("Run them")
    testing.drain()

    assert history()[-2:] == [("completed", at("02:00", day)) for day in (11, 12)]
