"""The clock starts on Wednesday 13 January 2027. That month ends on a Sunday."""

from datetime import UTC, date, datetime, timedelta

import pytest

from django_cron_jobs import InvalidInputError, register_calendar, testing
from django_cron_jobs.cron import calendars
from django_cron_jobs.engine.schedules import deploy
from django_cron_jobs.models import Job, JobSchedule, Worker
from django_cron_jobs.monitoring import health, late_schedules
from tests import rows
from tests.schedules import apps_loading, at, history, stored, upsert

MONTH_END = {"cron": "0 18 L * *", "calendar": "weekdays", "on_day_off": "previous"}
FRIDAY, SUNDAY, MONDAY = at("18:00", 29), at("18:00", 31), at("18:00", 31) + timedelta(days=1)
FEBRUARYS = datetime(2027, 2, 26, 18, tzinfo=UTC)


@pytest.fixture
def fire(clock):
    def fire(now):
        clock.move_to(now, tick=False)
        return JobSchedule.objects.fire_due()

    return fire


@pytest.mark.parametrize(("on_day_off", "moved"), [("previous", FRIDAY), ("next", MONDAY)])
def test_a_moved_run_keeps_its_unmoved_time_and_its_grace_counts_from_the_moved_one(
    on_day_off, moved, fire
):
    given = MONTH_END | {"on_day_off": on_day_off, "missed_run_policy": "skip", "jitter": 600}
    run_at = moved + upsert(**given).timing.offset

    assert fire(run_at - timedelta(seconds=1)) == 0
    assert fire(run_at + timedelta(seconds=1)) == 1
    job = Job.objects.get()
    assert (job.status, job.run_at, job.scheduled_for) == ("pending", run_at, SUNDAY)


def test_days_off_leave_no_row_and_are_never_late(fire):
    upsert(calendar="weekdays", succeed_within=3600)
    for day in range(13, 19):
        fire(at("09:00", day))
        testing.drain()
        fire(at("23:00", day))
        assert late_schedules.late() == []
    assert history() == [("completed", at("09:00", day)) for day in (13, 14, 15, 18)]


def test_an_interval_skips_days_off(clock):
    schedule = upsert(cron="@every 12h", calendar="weekdays")
    assert schedule.times("2027-01-15 06:00", "2027-01-18 06:00") == [
        at("12:00", 15),
        at("00:00", 18),
    ]


def test_a_failed_early_run_is_late_before_its_unmoved_time_until_a_run_by_hand(fire):
    upsert(job_name="fail", max_attempts=1, succeed_within=3600, **MONTH_END)
    fire(FRIDAY)
    testing.drain()
    assert late_schedules.late() == []

    fire(FRIDAY + timedelta(hours=2))
    assert [each.since for each in late_schedules.late()] == [FRIDAY]
    assert [each.cause for each in late_schedules.explain([stored()])] == ["failed"]

    upsert(succeed_within=3600, **MONTH_END)
    JobSchedule.objects.trigger("nightly")
    testing.drain()
    assert late_schedules.late() == []


def test_a_postponed_time_is_late_only_after_its_moved_time(clock):
    upsert(succeed_within=3600, **MONTH_END | {"on_day_off": "next"})
    clock.move_to(MONDAY + timedelta(minutes=59), tick=False)
    assert late_schedules.late() == []
    clock.move_to(MONDAY + timedelta(minutes=61), tick=False)
    assert [each.since for each in late_schedules.late()] == [MONDAY]


def pause_and_resume():
    JobSchedule.objects.set_enabled("nightly", False)
    JobSchedule.objects.set_enabled("nightly", True)


@pytest.mark.parametrize(
    "changes",
    [
        {"on_day_off": "next"},
        {"calendar": None, "on_day_off": "skip"},
        {"calendar": None, "on_day_off": "skip", "cron": "0 18 15,L * *"},
        {"calendar": "open"},
        {"ends_at": "2028-01-01", "calendar": "open"},
    ],
    ids=str,
)
def test_a_time_that_ran_early_is_not_served_again_after_an_edit(changes, fire):
    register_calendar("open", set(), weekend=())
    upsert(allow_overlap=True, **MONTH_END)
    fire(FRIDAY)

    upsert(allow_overlap=True, **MONTH_END | changes)
    pause_and_resume()
    fire(MONDAY + timedelta(hours=1))

    assert history() == [("pending", SUNDAY)]


def test_a_time_that_ran_early_does_not_hold_back_another_expression(fire):
    upsert(**MONTH_END)
    fire(FRIDAY)
    assert upsert(cron="0 * * * *").next_run_at == at("19:00", 29)


def test_a_time_that_ran_unmoved_is_not_postponed_as_well(fire):
    upsert(cron="0 18 L * *")
    fire(SUNDAY)
    Job.objects.all().delete()
    assert upsert(**MONTH_END | {"on_day_off": "next"}).next_due.month == 2


def test_a_time_that_an_edit_moves_into_the_past_is_a_missed_run(fire):
    upsert(cron="0 18 L * *", missed_run_policy="skip")
    fire(at("12:00", 30))
    upsert(missed_run_policy="skip", **MONTH_END)
    JobSchedule.objects.fire_due()

    assert history() == [("skipped", SUNDAY)]
    assert stored().next_run_at == FEBRUARYS


def test_removing_a_calendar_brings_back_no_past_day_off(fire):
    upsert(calendar="weekdays")
    fire(at("09:00", 15))
    fire(at("12:00", 16))
    assert upsert().next_run_at == at("09:00", 17)


