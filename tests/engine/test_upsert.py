"""Creating and changing schedules."""

from datetime import timedelta

import pytest
from django.core.exceptions import AppRegistryNotReady

from django_cron_jobs import InvalidScheduleError, JobConflict
from django_cron_jobs.engine.schedules import definitions
from django_cron_jobs.models import Job, JobSchedule
from django_cron_jobs.testing import drain
from tests.schedules import apps_loading, at, stored, upsert

pytestmark = pytest.mark.usefixtures("clock")


def test_an_edit_from_a_host_with_a_slow_clock_does_not_fire_a_time_again(time_machine):
    upsert()
    assert JobSchedule.objects.fire_due(at("09:00")) == 1

    time_machine.move_to(at("08:59:40"))

    assert upsert(cron="0 9,21 * * *").next_run_at == at("21:00")


def test_creating_arms_the_next_future_time_and_fires_nothing():
    assert upsert(cron="0 7 * * *").next_run_at == at("07:00", day=14)
    assert JobSchedule.objects.fire_due() == 0


def test_the_zone_is_utc_unless_given():
    assert upsert("plain").next_run_at == at("09:00")
    assert upsert("zoned", timezone="America/Sao_Paulo").next_run_at == at("12:00")


def test_pasted_values_are_stored_clean():
    upsert(cron=" 0\u00a09\t* * 1\u20135\n", timezone="europe/berlin", missed_run_policy="Run_Once")

    schedule = stored()
    assert (schedule.cron, schedule.timezone) == ("0 9 * * 1-5", "Europe/Berlin")
    assert schedule.missed_run_policy == "run-once"


def change_by_upsert(**changes):
    upsert(**changes)


def change_by_save(**changes):
    schedule = stored()
    for field, value in changes.items():
        setattr(schedule, field, value)
    schedule.save()


@pytest.mark.parametrize("change", [change_by_upsert, change_by_save])
class TestChanges:
    def test_a_new_cron_waits_for_its_next_future_time(self, clock, change):
        upsert()
        clock.move_to(at("15:00"))
        change(cron="0 14 * * *")
        assert stored().next_run_at == at("14:00", day=14)

    def test_a_new_zone_waits_for_its_next_future_time(self, clock, change):
        upsert()
        clock.move_to(at("15:00"))
        change(timezone="Asia/Tokyo")
        assert stored().next_run_at == at("00:00", day=14)

    def test_resuming_after_a_week_waits_for_the_next_future_time(self, clock, change):
        upsert(enabled=False)
        clock.move_to(at("15:00", day=20))
        change(enabled=True)
        assert stored().next_run_at == at("09:00", day=21)

    def test_any_other_change_keeps_a_catch_up(self, clock, change):
        upsert()
        clock.move_to(at("09:01"))
        change(description="new", payload={"a": 1}, timeout=5)
        assert (stored().next_run_at, stored().payload) == (at("09:00"), {"a": 1})


def test_an_omitted_enabled_is_kept_and_other_omissions_take_their_defaults():
    upsert(enabled=False, payload={"a": 1}, timeout=timedelta(minutes=2), queue="slow")
    assert stored().timeout == 120

    schedule = upsert()

    assert schedule.enabled is False
    assert (schedule.payload, schedule.timeout, schedule.queue) == ({}, None, None)


def test_a_stale_instance_rewinds_nothing_and_undoes_no_pause():
    stale = upsert()
    JobSchedule.objects.fire_due(at("09:00"))
    JobSchedule.objects.set_enabled("nightly", False)

    stale.description = "edited"
    stale.payload["added"] = True
    stale.full_clean()
    stale.save()

    schedule = stored()
    assert (schedule.next_run_at, schedule.enabled) == (at("09:00", day=14), False)
    assert (schedule.description, schedule.payload) == ("edited", {"added": True})


def test_update_fields_writes_those_alone():
    schedule = upsert()
    schedule.description, schedule.cron = "unsaved", "0 10 * * *"

    schedule.save(update_fields=["cron"])

    assert (stored().description, stored().next_run_at) == ("", at("10:00"))
    assert schedule.description == "unsaved"


