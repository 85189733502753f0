"""run-all and backfills: each due time gets its run, in order."""

import random
from datetime import UTC, datetime, timedelta
from itertools import pairwise

import pytest

from django_cron_jobs import InvalidInputError
from django_cron_jobs.cron import Timetable
from django_cron_jobs.engine.jobs import claim as claiming
from django_cron_jobs.engine.schedules.catch_up import WaitingTimes
from django_cron_jobs.models import Job, JobSchedule
from django_cron_jobs.monitoring import late_schedules
from django_cron_jobs.testing import drain, tick
from django_cron_jobs.util.clock import running_from
from tests.schedules import at, history, stored, upsert

pytestmark = [pytest.mark.django_db, pytest.mark.usefixtures("clock")]

schedules = JobSchedule.objects


def days(*numbers, status="completed"):
    return [(status, at("09:00", day)) for day in numbers]


def backfill(first, last, **options):
    return schedules.backfill("nightly", at("09:00", first), at("09:00", last), **options)


class TestRunAll:
    def test_each_missed_time_runs_in_order_and_a_failure_holds_up_no_other(self):
        upsert(missed_run_policy="run-all", job_name="give_up")
        drain(at("12:00", 16))
        assert history() == days(13, 14, 15, 16, status="failed")
        assert {job.run_at for job in Job.objects.all()} == {at("12:00", 16)}
        assert stored().catch_up_guard is None

    @pytest.mark.parametrize("obstacle", ["overlap", "key"])
    def test_a_time_waits_for_what_would_have_skipped_it(self, obstacle):
        upsert(missed_run_policy="run-all", unique_key="k" if obstacle == "key" else None)
        holder = (
            Job.objects.enqueue("echo", unique_key="k")
            if obstacle == "key"
            else schedules.trigger("nightly")
        )
        for day in 13, 14:
            schedules.fire_due(at("09:00", day))
        assert list(Job.objects.all()) == [holder]
        drain(at("10:00", 14))
        assert history()[1:] == days(13, 14)

    def test_with_overlap_the_next_waits_only_for_a_claim(self, clock):
        upsert(missed_run_policy="run-all", allow_overlap=True)
        clock.move_to(at("12:00", 15), tick=False)
        for _ in range(3):
            schedules.fire_due()
            schedules.fire_due()
            assert len(claiming.claim("w", 9)) == 1
        assert history() == days(13, 14, 15, status="processing")

    def test_past_the_newest_thousand_the_rest_are_one_skip(self):
        upsert(cron="@every 1s", missed_run_policy="run-all")
        schedules.fire_due(at("08:00:10"))
        now = at("08:00", 20)
        schedules.fire_due(now)
        skip = Job.objects.get(status="skipped")
        assert (skip.scheduled_for, skip.skipped_until) == (
            at("08:00:02"),
            now - timedelta(seconds=1000),
        )
        assert WaitingTimes.of(stored()).regular == [
            now - timedelta(seconds=n) for n in range(999, -1, -1)
        ]

    def test_a_pause_holds_what_waits_and_adds_nothing(self, clock):
        upsert(missed_run_policy="run-all")
        tick(at("12:00", 14))
        schedules.set_enabled("nightly", False)
        clock.move_to(at("12:00", 20), tick=False)
        assert drain().claimed == 0
        schedules.set_enabled("nightly", True)
        drain()
        assert history() == days(13, 14)

    def test_stopping_records_what_was_not_run(self):
        upsert(missed_run_policy="run-all")
        tick(at("12:00", 16))
        assert schedules.stop_catching_up("nightly") == 3
        assert drain(at("12:00", 16)).claimed == 0
        assert history() == days(13) + days(14, status="skipped")
        assert Job.objects.get(status="skipped").skipped_until == at("09:00", 16)


class TestBackfill:
    def test_it_works_on_a_paused_schedule_and_ignores_the_window_and_the_jitter(self):
        upsert(enabled=False, starts_at=at("09:00", 20), jitter=600)
        assert backfill(10, 12) == 3
        drain()
        assert history() == days(10, 11, 12)
        assert {job.run_at for job in Job.objects.all()} == {at("08:00")}
        assert stored().backfill_total is None

    def test_what_has_run_or_is_about_to_is_left_out_unless_again(self):
        upsert()
        backfill(10, 12)
        tick()
        schedules.fire_due()
        assert (backfill(9, 12), backfill(9, 12)) == (1, 0)
        drain()
        assert backfill(11, 12, again=True) == 2
        drain()
        assert history() == days(10, 11, 9, 12, 11, 12)

    @pytest.mark.parametrize("jitter", [None, 3600])
    def test_a_time_that_has_yet_to_fire_does_not_run_twice(self, clock, jitter):
        upsert(jitter=jitter)
        clock.move_to(at("09:00:01", 15), tick=False)
        backfill(13, 15)
        drain(at("11:00", 15))
        assert sorted(each for each in history() if each[0] != "skipped") == days(13, 14, 15)

    @pytest.mark.parametrize("ticks_before", [1, 2])
    def test_a_regular_time_goes_next_and_is_not_skipped(self, ticks_before):
        upsert()
        backfill(10, 12)
        for _ in range(ticks_before):
            tick()
        schedules.fire_due()
        drain(at("09:00"))
        assert history() == (days(10, 11, 13, 12) if ticks_before == 1 else days(10, 11, 12, 13))

    def test_stopping_it_keeps_the_regular_time(self):
        upsert()
        backfill(10, 12)
        schedules.fire_due()
        schedules.fire_due(at("09:00"))
        assert schedules.stop_catching_up("nightly") == 2
        drain(at("09:00"))
        assert history() == days(10, 13)

    @pytest.mark.parametrize(
        ("start", "end", "cause"),
        [
            (at("07:00", 12), at("08:01"), "in the future"),
            (at("07:00", 12), at("07:00", 11), "before the start"),
            (at("07:00", 11), at("07:00"), "over 1,000 .* can end at 2027-01-11 23:39"),
            ("2026-12-01 07:00", "2026-12-01 08:00", "KEEP_FINISHED"),
            (None, at("07:00"), "start"),
        ],
    )
    def test_a_refusal_names_its_cause(self, start, end, cause):
        upsert(cron="* * * * *")
        with pytest.raises(InvalidInputError, match=cause):
            schedules.backfill("nightly", start, end)


