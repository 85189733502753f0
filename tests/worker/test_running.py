"""`runjobs`, with no faults."""

import pytest
from django.db import connection

from django_cron_jobs.models import DeadLetter, Job, JobAttempt, JobSchedule, Worker
from tests.fleet import database_settings, is_running, wait_for_status, wait_until
from tests.sandbox import ledger

from .support import EVERY_SECOND, HANDLERS, both_start_methods, with_psycopg3

NEVER_POLLING = {"POLL_INTERVAL": 900, "WORKER_TIMEOUT": 9000}


def test_a_declared_schedule_fires_and_its_jobs_run(fleet):
    worker = fleet.start(schedules=[EVERY_SECOND])

    wait_until(lambda: len(ledger.read("ran")) >= 2)

    assert worker.stop() == 0
    schedule = JobSchedule.objects.get()
    assert schedule.run_count == len(ledger.read("ran"))
    assert (schedule.last_result, schedule.fail_count) == ("completed", 0)
    assert Worker.objects.get().state == "stopped"
    for attempt in JobAttempt.objects.select_related("job"):
        assert attempt.started_at >= attempt.job.scheduled_for


def test_start_up_names_the_database_the_handlers_and_the_next_times(fleet):
    nightly = {"name": "nightly", "job_name": "gone", "cron": "0 3 * * *", "timezone": "Asia/Tokyo"}

    output = fleet.run_once(schedules=[nightly]).output

    assert database_settings()["NAME"] in output
    assert "echo, echo_async" in output
    assert "03:00:00 Asia/Tokyo" in output
    assert "no handler gone here" in output


@both_start_methods
def test_results_errors_and_output_are_kept_and_shown(fleet):
    total = Job.objects.enqueue("add", {"a": 2, "b": 3})
    awaited = Job.objects.enqueue("echo_async", {"word": "hi"})
    chatty = Job.objects.enqueue("chatter")
    failing = Job.objects.enqueue("fail", {"message": "kaput"}, max_attempts=1)

    console = fleet.run_once().output

    assert wait_for_status(total, "completed").result == 5
    assert wait_for_status(awaited, "completed").result == {"job": awaited.pk, "word": "hi"}
    printed = chatty.history.get().output
    assert printed.startswith("printed 0\nto stderr\n")
    assert printed.endswith("INFO logged\n")
    assert printed in console
    attempt = failing.history.get()
    assert (attempt.outcome, attempt.output) == ("failed", "")
    assert "raise ValueError(message)" in attempt.error
    assert DeadLetter.objects.get().last_error == "ValueError: kaput"
    assert "raise ValueError(message)" in console


@pytest.mark.any_database
def test_long_output_keeps_its_head_and_its_tail(fleet):
    job = Job.objects.enqueue("chatter", {"lines": 30_000})

    console = fleet.run_once().output

    output = job.history.get().output
    assert output.startswith("printed 0\n")
    assert "bytes omitted" in output
    assert "printed 29999\n" in output
    assert len(output) < 66_000
    assert "printed 15000\n" in console


@pytest.mark.any_database
def test_a_timeout_kills_a_job_inside_a_c_call_and_keeps_what_it_printed(fleet):
    hung = Job.objects.enqueue("hold_gil", {"seconds": 600}, timeout=1, max_attempts=1)
    after = Job.objects.enqueue("echo")

    fleet.run_once()

    attempt = wait_for_status(hung, "failed").history.get()
    assert (attempt.outcome, attempt.output) == ("timeout", "about to hang")
    assert "timed out after 1 s" in hung.last_error
    assert "in hold_gil" in attempt.error
    assert [entry["event"] for entry in ledger.read()] == ["started"]
    assert not is_running(ledger.read()[0]["pid"])
    wait_for_status(after, "completed")


def test_a_job_is_retried_until_it_is_a_dead_letter_and_runs_again_on_replay(fleet):
    job = Job.objects.enqueue("fail", {"times": 3})
    fleet.start()

    assert wait_for_status(job, "failed").attempts == 3
    job.replay()

    assert wait_for_status(job, "completed").attempts == 4
    assert [(each.number, each.outcome) for each in job.history.all()] == [
        (1, "failed"),
        (2, "failed"),
        (3, "failed"),
        (4, "completed"),
    ]


def test_a_worker_sleeps_only_until_the_next_due_instant(fleet):
    delayed = Job.objects.enqueue("echo", delay=2)

    fleet.start(schedules=[EVERY_SECOND], cron_jobs=NEVER_POLLING)

    wait_until(lambda: len(ledger.read("ran")) >= 3)
    assert wait_for_status(delayed, "completed").started_at >= delayed.run_at


