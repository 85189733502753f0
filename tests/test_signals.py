from functools import partial

import pytest
from django.core import mail

from django_cron_jobs import signals, testing
from django_cron_jobs.models import Job, JobSchedule
from tests.sandbox import ledger

from . import rows

pytestmark = pytest.mark.django_db


def test_a_job_is_announced_as_it_starts_retries_and_succeeds(listen):
    started, retrying = listen(signals.job_started), listen(signals.job_retrying)
    succeeded, failed = listen(signals.job_succeeded), listen(signals.job_failed)
    job = Job.objects.enqueue("fail", {"times": 1}, retry_delay=60)

    testing.tick()
    job.refresh_from_db()
    testing.tick(rows.ago(-120))

    assert [(each["run"].id, each["run"].attempt) for each in started] == [(job.pk, 1), (job.pk, 2)]
    assert [(each["error"], each["retry_at"]) for each in retrying] == [
        ("ValueError: boom", job.run_at)
    ]
    assert [(each["run"].attempt, each["result"]) for each in succeeded] == [(2, None)]
    assert failed == []


def test_only_the_final_failure_is_a_failure_and_it_is_on_record_by_then(listen):
    seen = []
    listen(signals.job_failed, lambda run, **_: seen.append(Job.objects.get(pk=run.id)))
    Job.objects.enqueue("fail", max_attempts=3, retry_delay=0)

    testing.drain()

    assert [(job.status, job.attempts) for job in seen] == [("failed", 3)]


def test_a_cancel_is_announced_once_the_job_has_ended(listen):
    cancelled = listen(signals.job_cancelled)
    waiting, running = Job.objects.enqueue("echo", delay=60), Job.objects.enqueue("fail")
    listen(signals.job_started, lambda **_: (running.cancel(), cancelled.append("asked")))

    waiting.cancel()
    testing.drain()

    first, asked, second = cancelled
    assert (first["run"].id, asked, second["run"].id) == (waiting.pk, "asked", running.pk)


def test_a_worker_announces_that_it_has_started(fleet):
    worker = fleet.run_once(SANDBOX_IMPORTS=["tests.sandbox.observers"])

    assert [entry["pid"] for entry in ledger.read("worker_started")] == [worker.pid]


def test_a_schedule_announces_a_firing_and_an_overlap(listen):
    fired, skipped = listen(signals.schedule_fired), listen(signals.schedule_skipped)
    rows.schedule()

    for _ in range(2):
        JobSchedule.objects.fire_due(JobSchedule.objects.get().next_run_at)

    assert [each["job"] for each in fired] == [Job.objects.get(status="pending")]
    assert [each["job"] for each in skipped] == [Job.objects.get(status="skipped")]


def explode(*arguments, **keywords):
    raise RuntimeError("a bug in a receiver")


async def explode_later(**keywords):
    explode()


@pytest.mark.parametrize("receiver", [explode, partial(explode), explode_later])
def test_a_receiver_that_raises_is_logged_and_harms_nothing(receiver, listen, caplog, admins):
    for signal in signals.schedule_fired, signals.job_started, signals.job_succeeded:
        listen(signal, receiver)
    succeeded = listen(signals.job_succeeded)

    report = testing.tick(rows.schedule().next_run_at)

    assert (report.completed, len(succeeded)) == (1, 1)
    errors = [record for record in caplog.records if record.exc_info]
    assert [record.name for record in errors] == ["django_cron_jobs.signals"] * 3
    assert mail.outbox == []


def test_the_start_and_the_exception_are_seen_in_the_child_and_the_rest_in_the_supervisor(fleet):
    rows.overdue_schedule(by=1)
    Job.objects.enqueue("fail", max_attempts=1)

    # Without disable_existing_loggers=False, as many projects have it.
    worker = fleet.run_once(SANDBOX_IMPORTS=["tests.sandbox.observers"], LOGGING={"version": 1})

    assert {(entry["event"], entry["pid"] == worker.pid) for entry in ledger.read()} == {
        ("worker_started", True),
        ("schedule_fired", True),
        ("job_started", False),
        ("tracked", False),
        ("job_succeeded", True),
        ("job_failed", True),
    }
    (event,) = ledger.read("tracked")
    assert (event["error"], event["line"]) == ("ValueError('boom')", "raise ValueError(message)")
