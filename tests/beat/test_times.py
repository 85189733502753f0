"""A converted crontab fires when Celery says that the original would."""

import os
import random
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from celery.schedules import crontab, schedule, solar
from django_celery_beat.models import CrontabSchedule, PeriodicTask

from django_cron_jobs.cron import Timetable

ZONES = "UTC", "Europe/Berlin", "America/New_York", "Asia/Kathmandu", "Australia/Lord_Howe"
WEEKS = "1-7", "8-14", "1-7,15-21", "22-31", "29-31"


def random_field(chance, low, high, names=()):
    def value():
        return chance.choice([chance.randint(low, high), *chance.sample(names, k=bool(names))])

    def item():
        span, step = f"{value()}-{value()}", chance.randint(1, high + 5)
        return chance.choice([f"{value()}", span, f"{span}/{step}", f"*/{step}"])

    return chance.choice(["*", item(), item(), f"{item()},{item()}"])


def random_fields(chance):
    return {
        "minute": random_field(chance, 0, 59),
        "hour": random_field(chance, 0, 23),
        "day_of_month": chance.choice(["*", random_field(chance, 1, 28), chance.choice(WEEKS)]),
        "month_of_year": chance.choice(["*", random_field(chance, 1, 12, ["jan", "oct"])]),
        "day_of_week": random_field(chance, 0, 6, ["sun", "Friday"]),
    }


def next_by_celery(original, after):
    start, delta, _ = original.remaining_delta(after.astimezone(original.tz))
    return (start + delta).astimezone(UTC)


def is_near_a_clock_change(instant, zone):
    around = (instant + timedelta(hours=hours) for hours in (-3, 3))
    return len({each.astimezone(zone).utcoffset() for each in around}) > 1


def test_the_next_50_times_are_celerys_own(app, imported):
    chance, originals, configured = random.Random(19), {}, {}
    for name in map(str, range(count := int(os.environ.get("BEAT_SWEEP", 120)))):
        fields = random_fields(chance)
        if fields["day_of_month"] == "29-31":
            fields["month_of_year"] = "*"  # Celery refuses February alone.
        if chance.random() < 0.5:
            originals[name] = crontab(**fields, app=app)
            configured[name] = {"task": "t", "schedule": originals[name]}
        else:
            row = CrontabSchedule.objects.create(**fields, timezone=ZoneInfo(chance.choice(ZONES)))
            originals[name] = PeriodicTask.objects.create(name=name, task="t", crontab=row).schedule

    schedules, left, _ = imported(**configured)

    assert schedules.keys() | left.keys() == originals.keys()
    assert all("both the day of month and the weekday" in reason for reason in left.values())
    assert len(schedules) > 0.7 * count
    for name, converted in schedules.items():
        ours = Timetable.parse(converted["cron"], converted["timezone"])
        after = datetime(2031, 1, 1, tzinfo=UTC) + timedelta(minutes=chance.randrange(500_000))
        for _ in range(50):
            times = ours.next_after(after), next_by_celery(originals[name], after)
            if not any(is_near_a_clock_change(each, ours.zone) for each in (after, *times)):
                assert times[0] == times[1], (originals[name], converted, after)
            after = times[0]


@pytest.mark.parametrize(
    ("original", "cron"),
    [
        (crontab(), "* * * * *"),
        (crontab(minute="*/15", hour="22-2", day_of_week="mon-fri"), "*/15 0-2,22,23 * * MON-FRI"),
        (crontab(0, 9, day_of_month="1-7", day_of_week=1), "0 9 * * MON#1"),
        (crontab(0, 9, day_of_month="1-31", day_of_week=[0, 6]), "0 9 * * SUN,SAT"),
        (30, "@every 30s"),
        (timedelta(minutes=90), "@every 1h30m"),
        (schedule(86_400.0), "@every 1d"),
        (schedule(86_400.0, relative=True), "0 0 * * *"),
    ],
)
def test_an_expression_reads_as_a_person_would_write_it(imported, original, cron):
    schedules, _, notes = imported(a={"task": "t", "schedule": original})

    assert schedules == {"a": {"job_name": "t", "cron": cron, "timezone": "Europe/Berlin"}}
    assert ("phase changes" in notes) == cron.startswith("@every")


class WhenBusy(crontab):
    def is_due(self, last_run_at):
        raise AssertionError("An import asks no schedule whether it is due.")


@pytest.mark.parametrize(
    ("original", "cause"),
    [
        (crontab(0, 0, day_of_month=13, day_of_week="fri"), "both the day of month"),
        (crontab(nowfun=datetime.now), "nowfun"),
        (crontab(minute=[]), "never runs"),
        (WhenBusy(), "WhenBusy"),
        (solar.__new__(solar), "the sun"),  # To make one takes an astronomy package.
        (0.2, "second"),
        (schedule(timedelta(days=2), relative=True), "local midnights"),
    ],
    ids=range(7),
)
def test_times_that_cannot_be_kept_are_left(imported, original, cause):
    assert cause in imported(a={"task": "t", "schedule": original})[1]["a"]
