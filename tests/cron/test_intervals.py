"""Intervals, single times and windows."""

import random
from datetime import UTC, date, datetime, timedelta

import pytest

from django_cron_jobs import InvalidScheduleError
from django_cron_jobs.cron import Timetable, next_run


def utc(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC)


@pytest.mark.parametrize(
    ("typed", "stored"),
    [
        ("@every 1h30m", "@every 1h30m"),
        ("every 90 minutes", "@every 1h30m"),
        ("  Every 1.5 Hours ", "@every 1h30m"),
        ("'@EVERY\N{NO-BREAK SPACE}01:30:00'", "@every 1h30m"),
        ("every hour", "@every 1h"),
        ("every 2 weeks", "@every 14d"),
        ("@at 2027-01-15 09:30", "@at 2027-01-15 09:30"),
        ("at 2027-1-15, 9:30", "@at 2027-01-15 09:30"),
        ("2027-01-15T09:30:05Z", "@at 2027-01-15 09:30:05+00:00"),
        ("2027-01-15", "@at 2027-01-15 00:00"),
    ],
)
def test_what_people_type_is_stored_in_one_form(typed, stored):
    assert Timetable.parse(typed, "UTC").expression == stored
    assert Timetable.parse(stored, "UTC").expression == stored


@pytest.mark.parametrize(
    ("typed", "advice"),
    [
        ("every 5", "'@every 5s' or '@every 5m'"),
        ("every day", "'0 3 \\* \\* \\*' is 03:00 each day"),
        ("every 2 days at 9", "write cron"),
        ("every 3 months", "each month"),
        ("@every", "such as '@every 90m'"),
        ("@every 500ms", "between one second"),
        ("@every -5m", "negative"),
        ("90 minutes", "'@every 90m'"),
        ("*/90 * * * *", "'@every 90m'"),
        ("@at 09:30", "such as 2027-01-15 09:30"),
        ("@at 2027-02-30 09:30", "does not exist"),
    ],
)
def test_the_rest_is_answered_with_the_right_example(typed, advice):
    with pytest.raises(InvalidScheduleError, match=advice):
        Timetable.parse(typed, "UTC")


def test_an_interval_keeps_its_grid_through_a_clock_change():
    times = Timetable.parse("@every 90m", "Europe/Berlin").upcoming(utc("2027-03-27 23:59"), 3)
    assert times == [utc(f"2027-03-28 {time}") for time in ("00:00", "01:30", "03:00")]


def test_an_interval_counts_from_its_start_which_is_itself_due():
    start = utc("2027-01-15 09:07")
    assert next_run("@every 1h", "UTC", utc("2020-01-01"), starts_at=start) == start
    assert next_run("@every 1h", "UTC", start, starts_at=start) == utc("2027-01-15 10:07")


@pytest.mark.parametrize(
    ("written", "instant"),
    [
        ("2027-01-15 09:30", "2027-01-15 08:30"),
        ("2027-01-15 09:30-03:00", "2027-01-15 12:30"),
        ("2027-03-28 02:30", "2027-03-28 01:00"),  # A skipped time fires as the gap ends.
        ("2027-10-31 02:30", "2027-10-31 00:30"),  # A repeated time fires in the first pass.
    ],
)
def test_a_single_time_is_in_the_schedules_zone(written, instant):
    timetable = Timetable.parse(f"@at {written}", "Europe/Berlin")
    assert timetable.upcoming(utc("2020-01-01"), 5) == [utc(instant)]


def test_a_window_includes_both_ends_and_all_of_a_last_day():
    timetable = Timetable.parse("0 0,23 * * *", "Asia/Tokyo", date(2027, 1, 15), "2027-01-15")
    assert timetable.upcoming(utc("2020-01-01"), 5) == [
        utc("2027-01-14 15:00"),
        utc("2027-01-15 14:00"),
    ]


@pytest.mark.parametrize(
    ("cron", "window", "cause"),
    [
        ("@daily", ("2027-02-01", "2027-01-01"), "ends_at: the end is before the start"),
        ("@monthly", ("2027-02-02", "2027-02-20"), "ends_at: '@monthly' has no time from"),
        ("@at 2027-01-15", ("2027-02-01", None), "starts_at: .* has no time from 2027-02-01"),
        ("@daily", (datetime(2027, 1, 1), None), "starts_at: .* no time zone"),
        ("@daily", (None, 5), "ends_at"),
    ],
)
def test_an_impossible_window_names_its_cause(cron, window, cause):
    with pytest.raises(InvalidScheduleError, match=cause):
        Timetable.parse(cron, "UTC", *window)


@pytest.mark.parametrize("cron", ["@every 7m", "*/2 3 * * *", "0 9 * * MON", "* 0-1 3 1 * *"])
def test_the_newest_times_are_those_that_a_walk_finds(cron):
    dice, timetable = random.Random(cron), Timetable.parse(cron, "America/New_York")
    first = utc("2027-02-20")
    every = list(timetable.between(first, first + timedelta(days=45)))
    for _ in range(15):
        until, count = first + timedelta(days=dice.uniform(0, 45)), dice.choice([1, 3, 50])
        expected = [due for due in every if due <= until][-count:]
        assert timetable.newest_between(first, until, count) == expected
