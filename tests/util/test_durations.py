import random

import pytest

from django_cron_jobs import InvalidInputError
from django_cron_jobs.util import durations


@pytest.mark.parametrize(
    ("seconds", "spellings"),
    [
        (90, ["90", " 90 ", "90s", "1m30s", "1 min, 30 sec", "1.5m", "00:01:30", "9e1"]),
        (600, ["10m", "10 Minutes", "10\N{NO-BREAK SPACE}MIN", "0:10:00"]),
        (5400, ["1h30m", "1.5 h", "1 hour and 30 minutes", "1h 30m"]),
        (4200, ["01:10:00"]),
        (172_800, ["2d", "2 days", "48h"]),
        (0.25, ["250ms", ".25", "0.25s"]),
        (0, ["0", "0s"]),
    ],
)
def test_the_obvious_meaning(seconds, spellings):
    assert {durations.parse("timeout", typed) for typed in spellings} == {seconds}


@pytest.mark.parametrize(
    ("typed", "cause"),
    [
        ("10:00", "Write 10h0m or 10m0s"),
        ("1,5", "ambiguous"),
        ("1,500s", "ambiguous"),
        ("1h30", "no unit"),
        ("2 months", "no fixed length"),
        ("-5", "negative"),
        *((typed, "not a duration") for typed in ["", "soon", "nan", "inf", "1m1m", "1 2s"]),
        ("1" * 1_000_000, "not a duration"),
    ],
    ids=lambda text: text[:20],
)
def test_anything_else_gets_a_message(typed, cause):
    with pytest.raises(InvalidInputError, match=cause):
        durations.parse("timeout", typed)


def test_only_a_bare_number_takes_the_callers_unit():
    assert durations.parse("days", "2", unit=durations.DAY) == 172_800
    assert durations.parse("days", "2m", unit=durations.DAY) == 120


def test_what_is_shown_reads_back_the_same():
    draw = random.Random(1)
    for _ in range(2000):
        seconds = round(draw.random() * 10 ** draw.randint(-3, 9), draw.choice([0, 1, 3, 17]))
        assert durations.parse("timeout", durations.spell(seconds)) == seconds
    assert durations.spell(5400.0) == "1h30m"


@pytest.mark.parametrize(
    ("seconds", "text"),
    [
        (None, ""),
        (float("inf"), ""),
        (0.0004, "<1 ms"),
        (0.25, "250 ms"),
        (2.04, "2 s"),
        (90.4, "1 min 30 s"),
        (615, "10 min"),
        (5430, "1 h 30 min"),
        (86_700, "1 d"),
        (93_900, "1 d 2 h"),
    ],
)
def test_rounded_text_has_at_most_two_units(seconds, text):
    assert durations.rounded(seconds) == text
