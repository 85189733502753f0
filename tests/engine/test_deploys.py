"""Code and operators share a schedule."""

from datetime import timedelta

import pytest
from django.db import DEFAULT_DB_ALIAS
from django.utils import timezone

from django_cron_jobs import job
from django_cron_jobs.engine.schedules import definitions
from django_cron_jobs.engine.schedules import deploy as deploys
from django_cron_jobs.engine.workers import for_this_process, renew_lease
from django_cron_jobs.models import Job, JobSchedule, Worker
from tests.fleet import wait_until
from tests.rows import reconcile
from tests.schedules import apps_loading, at, stored, upsert


def declare(*names, **changes):
    """Become a version of the code that declares these schedules."""
    definitions.declared.clear()
    with apps_loading():
        for name in names:
            upsert(name, **changes)


def start_worker():
    worker = for_this_process(concurrency=1)
    renew_lease(worker, timezone.now())
    reconcile()
    return worker


def deploy(*names, **changes):
    Worker.objects.update(state="stopped", expires_at=timezone.now())
    declare(*names, **changes)
    start_worker()


def migrate():
    deploys.write_after_migrate(using=DEFAULT_DB_ALIAS, plan=[])


def edit(**changes):
    schedule = stored()
    for field, value in changes.items():
        setattr(schedule, field, value)
    schedule.save()


@pytest.mark.usefixtures("clock")
class TestEdits:
    @pytest.mark.parametrize("enabled", [None, True])
    def test_a_pause_survives_a_redeploy(self, enabled):
        deploy("nightly", enabled=enabled)
        JobSchedule.objects.set_enabled("nightly", False)

        deploy("nightly", enabled=enabled, cron="0 10 * * *")

        assert (stored().enabled, stored().cron) == (False, "0 10 * * *")

    def test_an_edit_whose_date_has_passed_does_not_stop_a_deploy(self, time_machine):
        deploy("nightly")
        edit(cron="0 0 3 14 1 * 2027")
        time_machine.move_to(at("09:00", day=20))

        deploy("nightly", timezone="Europe/Berlin")

        assert (stored().timezone, stored().finished) == ("Europe/Berlin", True)

    def test_a_runtime_upsert_takes_over_a_retired_schedule(self):
        deploy("nightly")
        deploy()

        assert upsert().next_run_at == at("09:00")

        deploy()
        assert JobSchedule.objects.fire_due(at("09:00")) == 1

    def test_code_wins_for_the_field_that_it_changes_and_says_so(self, caplog):
        deploy("nightly", timeout=10)
        edit(cron="0 11 * * *", timeout=20, payload={"by": "operator"})

        deploy("nightly", timeout=30, description="new")

        schedule = stored()
        assert (schedule.cron, schedule.payload) == ("0 11 * * *", {"by": "operator"})
        assert (schedule.timeout, schedule.description) == (30, "new")
        assert caplog.messages == [
            "Schedule nightly: the timeout in code replaces an operator's edit"
        ]

    def test_a_runtime_upsert_is_an_operators_edit(self):
        deploy("nightly")
        upsert(cron="0 11 * * *")

        deploy("nightly", description="new")

        assert stored().cron == "0 11 * * *"

    def test_code_that_changes_enabled_wins(self):
        deploy("nightly", enabled=False)
        deploy("nightly")
        assert stored().enabled is False

        deploy("nightly", enabled=True)
        assert stored().enabled is True

    def test_true_in_place_of_one_is_a_change(self):
        deploy("nightly", payload={"flag": 1})
        deploy("nightly", payload={"flag": True})
        assert stored().payload["flag"] is True

    def test_an_edit_that_cannot_stand_beside_the_new_code_gives_way(self, caplog):
        deploy("nightly")
        edit(allow_overlap=True, description="kept")

        deploy("nightly", unique_key="k")

        assert (stored().allow_overlap, stored().unique_key) == (False, "k")
        assert stored().description == "kept"
        assert "allow_overlap in code replaces" in caplog.text

    def test_a_deploy_keeps_a_catch_up(self, clock):
        deploy("nightly")
        clock.move_to(at("09:01"))

        deploy("nightly", description="new")

        assert stored().next_run_at == at("09:00")

    def test_declaring_an_operators_schedule_adopts_it_and_keeps_its_pause(self):
        upsert(cron="0 11 * * *", enabled=False)

        deploy("nightly")

        assert (stored().cron, stored().enabled) == ("0 9 * * *", False)

    def test_a_handlers_new_queue_is_remembered(self):
        upsert(job_name="later")
        job("later", queue="reports")(lambda: None)

        deploy()

        assert stored().handler_queue == "reports"


