import random
from datetime import UTC, datetime

import pytest

from django_cron_jobs.cron import MAX_EXPRESSION_LENGTH, Timetable, zone_names
from django_cron_jobs.exceptions import InvalidScheduleError

NOW = datetime(2027, 1, 13, 10, 7, tzinfo=UTC)


def runs(expression, count=40):
    return Timetable.parse(expression, "UTC").upcoming(NOW, count)


@pytest.mark.parametrize(
    ("pasted", "stored"),
    [
        ("0 3 * * *", "0 3 * * *"),
        ("  0\t3\u00a0*  *\u202f*\r\n", "0 3 * * *"),
        ("\ufeff0 3\u200b * * *\u200e", "0 3 * * *"),
        ("'0 3 * * *'", "0 3 * * *"),
        ("` 0 3 * * * `", "0 3 * * *"),
        ("\u201c0 3 * * *\u201d", "0 3 * * *"),
        ("\uff10\u3000\uff13 \uff0a \u2217 *", "0 3 * * *"),
        ("0 9\u221217 * * Mon\u2013Fri", "0 9-17 * * Mon-Fri"),
        ("0 9 1, 15 * MON - FRI", "0 9 1,15 * MON-FRI"),
        ("@DAILY ", "@DAILY"),
    ],
)
def test_pasted_text_is_tidied(pasted, stored):
    assert Timetable.parse(pasted, "UTC").expression == stored
    assert runs(pasted) == runs(stored)


@pytest.mark.parametrize(
    ("spelling", "plain"),
    [
        ("@Midnight", "0 0 * * *"),
        ("0 9 * * monday,Tues,THURS", "0 9 * * 1,2,4"),
        ("0 9 * * WEDNESDAY", "0 9 * * 3"),
        ("0 9 1 January,july,Sept *", "0 9 1 1,7,9 *"),
        ("0 09-9 * * MON-MON", "0 9 * * 1"),
        ("0 9 * * 7-7", "0 9 * * 0"),
        ("0 9 * * 7-2", "0 9 * * 0,1,2"),
        ("0 9 * * 1-7/2", "0 9 * * 0,1,3,5"),
        ("0 9 * * FRI-MON", "0 9 * * 0,1,5,6"),
        ("0 9 * * MON-SUN", "0 9 * * *"),
        ("0 22-4/3 * * *", "0 1,4,22 * * *"),
        ("0 0 1 NOV-FEB *", "0 0 1 1,2,11,12 *"),
        ("0 0 29-L * *", "0 0 29,30,31 * *"),
        ("0/20 * * * *", "0,20,40 * * * *"),
        ("59/5 * * * *", "59 * * * *"),
        ("*/60 * * * *", "0 * * * *"),
        ("0 9 1-31 * MON", "0 9 * * *"),
        ("0 9 1 * 0-7", "0 9 * * *"),
        ("0 0 12 1/1 * ? *", "0 12 * * *"),
        ("0 9 * * FRIL", "0 9 * * 5L"),
        ("0 9 * * 5#l", "0 9 * * 5L"),
        ("0 9 * * L5", "0 9 * * 5L"),
        ("0 0 9 ? * Friday#L", "0 9 * * 5L"),
        ("0 9 * * 7L,7#1", "0 9 * * 0L,0#1"),
        ("0 9 * * 1-2#1", "0 9 * * 1#1,2#1"),
    ],
)
def test_spellings_of_one_schedule_agree(spelling, plain):
    assert runs(spelling) == runs(plain)


@pytest.mark.parametrize(
    ("day", "dates"),
    [
        ("LW", ["01-29", "02-26", "03-31", "04-30"]),
        ("1W", ["02-01", "03-01", "04-01", "05-03"]),
        ("15w", ["01-15", "02-15", "03-15", "04-15", "05-14"]),
    ],
)
def test_w_is_the_nearest_weekday_within_the_month(day, dates):
    assert [f"{run:%m-%d}" for run in runs(f"0 9 {day} * *", len(dates))] == dates


