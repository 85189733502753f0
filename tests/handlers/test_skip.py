from datetime import timedelta

import pytest
from django.contrib.auth.models import Group

from django_cron_jobs import Skip, gather, job, signals
from django_cron_jobs.models import Job, JobSchedule
from django_cron_jobs.monitoring import health, late_schedules
from django_cron_jobs.monitoring.checks import CHECKS
from django_cron_jobs.testing import TickReport, drain
from tests import rows
from tests.schedules import at, stored, upsert


@pytest.fixture
def idle(clock):
    @job("idle")
    def idle(api_key=""):
        raise Skip(f"No new orders{api_key}")

    return idle


def test_a_skip_ends_the_job_with_its_reason_and_is_no_failure(idle, listen):
    failures, skipped = listen(signals.job_failed), idle.enqueue(api_key="hunter2hunter2")

    assert drain(raise_errors=True) == TickReport(claimed=1, skipped=1)
    skipped.refresh_from_db()
    assert (skipped.status, skipped.result, skipped.attempts) == ("skipped", None, 1)
    assert skipped.last_error.startswith("No new orders")
    assert "hunter2" not in skipped.last_error
    assert list(skipped.history.values_list("outcome", "error")) == [("skipped", "")]
    assert failures == []


def test_a_skip_is_not_taken_for_an_expiry(idle):
    rows.worker()
    skipped = idle.enqueue()
    drain()
    assert health.run_checks(CHECKS).problems == []
    assert not skipped.replay()


def test_a_skip_meets_its_due_time_and_is_not_backfilled(idle, clock):
    upsert(job_name="idle", succeed_within=60)
    drain(at("09:00"))
    clock.move_to(at("12:00"), tick=False)

    assert late_schedules.late() == []
    assert (stored().last_result, stored().run_count, stored().fail_count) == ("skipped", 1, 0)
    assert JobSchedule.objects.backfill("nightly", at("08:00"), at("10:00")) == 0


def test_a_parent_accepts_a_child_that_skipped_but_not_one_that_expired(idle):
    @job("parent")
    def parent(late):
        options = {"run_at": at("08:00") - timedelta(hours=late), "start_within": 60}
        gather("child", idle.using(**options).enqueue)

    parents = [parent.enqueue(late) for late in (0, 1)]
    drain()
    assert [Job.objects.get(pk=each.pk).status for each in parents] == ["completed", "failed"]


def test_a_skip_rolls_an_atomic_job_back(db):
    @job("atomic", atomic=True)
    def write():
        Group.objects.create(name="written")
        raise Skip

    write.enqueue()
    assert drain().skipped == 1
    assert not Group.objects.exists()
    assert Job.objects.get().last_error == "There was nothing to do."