@pytest.mark.usefixtures("clock")
class TestRetirement:
    def test_a_removed_declaration_is_retired_and_revived_with_its_history(self, clock):
        deploy("nightly")
        upsert("by-hand", cron="0 0 1 1 *")
        run = JobSchedule.objects.trigger("nightly")

        deploy()
        clock.move_to(at("15:00"))

        assert JobSchedule.objects.fire_due() == 0
        assert (stored().retired_at, stored().enabled) == (at("08:00"), True)
        assert stored("by-hand").retired_at is None

        deploy("nightly")

        assert (stored().retired_at, stored().next_run_at) == (None, at("09:00", day=14))
        assert list(stored().jobs.all()) == [run]

    def test_a_schedule_retimed_while_retired_has_nothing_to_catch_up_on(self, clock):
        deploy("nightly")
        deploy()
        edit(cron="0 11 * * *")
        clock.move_to(at("15:00", day=20))

        deploy("nightly")

        assert stored().next_run_at == at("11:00", day=21)

    def test_a_copy_of_a_declared_schedule_is_not_retired(self):
        deploy("nightly")
        copy = stored()
        copy.pk, copy.name = None, "copy"
        copy.save()

        deploy("nightly")

        assert JobSchedule.objects.fire_due(at("09:00")) == 2

    def test_a_pause_survives_retirement(self):
        deploy("nightly")
        JobSchedule.objects.set_enabled("nightly", False)
        deploy()
        deploy("nightly")
        assert (stored().retired_at, stored().enabled) == (None, False)

    def test_migrate_retires_nothing(self):
        deploy("nightly", "other")
        Worker.objects.update(state="stopped", expires_at=timezone.now())

        declare("other", cron="0 10 * * *")
        migrate()

        assert stored().retired_at is None
        assert stored("other").cron == "0 10 * * *"

    def test_beside_a_live_worker_migrate_only_adds(self):
        deploy("nightly")

        declare("nightly", "added", cron="0 10 * * *")
        migrate()

        assert (stored().cron, stored("added").cron) == ("0 9 * * *", "0 10 * * *")


def pulse(name, **changes):
    return {"name": name, "job_name": "echo", "cron": "* * * * * *", **changes}


def test_old_and_new_workers_leave_a_disputed_row_alone_until_the_old_one_goes(fleet):
    def wait_for_firings(name):
        before = Job.objects.filter(schedule_name=name).count()
        wait_until(lambda: Job.objects.filter(schedule_name=name).count() >= before + 2)

    old = fleet.start(schedules=[pulse("shared", payload={"v": 1}), pulse("removed")])
    old.wait_until_started()
    fleet.start(schedules=[pulse("shared", payload={"v": 2}), pulse("added")]).wait_until_started()

    wait_for_firings("added")
    assert stored("shared").payload == {"v": 1}
    assert not JobSchedule.objects.exclude(retired_at=None).exists()

    assert old.stop() == 0
    gone_at = timezone.now()
    wait_for_firings("added")

    assert stored("shared").payload == {"v": 2}
    assert stored("removed").retired_at
    assert not Job.objects.filter(schedule_name="removed", scheduled_for__gt=gone_at).exists()


def test_a_worker_that_died_long_ago_does_not_keep_a_removed_schedule_firing(fleet):
    long_ago = timezone.now() - timedelta(days=7)
    deploy("nightly")
    Worker.objects.update(expires_at=long_ago)
    JobSchedule.objects.update(next_run_at=long_ago)

    fleet.start().wait_until_started()

    assert stored().retired_at
    assert not Job.objects.exists()