@with_psycopg3
def test_postgresql_wakes_an_idle_worker_for_each_kind_of_new_work(fleet):
    def is_listening():
        with connection.cursor() as cursor:
            cursor.execute(
                "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() "
                "AND starts_with(query, 'LISTEN') AND state = 'idle'"
            )
            return cursor.fetchone()

    first = Job.objects.enqueue("fail", max_attempts=1)
    fleet.start(cron_jobs=NEVER_POLLING)
    wait_for_status(first, "failed")
    wait_until(is_listening)

    wait_for_status(Job.objects.enqueue("echo"), "completed")
    wait_for_status(Job.objects.enqueue("echo", delay=0.2), "completed")
    wait_for_status(Job.objects.enqueue_many("echo", [{}] * 3)[-1], "completed")
    first.replay()
    assert wait_for_status(first, "failed").attempts == 2


def test_a_worker_runs_only_its_queues_in_order_of_priority(fleet):
    for queue, priority in ("a", 0), ("b", 9), ("c", 99), ("a", 5), ("b", 1):
        Job.objects.enqueue("note", {"priority": priority}, queue=queue, priority=priority)

    fleet.run_once("--queue", "a", "--queue", "b")

    assert [entry["priority"] for entry in ledger.read()] == [9, 5, 1, 0]
    assert Job.objects.get(status="pending").queue == "c"


@pytest.mark.any_database
def test_slots_run_side_by_side_up_to_the_concurrency(fleet):
    jobs = Job.objects.enqueue_many("gated", [{}] * 3)
    fleet.start(concurrency=2)

    wait_until(lambda: len(ledger.read("started")) == 2)
    assert Job.objects.filter(status="pending").count() == 1

    ledger.open_gate()
    for job in jobs:
        wait_for_status(job, "completed")
    assert len({entry["pid"] for entry in ledger.read()}) == 2


def test_many_quick_jobs_each_run_once(fleet):
    jobs = Job.objects.enqueue_many("note", [{}] * 1500)

    workers = [fleet.start("--once", concurrency=2) for _ in range(2)]

    assert [worker.finish() for worker in workers] == [0, 0]
    assert sorted(entry["job"] for entry in ledger.read()) == [job.pk for job in jobs]
    assert Job.objects.filter(status="completed", attempts=1).count() == 1500
    assert JobAttempt.objects.count() == 1500


def test_once_leaves_what_is_not_yet_due(fleet):
    later = Job.objects.enqueue("echo", delay=600)
    retrying = Job.objects.enqueue("fail")

    fleet.run_once()

    assert wait_for_status(later, "scheduled").attempts == 0
    assert wait_for_status(retrying, "scheduled").attempts == 1


@pytest.mark.any_database
def test_unapplied_migrations_give_one_line(fleet, tmp_path):
    empty = {"ENGINE": "django.db.backends.sqlite3", "NAME": str(tmp_path / "empty.db")}

    worker = fleet.start(database=empty)

    assert worker.finish() == 1
    assert worker.output.splitlines() == [
        "CommandError: django_cron_jobs has unapplied migrations. Run: python manage.py migrate"
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"concurrency": 0}, "Invalid --concurrency: 0"),
        ({"cron_jobs": {"TIMOUT": 5}}, "Did you mean 'TIMEOUT'?"),
    ],
)
@pytest.mark.any_database
def test_a_bad_option_or_setting_stops_the_worker_with_the_cause(fleet, options, message):
    worker = fleet.start(**options)

    assert worker.finish() == 1
    assert message in worker.output
    assert "Traceback" not in worker.output


def test_each_attempt_records_its_own_cpu_time_and_its_processs_memory(fleet):
    Job.objects.enqueue("burn", {"seconds": 0.2})
    Job.objects.enqueue("burn", {"seconds": 0, "megabytes": 40, "then": "skip"})
    Job.objects.enqueue("burn", {"seconds": 0, "then": "hang"}, timeout=1, max_attempts=1)

    fleet.run_once(SANDBOX_IMPORTS=HANDLERS)

    busy, large, stopped = JobAttempt.objects.order_by("job_id")
    assert (busy.outcome, large.outcome, stopped.outcome) == ("completed", "skipped", "timeout")
    assert large.job.last_error == "Nothing in 41943040 bytes"
    assert busy.cpu_time >= 0.2 > stopped.cpu_time > 0
    assert stopped.peak_memory >= large.peak_memory > busy.peak_memory + 30 * 2**20