@pytest.mark.parametrize(
    ("expression", "advice"),
    [
        (None, "not None"),
        (["0 3 * * *"], "not list"),
        ("", "needs five fields"),
        ("0 3 * *", "not 4"),
        ("0 0 3 * * * * *", "not 8"),
        ("daily", "Did you mean '@daily'?"),
        ("@dayly", "Did you mean '@daily'?"),
        ("@reboot", "names no time"),
        ("60 * * * *", "minute field: 60 is out of range (0-59)"),
        ("0 24 * * *", "hour field: 24 is out of range (0-23)"),
        ("0 0 0 * *", "day of month field: 0 is out of range (1-31)"),
        ("0 0 1 13 *", "month field: 13 is out of range (1-12)"),
        ("0 0 * * 8", "day of week field: 8 is out of range"),
        ("0 0 0 1 1 * 2100", "year field: 2100 is out of range"),
        ("0 0 0 1 1 * 2030-2028", "Did you mean 2028-2030?"),
        ("0 9 * * MONDY", "Did you mean 'MONDAY'?"),
        ("0 0 9 * * MONDY", "Did you mean 'MONDAY'?"),
        ("0 9 * * WET", "bad day of week field"),
        ("0 9 1 Febuary *", "Did you mean 'FEBRUARY'?"),
        ("0 12 * * ? *", "the first is seconds"),
        ("*/90 * * * *", "longer than the field"),
        ("*/0 * * * *", "cannot be 0"),
        ("5,* * * * *", "cannot be part of a list"),
        ("1,,2 * * * *", "extra comma"),
        ("1-2-3 * * * *", "not a value, a range"),
        ("\u00b2 * * * *", "not a number"),
        ("R * * * *", "random and hashed"),
        ("H(0-29)/10 * * * *", "random and hashed"),
        ("0 9 L-3 * *", "counting back"),
        ("0 9 1W,15W * *", "single day"),
        ("0 9 * * L", "needs a weekday"),
        ("0 9 * * 1#6", "from 1 to 5"),
        ("0 9 * * MON,FRI#3", "cannot share a list"),
        ("0 9 1 * MON#1", "other day field is restricted"),
        ("0 9 1 * 5L", "other day field is restricted"),
        ("0 9 15W * MON", "other day field is restricted"),
        ("0 9 */2 * MON", "both to match"),
        ("0 9 1 * */2", "both to match"),
        ("0 0 30 2 *", "never fires: no such date"),
        ("0 0 0 29 2 * 2027", "never fires: no such date"),
        ("* * 2 * 3 0#2", "America/New_York skip every time"),
        ("CRON_TZ=Asia/Tokyo 0 3 * * *", "schedule's timezone"),
        ("0 3 * * * UTC", "schedule's timezone"),
        ("0 3 * * * root /usr/bin/backup --all", "only the schedule, '0 3 * * *'"),
        ("0 3 * * * backup", "whole crontab line"),
        ("0 3 * * * monitor", "whole crontab line"),
        ("0 3 * * * ./run.sh", "whole crontab line"),
        ("0 3 * * * # nightly", "whole crontab line"),
        ("@daily backup", "only the schedule, '@daily'"),
        ("# 0 3 * * *", "crontab comment"),
        ("0" * MAX_EXPRESSION_LENGTH + " 3 * * *", "the limit is 200"),
    ],
)
def test_a_wrong_expression_is_refused_with_its_cause(expression, advice):
    with pytest.raises(InvalidScheduleError) as refusal:
        Timetable.parse(expression, "America/New_York")
    assert refusal.value.field == "cron"
    assert advice in refusal.value.reason


def test_garbled_text_is_refused_or_stored_in_a_form_that_reads_the_same():
    rng = random.Random(0)
    pieces = [*"0157*/-,#?LW@' \0\u00df", "31", "MON", "jul", " - "]
    accepted = 0
    for _ in range(3000):
        fields = ["*"] * rng.randint(5, 7)
        fields[rng.randrange(len(fields))] = "".join(rng.choices(pieces, k=rng.randint(1, 4)))
        try:
            timetable = Timetable.parse(" ".join(fields), "UTC")
        except InvalidScheduleError:
            continue
        assert Timetable.parse(timetable.expression, "UTC") == timetable
        accepted += 1
    assert accepted > 100


@pytest.mark.parametrize(
    "pasted",
    ["america/new_york", " AMERICA/NEW_YORK\n", "'America/New York'", "America / New_York"],
)
def test_a_pasted_zone_gets_its_iana_spelling(pasted):
    timetable = Timetable.parse("@daily", pasted)
    assert timetable.timezone == timetable.zone.key == "America/New_York"


@pytest.mark.parametrize(
    ("zone", "advice"),
    [
        ("America/Sao_Paolo", "Did you mean 'America/Sao_Paulo'?"),
        ("S\u00e3o Paulo", "Did you mean 'America/Sao_Paulo'?"),
        ("berlin", "Did you mean 'Europe/Berlin'?"),
        ("Europe/Tokyo", "Did you mean 'Asia/Tokyo'?"),
        ("UTC+3", "'Etc/GMT-3'"),
        ("-05:00", "'Etc/GMT+5'"),
        ("+05:30", "An offset ignores daylight saving"),
        ("PST", "Use an IANA name"),
        ("", "Use an IANA name"),
        ("../zoneinfo/UTC", "is not a time zone"),
        ("localtime", "server's zone"),
        ("posixrules", "server's zone"),
        ("Factory", "server's zone"),
        (None, "not None"),
        ("x" * 101, "the limit is 100"),
    ],
)
def test_a_wrong_zone_is_refused_with_advice(zone, advice):
    with pytest.raises(InvalidScheduleError) as refusal:
        Timetable.parse("@daily", zone)
    assert refusal.value.field == "timezone"
    assert advice in refusal.value.reason


def test_every_listed_zone_can_be_used():
    names = zone_names()
    assert names == sorted(names)
    assert {"UTC", "Europe/Berlin"} <= set(names)
    assert [Timetable.parse("@daily", name).timezone for name in names] == names
