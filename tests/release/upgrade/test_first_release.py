"""The first release's code on today's schema: people migrate first, and sometimes roll back."""

from collections import Counter

import pytest
from django.db import connection, models

from django_cron_jobs.core import clock
from django_cron_jobs.models import Job, JobSchedule, Worker
from django_cron_jobs.monitoring import lateness
from tests import rows
from tests.fleet import wait_for_status, wait_until
from tests.sandbox import ledger
from tests.worker.support import EVERY_SECOND, SHORT_LEASE, keep_beating, row_of, started

NIGHTLY = {"name": "nightly", "job_name": "echo", "cron": "0 3 * * *", "retry_delay": 0.5}
VISIT = "from tests.release.upgrade import visitor; visitor."


def work_alone(version):
    version.do(
        "Job.objects.enqueue('echo', {'n': 1}, unique_key='one');"
        "Job.objects.enqueue_many('fail', [{'times': 1}, {}], max_attempts=2);"
        "JobSchedule.objects.upsert('by-hand', job_name='echo', cron='@daily');"
        "JobSchedule.objects.trigger('by-hand')"
    )
    worker = version.start(schedules=[EVERY_SECOND])
    jobs = Job.objects.filter(scheduled_for=None).order_by("id")
    for job, status in zip(jobs, ["completed", "completed", "failed", "completed"], strict=True):
        wait_for_status(job, status)
    wait_until(lambda: JobSchedule.objects.get(name="pulse").run_count)
    version.do(f"{VISIT}look_at_every_page()")
    assert worker.stop() == 0
    assert "Database trouble" not in worker.output


def test_the_release_declares_enqueues_fires_runs_and_shows_its_admin(release, installed_release):
    assert str(installed_release) in release.do("import django_cron_jobs as it; print(it.__file__)")
    work_alone(release)


def test_a_column_that_is_not_null_would_fail_that(release):
    throwaway = models.IntegerField(default=0)
    throwaway.set_attributes_from_name("throwaway")
    throwaway.model = Job
    with connection.schema_editor() as editor:
        editor.add_field(Job, throwaway)
    try:
        with pytest.raises(AssertionError, match="throwaway"):
            work_alone(release)
    finally:
        with connection.schema_editor() as editor:
            editor.remove_field(Job, throwaway)


@pytest.mark.parametrize("is_rollback", [False, True], ids=["upgrade", "rollback"])
def test_an_edit_and_a_pause_survive(release, today, is_rollback):
    before, after = (today, release) if is_rollback else (release, today)
    before.run_once(schedules=[NIGHTLY])
    before.do(f"{VISIT}edit_and_pause('nightly', cron='0 4 * * *', timeout=5, retry_delay=0.5)")

    for version, description in (after, ""), (after, "Changed"), (before, "And again"):
        version.run_once(schedules=[NIGHTLY | {"description": description}])

        row = JobSchedule.objects.get()
        assert (row.cron, row.timeout, row.enabled) == ("0 4 * * *", 5, False)
        assert row.description == description


def test_after_a_rollback_what_the_release_disabled_resumes(release, today):
    later = {
        "interval": {"every": 1},
        "one-off": {"at": "2090-01-01"},
        "run-all": {"cron": "* * * * * *", "missed_run_policy": "run-all"},
        "paused": {"every": 1},
    }
    declared = [{"name": name, "job_name": "echo"} | each for name, each in later.items()]
    today.run_once(schedules=declared)
    JobSchedule.objects.set_enabled("paused", False)
    JobSchedule.objects.filter(name="interval").update(priority=7)

    worker = release.start(schedules=[EVERY_SECOND])
    wait_until(JobSchedule.objects.filter(name="pulse", stats__run_count__gt=0).exists)
    rows.schedule("by-hand", cron="@every 1s")
    wait_until(JobSchedule.objects.filter(name="by-hand", enabled=False).exists)
    assert worker.stop() == 0
    upgraded_at = clock.now()
    today.start(schedules=declared)

    since = Job.objects.filter(created_at__gt=upgraded_at)
    for name in "interval", "run-all", "by-hand":
        wait_until(since.filter(schedule_name=name, status="completed").exists)
    assert not since.filter(scheduled_for__lt=upgraded_at).exclude(schedule_name="pulse")
    assert since.filter(schedule_name="interval").first().priority == 7
    assert [row.name for row in JobSchedule.objects.filter(enabled=False)] == ["paused"]
    assert JobSchedule.objects.get(name="one-off").next_run_at.year == 2090


def test_side_by_side_they_share_the_work_and_agree_on_declarations(release, today):
    options = {"schedules": [EVERY_SECOND, NIGHTLY], "cron_jobs": SHORT_LEASE}
    old = release.start(**options)
    nightly = JobSchedule.objects.filter(name="nightly").values()
    # Keys in another order: equal as a declaration, and lost if anybody writes it again.
    marked = dict(reversed(nightly.get()["declared"].items()))
    nightly.update(declared=marked)
    as_first_declared = repr(nightly.get())
    new = today.start(**options)
    gated = Job.objects.enqueue_many("gated", [{}] * 2)

    for job in gated:
        started(job)
    ledger.open_gate()
    by_whom = {wait_for_status(job, "completed").worker for job in gated}
    wait_until(lambda: JobSchedule.objects.get(name="pulse").run_count >= 3)
    release.do("Job.objects.enqueue('give_up')")
    wait_until(Job.objects.filter(status="failed").exists)
    release.do(f"{VISIT}look_at_every_page()")

    assert by_whom == {row_of(old).name, row_of(new).name}
    assert row_of(old).declarations == row_of(new).declarations
    assert repr(nightly.get()) == as_first_declared
    assert old.stop() == new.stop() == 0
    fired = Counter(Job.objects.exclude(scheduled_for=None).values_list("scheduled_for"))
    assert set(fired.values()) == {1}


def test_side_by_side_each_waits_for_the_other_to_leave_before_it_redeclares(release, today):
    old = release.start(schedules=[NIGHTLY], cron_jobs=SHORT_LEASE)
    new = today.start(schedules=[NIGHTLY | {"cron": "0 5 * * *"}], cron_jobs=SHORT_LEASE)
    keep_beating(new, 1)
    assert JobSchedule.objects.get().cron == "0 3 * * *"

    assert old.stop() == 0

    wait_until(JobSchedule.objects.filter(cron="0 5 * * *").exists)


@pytest.mark.parametrize("first", ["release", "today"])
def test_side_by_side_they_do_not_repeat_each_others_alerts(release, today, first):
    rows.dead_letter()
    rows.broken_schedule()
    rows.worker(silent_for=60, state=Worker.State.LOST)
    versions = [release, today] if first == "release" else [today, release]
    raiser = versions[0].start(cron_jobs=SHORT_LEASE).wait_for_output("Alert lost_workers")
    other = versions[1].start(cron_jobs=SHORT_LEASE)

    keep_beating(other, 1.5)

    for kind in "dead_letters", "broken_schedules", "lost_workers":
        assert (raiser.output + other.output).count(f"Alert {kind}") == 1


def test_a_success_that_the_release_records_is_not_late(release):
    rows.overdue_schedule(by=3 * 86_400)
    JobSchedule.objects.update(cron="0 0 * * *", succeed_within=60)
    JobSchedule.objects.fire_due()
    assert lateness.late()

    release.run_once()

    assert lateness.late() == []
