"""Receivers, log handlers and the console can be as slow as they like."""

import socket
import sys
import time

import django
import pytest

from django_cron_jobs import health
from django_cron_jobs.models import Job, JobAttempt, JobSchedule
from tests import rows
from tests.fleet import DEADLINE, wait_for_status, wait_until
from tests.sandbox import ledger
from tests.shop import APPS_WITH_SHOP

from .support import HANDLERS, LEASE, SHORT_LEASE, keep_beating, outcomes, row_of

SLOW = {
    "SANDBOX_IMPORTS": ["tests.worker.quirks.slow_listeners", *HANDLERS],
    "cron_jobs": SHORT_LEASE,
}


def due_schedules(count, **fields):
    JobSchedule.objects.bulk_create(
        JobSchedule(name=str(number), job_name="echo", cron="@yearly", **fields)
        for number in range(count)
    )


@pytest.mark.any_database
def test_receivers_and_log_handlers_that_wait_delay_no_heartbeat_and_no_timeout(fleet):
    due_schedules(400, next_run_at=rows.ago(1))
    Job.objects.enqueue("give_up", priority=1)
    timed = Job.objects.enqueue("gated", timeout=1, max_attempts=1)
    worker = fleet.start(concurrency=2, **SLOW)
    wait_until(Job.objects.filter(name="echo").exists)  # Or the other worker might fire them.
    fleet.start("--queue=other", cron_jobs=SHORT_LEASE)

    wait_until(lambda: Job.objects.filter(status="completed").count() == 400)
    assert outcomes(wait_for_status(timed, "failed")) == ["timeout"]
    keep_beating(worker, LEASE)
    ledger.open_gate("listeners")

    assert worker.stop() == 0
    assert not JobAttempt.objects.filter(outcome="lost").exists()
    heard = [(entry["id"], entry["is_firing"]) for entry in ledger.read("heard")]
    assert len(set(heard)) == len(heard) == 800
    assert heard[:400] == sorted(each for each in heard if each[1])


@pytest.mark.any_database
def test_heartbeats_go_on_while_a_batch_is_fired_one_by_one(fleet):
    due_schedules(40, next_run_at=rows.ago(1))
    quirk = ["tests.worker.quirks.slow_firing"]
    worker, beats = fleet.start(SANDBOX_IMPORTS=quirk, cron_jobs=SHORT_LEASE), set()

    wait_until(Job.objects.exists)
    wait_until(lambda: beats.add(row_of(worker).heartbeat_at) or Job.objects.count() == 40)

    assert len(beats) > 4


@pytest.mark.any_database
def test_when_receivers_fall_behind_claiming_waits_and_health_says_so(fleet):
    Job.objects.enqueue_many("be_long", [{"result": 1_000_000}] * 40, max_attempts=1)
    worker = fleet.start(**SLOW).wait_for_output("stalled: its signal receivers")

    wait_until(lambda: row_of(worker).stall)
    assert [problem.kind for problem in health.check().problems] == ["stalled_workers"]
    assert Job.objects.filter(status="pending").count() > 15
    ledger.open_gate("listeners")

    wait_until(lambda: len(ledger.read("heard")) == 40)
    wait_until(lambda: health.check().status == "ok")


@pytest.mark.any_database
def test_signals_that_are_left_at_the_deadline_of_a_stop_are_counted(fleet):
    last = Job.objects.enqueue_many("echo", [{}] * 3)[-1]
    worker = fleet.start(**SLOW | {"cron_jobs": {"SHUTDOWN_GRACE": 0}})
    wait_for_status(last, "completed")

    assert worker.stop() == 0

    assert "3 signal(s) never reached their receivers" in worker.output


@pytest.mark.any_database
def test_a_signal_stops_a_worker_that_only_waits_for_its_receivers(fleet):
    Job.objects.enqueue("echo")
    worker = fleet.start("--once", **SLOW | {"cron_jobs": {"SHUTDOWN_GRACE": 0}})
    wait_until(lambda: row_of(worker).state == "stopped" and not worker.children[1:])
    time.sleep(0.5)  # The later the signal, the more of the worker has been taken down.

    assert worker.stop() == 0

    assert "1 signal(s) never reached their receivers" in worker.output


@pytest.mark.any_database
def test_a_receiver_that_fails_during_pruning_stops_no_worker(fleet):
    old = Job.objects.create(status="completed", created_at=rows.ago(9), finished_at=rows.ago(9))
    quirk = ["tests.worker.quirks.fails_on_delete"]

    worker = fleet.run_once(SANDBOX_IMPORTS=quirk, cron_jobs={"KEEP_FINISHED": 1})

    assert worker.output.count("ConnectionError: The cache is down") == 1
    assert Job.objects.get() == old


@pytest.mark.any_database
def test_a_console_that_nobody_reads_holds_up_no_job(fleet):
    jobs = Job.objects.enqueue_many("chatter", [{"lines": 20_000}] * 2)
    unread = ["sh", "-c", '"$@" 2>&1 | sleep 120', "-", sys.executable]

    fleet.start(python=unread)

    assert "printed 19999" in wait_for_status(jobs[-1], "completed").history.get().output


@pytest.mark.any_database
@pytest.mark.skipif(django.VERSION < (6, 0), reason="django.tasks came with Django 6.0")
def test_a_failing_task_is_mailed_as_any_other_job_is(fleet):
    """Only the alert sends a mail, and a mail server that never answers delays nothing."""
    jobs = [
        Job.objects.enqueue("tests.shop.tasks.misbehave", {"how": "raise"}),
        Job.objects.enqueue("tests.shop.tasks.misbehave", {"how": "hang"}, timeout=0.5),
        Job.objects.enqueue("echo"),
    ]
    with socket.create_server(("127.0.0.1", 0)) as mail_server:
        worker = fleet.start(
            cron_jobs=SHORT_LEASE,
            INSTALLED_APPS=APPS_WITH_SHOP,
            TASKS={
                "default": {"BACKEND": "django_cron_jobs.backend.CronJobsBackend", "QUEUES": []},
                "immediate": {"BACKEND": "django.tasks.backends.immediate.ImmediateBackend"},
            },
            ADMINS=rows.ADMINS,
            EMAIL_HOST="127.0.0.1",
            EMAIL_PORT=mail_server.getsockname()[1],
        )
        wait_for_status(jobs[-1], "completed")
        worker.wait_for_output("Alert dead_letters")
        keep_beating(worker, LEASE)

        assert [outcomes(job) for job in jobs] == [["failed"], ["timeout"], ["completed"]]
        mail_server.settimeout(DEADLINE)
        with mail_server.accept()[0], pytest.raises(BlockingIOError):  # noqa: PT012
            mail_server.setblocking(False)
            mail_server.accept()