CHANGES = {
    "Europe/Berlin": "2027-03-28 01:00",
    "America/New_York": "2027-11-07 06:00",
    "Australia/Lord_Howe": "2027-04-03 15:00",
    "America/Santiago": "2027-09-05 04:00",
}


@pytest.mark.any_database
@pytest.mark.parametrize("seed", range(16))
def test_each_due_time_is_run_or_skipped_exactly_once(seed, clock, monkeypatch):
    """Through outages, slow jobs and stops, around a clock change. The model is a list of times."""
    monkeypatch.setattr("django_cron_jobs.engine.schedules.catch_up.MOST_WAITING", 5)
    dice, minute = random.Random(seed), timedelta(minutes=1)
    zone, change = list(CHANGES.items())[seed % 4]
    now = datetime.fromisoformat(change).replace(tzinfo=UTC) - dice.randrange(60, 400) * minute
    start, end = now + dice.randrange(1, 50) * minute, now + dice.randrange(500, 900) * minute
    if seed % 8 < 4:
        cron, period = f"@every {(length := dice.choice([17, 45, 90]))}m", length * minute
        model = [start + n * period for n in range((end - start) // period + 1)]
    else:
        cron = dice.choice(["*/20 * * * *", "0,30 0-23 * * *", "15 * * * *"])
        model = [
            due for due in Timetable.parse(cron, zone).upcoming(now, 99) if start <= due <= end
        ]
    clock.move_to(now, tick=False)
    jitter = dice.choice([None, 600])
    upsert(
        cron=cron,
        timezone=zone,
        starts_at=start,
        ends_at=end,
        jitter=jitter,
        missed_run_policy="run-all",
    )

    while now < end + 10 * minute:
        clock.move_to(now := now + dice.choice([1, 7, 20, 45, 200]) * minute, tick=False)
        steps = [schedules.fire_due, tick, drain, lambda: schedules.stop_catching_up("nightly")]
        dice.choices(steps, [4, 3, 1, 0.5])[0]()
    drain()

    jobs = list(Job.objects.order_by("id"))
    runs = [job.scheduled_for for job in jobs if job.status == "completed"]
    spans = [(job.scheduled_for, job.skipped_until) for job in jobs if job.status == "skipped"]
    skipped = [due for due in model for first, last in spans if first <= due <= last]
    assert all(earlier < later for earlier, later in pairwise(runs))
    assert sorted(runs + skipped) == model
    assert {bound for span in spans for bound in span} <= set(model)
    assert stored().finished


def test_a_backfill_knows_the_runs_of_a_row_that_was_deleted(clock):
    upsert()
    clock.move_to(at("10:00"), tick=False)
    drain()
    schedules.remove("nightly")
    upsert()
    assert backfill(12, 13) == 1


def test_a_date_as_the_end_includes_its_repeated_last_hour(clock):
    upsert(cron="0 * * * *", timezone="America/Santiago")
    clock.move_to(datetime(2027, 4, 6, tzinfo=UTC), tick=False)
    assert schedules.backfill("nightly", "2027-04-03", "2027-04-03") == 25


def test_turns_stop_waiting_for_a_key_that_is_taken_away():
    upsert(unique_key="k")
    Job.objects.enqueue("echo", unique_key="k", run_at=at("09:00", 30))
    backfill(11, 12)
    upsert()
    drain()
    assert history()[1:] == days(11, 12)


def test_under_run_all_a_single_missed_time_does_not_expire():
    upsert(missed_run_policy="run-all", start_within=600)
    drain(at("12:00"))
    assert history() == days(13)


def test_a_run_all_schedule_that_falls_behind_is_late_for_its_job(clock):
    upsert(missed_run_policy="run-all", succeed_within=3600)
    clock.move_to(at("12:00", 16), tick=False)
    tick()
    schedules.fire_due()
    [late] = late_schedules.explain([stored()])
    assert (late.cause, late.job.scheduled_for) == ("waiting", at("09:00", 14))


def test_a_backfill_takes_the_place_of_the_dead_letters_of_its_times():
    upsert(missed_run_policy="run-all", job_name="give_up")
    drain(at("12:00", 15))
    upsert(missed_run_policy="run-all")

    with running_from(at("13:00", 15)):
        backfill(13, 14)
        assert Job.objects.unresolved().count() == 3  # It may yet be stopped.
        drain()

    assert [job.scheduled_for for job in Job.objects.unresolved()] == [at("09:00", 15)]
    assert history()[3:] == days(13, 14)
