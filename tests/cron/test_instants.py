from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from django_cron_jobs import InvalidInputError
from django_cron_jobs.cron import instants

BERLIN = ZoneInfo("Europe/Berlin")


@pytest.mark.parametrize(
    ("typed", "in_utc"),
    [
        ("2027-01-15 09:30", "2027-01-15 08:30"),
        (" 2027-1-15  9:30\r\n", "2027-01-15 08:30"),
        ("2027-01-15t09:30:05", "2027-01-15 08:30:05"),
        ("2027-01-15 at 09:30", "2027-01-15 08:30"),
        ("2027\u201301\u201315, 09:30 utc", "2027-01-15 09:30"),
        ("2027-01-15T09:30-05:00", "2027-01-15 14:30"),
        ("Fri 2027-01-15 09:30:00 CET", "2027-01-15 08:30"),
        ("Fri 2027-01-15 09:30:00 UTC-03", "2027-01-15 12:30"),
        ("2027-10-31 02:30 cest", "2027-10-31 00:30"),
        ("2027-10-31 02:30 CET", "2027-10-31 01:30"),
        ("2027-01-15", "2027-01-14 23:00"),
        ("2027-03-28 02:30", "2027-03-28 01:00"),
        ("2027-10-31 02:30", "2027-10-31 00:30"),
        ("2027-10-31 02:30+01:00", "2027-10-31 01:30"),
    ],
)
def test_a_time_is_read_as_people_type_it_and_spelled_to_read_back(typed, in_utc):
    instant = instants.parse("when", typed, BERLIN)
    assert instant == datetime.fromisoformat(in_utc).replace(tzinfo=UTC)
    assert instants.parse("when", instants.spell(instant, BERLIN), BERLIN) == instant


def test_a_date_that_ends_something_includes_that_day():
    assert str(instants.parse("end", "2027-01-15", UTC, is_end=True)) == "2027-01-15 23:59:59+00:00"


@pytest.mark.parametrize(
    ("typed", "cause"),
    [
        ("01/02/2027", "such as 2027-01-15 09:30"),
        ("tomorrow", "such as 2027-01-15 09:30"),
        ("2027-01-15 9:30 pm", "such as 2027-01-15 09:30"),
        ("2027-01-15 09:30 CST", "the time in Europe/Berlin is not CST then"),
        ("2027-02-30 09:30", "does not exist"),
        ("0001-01-01 00:00", "not between"),
        (20270115, "not a string"),
    ],
)
def test_what_is_no_time_names_its_cause(typed, cause):
    with pytest.raises(InvalidInputError, match=cause):
        instants.parse("when", typed, BERLIN)


def test_a_deadline_may_be_a_duration_or_a_time_of_day(time_machine):
    time_machine.move_to(now := datetime(2027, 1, 15, tzinfo=UTC), tick=False)
    for typed in "2h", "in 2 hours", "For 120 min", "2027-01-15 03:00", "03:00", "3am":
        assert instants.parse_deadline("until", typed, BERLIN) == now + timedelta(hours=2)
    for typed in "18:00:00", "5":
        with pytest.raises(InvalidInputError, match="nor like 90m"):
            instants.parse_deadline("until", typed, BERLIN)