@pytest.mark.parametrize(
    ("changes", "field", "message"),
    [
        ({"cron": "0 0 30 2 *"}, "cron", "0 0 30 2 *"),
        ({"cron": "0 0 9 * * * 2020"}, "cron", "already passed"),
        ({"timezone": "America/Sao_Paolo"}, "timezone", "America/Sao_Paulo"),
        ({"missed_run_policy": "skp"}, "missed_run_policy", "Did you mean 'skip'"),
        ({"max_attempts": 0}, "max_attempts", "0 is not between 1"),
        ({"timeout": "10m"}, "timeout", "'10m' is not a number"),
        ({"timeout": float("nan")}, "timeout", "nan"),
        ({"retry_delay": -1}, "retry_delay", "-1"),
        ({"priority": 2**40}, "priority", "not between"),
        ({"enabled": "no"}, "enabled", "'no'"),
        ({"queue": ""}, "queue", "is empty"),
        ({"job_name": "x" * 201}, "job_name", "longer than 200"),
        ({"payload": {"when": at("09:00")}}, "payload", "payload['when'] is a datetime"),
        ({"unique_key": "k", "allow_overlap": True}, "allow_overlap", "only one"),
    ],
)
def test_bad_input_names_its_field_and_writes_nothing(changes, field, message):
    upsert("existing")

    for name in "new", "existing":
        with pytest.raises(InvalidScheduleError) as refusal:
            upsert(name, description="changed", **changes)
        assert refusal.value.field == field
        assert message in str(refusal.value)

    assert list(JobSchedule.objects.values_list("name", "description")) == [("existing", "")]


def test_names_that_differ_by_case_accent_or_emoji_are_different_schedules():
    names = ["Report", "report", "réport", "🙂", "🙃"]
    for name in names:
        upsert(name, description=name)

    assert [stored(name).description for name in names] == names
    assert JobSchedule.objects.filter(name__icontains="REPO", name__startswith="r").exists()


def test_a_name_with_a_trailing_space_is_refused_and_overwrites_nothing():
    upsert("report")

    with pytest.raises(InvalidScheduleError, match="use 'report'"):
        upsert("report ", description="other")

    assert stored("report").description == ""


def test_set_enabled_pauses_and_resumes(clock):
    upsert()
    assert JobSchedule.objects.set_enabled("nightly", False).enabled is False
    clock.move_to(at("15:00"))
    assert JobSchedule.objects.fire_due() == 0

    assert JobSchedule.objects.set_enabled("nightly", True).next_run_at == at("09:00", day=14)
    with pytest.raises(JobSchedule.DoesNotExist):
        JobSchedule.objects.set_enabled("absent", False)


def test_removing_a_schedule_keeps_its_jobs_and_their_schedule_name():
    upsert()
    job = JobSchedule.objects.trigger("nightly")

    assert JobSchedule.objects.remove("nightly") is True
    assert JobSchedule.objects.remove("nightly") is False

    assert drain().completed == 1
    job.refresh_from_db()
    assert (job.schedule, job.schedule_name) == (None, "nightly")


def test_trigger_runs_a_paused_schedule_and_leaves_its_next_time():
    upsert(enabled=False, payload={"a": 1})

    job = JobSchedule.objects.trigger("nightly")

    assert (job.status, job.payload, job.scheduled_for) == ("pending", {"a": 1}, None)
    assert (stored().enabled, stored().next_run_at) == (False, at("09:00"))


def test_a_blocked_trigger_names_the_holder():
    upsert()
    holder = JobSchedule.objects.trigger("nightly")

    with pytest.raises(JobConflict) as conflict:
        JobSchedule.objects.trigger("nightly")

    assert conflict.value.job == holder == Job.objects.get()


def test_while_apps_load_upsert_only_declares(django_assert_num_queries):
    with apps_loading(), django_assert_num_queries(0):
        schedule = upsert(cron="0 0 9 * * * 2020")
        with pytest.raises(InvalidScheduleError):
            upsert("wrong", cron="every day")

    assert schedule.pk is None
    assert list(definitions.declared) == ["nightly"]


@pytest.mark.parametrize(
    ("method", "arguments"),
    [("set_enabled", ["a", True]), ("remove", ["a"]), ("trigger", ["a"]), ("fire_due", [])],
)
def test_while_apps_load_the_other_methods_raise(method, arguments):
    with apps_loading(), pytest.raises(AppRegistryNotReady, match=method):
        getattr(JobSchedule.objects, method)(*arguments)
