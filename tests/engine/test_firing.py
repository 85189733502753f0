"""What `fire_due` makes of due times."""

from datetime import UTC, datetime, timedelta
from itertools import pairwise

import pytest
from django.db import DatabaseError, IntegrityError, connection
from django.test.utils import CaptureQueriesContext

from django_cron_jobs.handlers import registry
from django_cron_jobs.models import Job, JobSchedule
from django_cron_jobs.testing import drain, tick
from tests.schedules import at, history, stored, upsert
from tests.worker.support import in_local_time

pytestmark = pytest.mark.usefixtures("clock")
fire_due = JobSchedule.objects.fire_due


def test_a_due_time_becomes_one_job():
    schedule = upsert(payload={"kind": "daily"}, timeout=7)

    assert fire_due(at("08:59:59.999999")) == 0
    assert fire_due(at("09:00")) == 1
    assert fire_due(at("09:00")) == 0

    job = Job.objects.get()
    assert (job.name, job.payload, job.timeout) == ("echo", {"kind": "daily"}, 7)
    assert (job.schedule, job.scheduled_for, job.status) == (schedule, at("09:00"), "pending")
    assert stored().next_run_at == at("09:00", day=14)


def test_a_deploy_across_the_due_time_runs_it_once(clock):
    upsert()
    clock.move_to(at("09:01"))
    upsert(description="deployed")

    assert tick().completed == 1
    assert history() == [("completed", at("09:00"))]


def test_a_week_of_downtime_gives_one_catch_up_and_one_record_of_the_gap():
    upsert(cron="*/5 * * * * *")

    assert fire_due(at("08:00:07", day=20)) == 1

    assert history() == [("skipped", at("08:00:05")), ("pending", at("08:00:05", day=20))]
    gap = Job.objects.get(status="skipped")
    assert gap.skipped_until == at("08:00:00", day=20)
    assert "from 2027-01-13 08:00:05 to 2027-01-20 08:00:00" in gap.last_error
    assert stored().next_run_at == at("08:00:10", day=20)


def test_under_skip_a_late_time_is_only_recorded():
    upsert(missed_run_policy="skip")

    fire_due(at("09:01:01", day=20))

    assert history() == [("skipped", at("09:00"))]
    assert Job.objects.get().skipped_until == at("09:00", day=20)
    assert (stored().run_count, stored().last_result) == (0, None)
    assert stored().next_run_at == at("09:00", day=21)


def test_under_skip_a_time_within_the_grace_still_runs():
    upsert(missed_run_policy="skip")
    fire_due(at("09:01:00"))
    assert history() == [("pending", at("09:00"))]


@pytest.mark.parametrize("status", ["scheduled", "pending", "processing"])
def test_an_active_job_turns_the_next_occurrence_into_a_skip(status, caplog):
    upsert(cron="* * * * *")
    fire_due(at("08:01"))
    Job.objects.update(status=status)

    assert fire_due(at("08:02")) == 1

    first, skip = Job.objects.order_by("id")
    assert (skip.status, skip.scheduled_for) == ("skipped", at("08:02"))
    assert f"job {first.pk} was still {status}" in skip.last_error
    assert [record.levelname for record in caplog.records] == ["WARNING"]


def test_a_finished_job_no_longer_blocks():
    upsert(cron="* * * * *", job_name="give_up")
    assert [tick(at(time)).failed for time in ("08:01", "08:02")] == [1, 1]


def test_allow_overlap_lifts_the_guard():
    upsert(cron="* * * * *", allow_overlap=True)
    fire_due(at("08:01"))
    fire_due(at("08:02"))
    assert history() == [("pending", at("08:01")), ("pending", at("08:02"))]


def test_a_unique_key_is_shared_with_enqueued_jobs_and_other_schedules():
    upsert("first", cron="* * * * *", unique_key="k")
    upsert("second", cron="* * * * *", unique_key="k")

    assert fire_due(at("08:01")) == 2
    assert sorted(status for status, _ in history()) == ["pending", "skipped"]
    assert Job.objects.enqueue("echo", unique_key="k").created is False


def test_the_handlers_queue_and_priority_hold_where_the_handler_is_missing():
    upsert("inherits", job_name="add")
    upsert("overrides", job_name="add", queue="urgent", priority=0)
    del registry.handlers["add"]

    fire_due(at("09:00"))

    fired = Job.objects.order_by("schedule_name").values_list("queue", "priority", "max_attempts")
    assert list(fired) == [("maths", 5, None), ("urgent", 0, None)]


