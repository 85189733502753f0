from datetime import UTC, date, datetime

import pytest
from django.core import checks

from django_cron_jobs import InvalidInputError, InvalidScheduleError, register_calendar
from django_cron_jobs.cron import calendars
from django_cron_jobs.models import JobSchedule
from tests.schedules import apps_loading, upsert


class Always:
    def __contains__(self, day):
        return True


@pytest.mark.parametrize(
    ("typed", "stored"),
    [
        ("de-by", "DE-BY"),
        (" De_Bayern ", "DE-BY"),
        ("us ca", "US-CA"),
        ("nyse", "NYSE"),
        ("Weekdays", "weekdays"),
        ("PLANT", "Plant"),
        ("", None),
    ],
)
def test_a_name_is_taken_as_people_type_it(typed, stored, clock):
    register_calendar("Plant", set())
    assert upsert(calendar=typed).calendar == stored


@pytest.mark.parametrize(
    ("name", "day", "why_off"),
    [
        ("DE-BY", date(2027, 1, 6), "Epiphany"),
        ("DE", date(2027, 1, 6), ""),
        ("NYSE", date(2027, 3, 26), "Good Friday"),
        ("US", date(2027, 12, 31), "New Year's Day (observed)"),
        ("SA", date(2027, 1, 15), "Friday"),
        ("SA", date(2027, 1, 17), ""),
        ("CN", date(2024, 2, 4), ""),  # A Sunday that was worked, in place of a holiday.
    ],
)
def test_the_packages_holidays_and_weekends(name, day, why_off):
    assert calendars.find(name).why_off(day) == why_off


@pytest.mark.parametrize(
    ("given", "field", "words"),
    [
        ({"calendar": "Narnia"}, "calendar", "not a calendar. Use a country"),
        ({"calendar": "Germany"}, "calendar", "Did you mean 'DE'"),
        ({"calendar": "weekday"}, "calendar", "Did you mean 'weekdays'"),
        ({"calendar": "DE-XX"}, "calendar", "subdivisions: .*BY"),
        ({"calendar": 5}, "calendar", "Expected text"),
        ({"calendar": "a\0b"}, "calendar", ""),
        ({"calendar": "closed"}, "calendar", "no working day"),
        ({"calendar": "weekdays", "cron": "0 9 * * SAT"}, "calendar", "no time to run"),
        ({"calendar": "DE", "on_day_off": "nxet"}, "on_day_off", "Did you mean 'next'"),
        ({"on_day_off": "next"}, "on_day_off", "needs a calendar"),
        ({"calendar": "DE", "on_day_off": "next", "cron": "@every 1h"}, "on_day_off", "interval"),
    ],
)
def test_a_mistake_is_refused_where_it_is_entered(given, field, words, clock):
    register_calendar("closed", Always())
    with pytest.raises(InvalidScheduleError, match=f"Invalid {field}: .*{words}"):
        upsert(**given)
    assert not JobSchedule.objects.exists()


def test_without_the_package_the_error_names_the_extra(clock, monkeypatch):
    monkeypatch.setattr(calendars, "_is_installed", lambda: False)
    monkeypatch.setattr(calendars, "_from_package", calendars._from_package.__wrapped__)
    with pytest.raises(InvalidScheduleError, match=r"django-cron-jobs\[holidays\]"):
        upsert(calendar="DE")
    assert upsert(calendar="weekdays").next_run_at


@pytest.mark.parametrize(
    ("name", "days_off", "weekend", "field"),
    [
        ("weekdays", set(), (), "name"),
        (" ", set(), (), "name"),
        ("x", ["2027-01-01"], (), "days_off"),
        ("x", {datetime(2027, 1, 1, tzinfo=UTC)}, (), "days_off"),
        ("x", iter([date(2027, 1, 1)]), (), "days_off"),
        ("x", set(), (6, 7), "weekend"),
        ("x", set(), 6, "weekend"),
        ("x", set(), range(7), "weekend"),
    ],
)
def test_a_bad_registration_is_refused(name, days_off, weekend, field):
    with pytest.raises(InvalidInputError, match=f"Invalid {field}"):
        register_calendar(name, days_off, weekend=weekend)


def test_a_declaration_may_come_before_its_calendar_and_a_check_says_if_none_follows():
    def errors():
        return [each.id for each in checks.run_checks(tags=["cron_jobs"]) if each.is_serious()]

    with apps_loading():
        upsert(calendar="plant")
    assert errors() == ["django_cron_jobs.E011"]

    register_calendar("plant", set())
    assert errors() == []