def test_a_new_schedule_runs_a_postponed_time_but_not_one_that_has_gone_by(clock):
    clock.move_to(SUNDAY + timedelta(hours=1), tick=False)
    assert upsert("next", **MONTH_END | {"on_day_off": "next"}).next_run_at == MONDAY
    clock.move_to(FRIDAY + timedelta(hours=1), tick=False)
    assert upsert("previous", **MONTH_END).next_run_at == FEBRUARYS


def test_a_pause_covers_the_moved_time(fire):
    upsert(**MONTH_END)
    paused = JobSchedule.objects.set_enabled("nightly", False, until=at("12:00", 30))
    assert paused.times("2027-01-01", "2027-02-28") == [FEBRUARYS]

    fire(MONDAY)
    assert (history(), stored().next_run_at) == ([], FEBRUARYS)


def test_a_backfill_runs_the_unmoved_times_that_have_had_their_turn(fire):
    fire(FRIDAY + timedelta(hours=1))
    upsert(**MONTH_END)
    upsert("daily", calendar="weekdays")

    assert JobSchedule.objects.backfill("nightly", "2027-01-31", "2027-01-31") == 1
    assert JobSchedule.objects.backfill("daily", "2027-01-22", "2027-01-25", again=True) == 2
    testing.drain()
    assert sorted(due for _, due in history()) == [at("09:00", 22), at("09:00", 25), SUNDAY]


def test_run_all_catches_up_on_working_days_only(fire):
    upsert(calendar="weekdays", missed_run_policy="run-all")
    fire(at("10:00", 18))
    testing.drain()
    assert history() == [("completed", at("09:00", day)) for day in (13, 14, 15, 18)]


def test_only_the_newest_worker_arms_schedules_by_its_dates(clock):
    register_calendar("plant", set())
    upsert(**MONTH_END | {"calendar": "plant"})
    old, new = rows.worker(), rows.worker(started_at=at("08:00"))
    register_calendar("plant", {date(2027, 1, 29)})

    for worker, expected in (old, FRIDAY), (new, at("18:00", 28)):
        deploy.plan(Worker.objects.alive(), worker).go_on()
        assert stored().next_run_at == expected


def test_a_deploy_keeps_an_operators_calendar_unless_the_code_no_longer_fits_it(clock):
    def deploy_code(**given):
        with apps_loading():
            upsert(**given)
        Worker.objects.all().delete()
        rows.worker()
        rows.reconcile()
        return stored().calendar, stored().on_day_off

    deploy_code()
    edited = stored()
    edited.calendar, edited.on_day_off = "weekdays", "next"
    edited.save()

    assert deploy_code(cron="0 10 * * *") == ("weekdays", "next")
    assert deploy_code(cron="@every 1h") == ("weekdays", "skip")


class Unreadable:
    def __contains__(self, day):
        raise KeyError(day)


@pytest.mark.parametrize("on_day_off", ["skip", "next"])
@pytest.mark.parametrize("fault", ["missing", "raises"])
def test_a_worker_that_lacks_a_calendar_leaves_its_schedule_to_the_others(fault, on_day_off, fire):
    register_calendar("plant", set())
    upsert(calendar="plant", on_day_off=on_day_off), upsert("plain")
    calendars.registered.clear()
    if fault == "raises":
        register_calendar("plant", Unreadable())

    assert fire(at("09:00")) == 1
    assert (stored().enabled, stored().next_run_at) == (True, at("09:00"))

    register_calendar("plant", set())
    assert fire(at("09:01")) == 1
    assert history() == [("pending", at("09:00"))] * 2


def test_health_names_a_calendar_that_some_worker_lacks(clock, admin_client):
    lacking = rows.worker()
    register_calendar("plant", set())
    rows.worker()
    for name in "plant", "weekdays", "DE-BY":
        upsert(name, calendar=name)

    assert [(each.kind, each.names) for each in health.check().problems] == [
        ("missing_calendars", ["plant"])
    ]
    assert "A worker lacks 1 calendar" in admin_client.get("/admin/django_cron_jobs/").text
    lacking.delete()
    assert health.status() == "ok"


def test_times_follow_the_window_the_jitter_and_a_pause(clock):
    schedule = upsert(calendar="weekdays", ends_at="2027-01-18", jitter=600)
    expected = [at("09:00", day) + schedule.timing.offset for day in (14, 15, 18)]
    assert schedule.times(date(2027, 1, 14), "2027-02-01") == expected
    assert schedule.times(expected[0], expected[1]) == expected[:2]
    assert JobSchedule.objects.set_enabled("nightly", False).times(at("00:00"), MONDAY) == []
    with pytest.raises(InvalidInputError, match="before the start"):
        schedule.times(MONDAY, FRIDAY)


def test_a_real_worker_arms_by_its_own_dates_and_passes_over_a_calendar_that_it_lacks(fleet):
    register_calendar("plant", set(), weekend=())
    register_calendar("NYSE", set(), weekend=())  # The worker has the package's, with other dates.
    upsert("christmas", cron="@at 2099-12-25 09:00", calendar="NYSE", on_day_off="next")
    for name, calendar in ("lacking", "plant"), ("plain", None):
        overdue = JobSchedule.objects.filter(pk=upsert(name, calendar=calendar).pk)
        overdue.update(next_run_at=rows.ago(86_400))

    fleet.run_once()

    assert stored("christmas").next_run_at == datetime(2099, 12, 28, 9, tzinfo=UTC)
    assert set(Job.objects.values_list("schedule_name", flat=True)) == {"plain"}
    assert stored("lacking").enabled