def test_counters_follow_runs_and_leave_the_schedules_row_alone(clock):
    upsert(cron="* * * * *", job_name="fail", max_attempts=1)
    for time in "08:01", "08:02":
        clock.move_to(at(time))
        fire_due()
        with CaptureQueriesContext(connection) as queries:
            drain()
        writes = [query["sql"] for query in queries if query["sql"].startswith("UPDATE")]
        assert not [sql for sql in writes if "jobschedule" in sql]
    schedule = stored()
    assert (schedule.run_count, schedule.fail_count, schedule.consecutive_failures) == (2, 2, 2)
    assert (schedule.last_result, schedule.last_success_at) == ("failed", None)

    upsert(cron="* * * * *")
    clock.move_to(at("08:03"))
    tick()

    schedule.refresh_from_db()
    assert (schedule.run_count, schedule.fail_count, schedule.consecutive_failures) == (3, 2, 0)
    assert schedule.last_result == "completed"
    assert schedule.last_run_at == schedule.last_success_at == at("08:03")


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        ({"cron": "not cron"}, "Invalid cron"),
        ({"timezone": "Mars/Olympus"}, "Mars/Olympus"),
        ({"payload": [1]}, "Invalid payload"),
        ({"timeout": -5}, "Invalid timeout"),
    ],
)
def test_a_broken_row_is_disabled_until_corrected_and_the_rest_fire(damage, cause):
    upsert("broken")
    upsert("sound")
    JobSchedule.objects.filter(name="broken").update(**damage)

    assert fire_due(at("09:00")) == 1
    assert stored("broken").enabled is False
    assert cause in stored("broken").last_error

    corrected = upsert("broken")
    assert (corrected.enabled, corrected.last_error) == (True, "")
    assert corrected.next_run_at == at("09:00")


def test_a_broken_row_that_is_paused_stays_paused_when_corrected():
    upsert()
    JobSchedule.objects.update(cron="not cron")
    fire_due(at("09:00"))

    JobSchedule.objects.set_enabled("nightly", False)

    assert upsert().enabled is False


def test_a_correction_that_names_a_pause_does_not_resume():
    upsert()
    JobSchedule.objects.update(cron="not cron")
    fire_due(at("09:00"))

    schedule = stored()
    schedule.cron, schedule.enabled = "0 9 * * *", False
    schedule.save(update_fields=["cron", "enabled"])

    assert (stored().enabled, stored().last_error) == (False, "")


def refusing_inserts(error, mentioning=""):
    def wrapper(execute, sql, params, many, context):
        if sql.startswith("INSERT") and mentioning in str(params):
            raise error
        return execute(sql, params, many, context)

    return connection.execute_wrapper(wrapper)


def test_a_database_error_undoes_the_swap_and_leaves_the_schedule_due():
    upsert()

    with refusing_inserts(DatabaseError("disk full")), pytest.raises(DatabaseError):
        fire_due(at("09:00"))

    assert (stored().enabled, stored().next_run_at) == (True, at("09:00"))
    assert fire_due(at("09:00")) == 1


def test_a_row_that_the_database_refuses_does_not_hold_up_its_batch():
    upsert("refused")
    upsert("sound")

    with refusing_inserts(IntegrityError("a trigger said no"), mentioning="refused"):
        assert fire_due(at("09:00")) == 1

    assert Job.objects.get().schedule_name == "sound"
    assert stored("refused").next_run_at == at("09:00")


def test_a_schedule_with_no_times_left_is_finished_and_not_broken():
    upsert(cron="0 0 9 13 1 * 2027")

    assert [fire_due(at("09:00")), fire_due(at("09:00", day=20))] == [1, 0]

    schedule = stored()
    assert (schedule.finished, schedule.next_run_at) == (True, None)
    assert (schedule.enabled, schedule.last_error) == (True, "")


def test_a_row_from_a_fixture_is_armed_by_the_next_tick():
    JobSchedule.objects.bulk_create(
        [JobSchedule(name="nightly", job_name="echo", cron="0 7 * * *")]
    )

    assert fire_due() == 0
    assert stored().next_run_at == at("07:00", day=14)


def test_more_schedules_than_one_batch_all_fire_in_few_statements(django_assert_max_num_queries):
    JobSchedule.objects.bulk_create(
        JobSchedule(name=f"s{n}", job_name="echo", cron="0 9 * * *", next_run_at=at("09:00"))
        for n in range(1100)
    )

    with django_assert_max_num_queries(70):
        assert fire_due(at("09:00")) == 1100

    assert Job.objects.values("schedule").distinct().count() == 1100


@pytest.mark.parametrize(
    ("zone", "start"),
    [("Europe/London", "2027-10-30 23:50"), ("America/New_York", "2027-11-07 04:50")],
)
@in_local_time
def test_without_use_tz_a_repeated_hour_keeps_even_spacing(settings, clock, zone, start):
    settings.USE_TZ, settings.TIME_ZONE = False, zone
    clock.move_to(datetime.fromisoformat(start).replace(tzinfo=UTC).timestamp())
    upsert(cron="*/20 * * * *", timezone=zone)

    for _ in range(15):
        clock.shift(timedelta(minutes=10))
        tick()

    times = [time for status, time in history() if status == "completed"]
    assert len(times) == len(history()) == 8
    assert {later - earlier for earlier, later in pairwise(times)} == {timedelta(minutes=20)}
