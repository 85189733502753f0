"""Stopping a worker, and stopping one of its jobs."""

import os
import random
import re
import signal
import time
from pathlib import Path

import pytest

from django_cron_jobs.models import Job, Worker
from tests.fleet import is_running, wait_for_status, wait_until
from tests.sandbox import ledger

from .support import (
    HANDLERS,
    LEASE,
    SHORT_LEASE,
    both_start_methods,
    keep_beating,
    outcomes,
    row_of,
    started,
)


def test_a_stopping_worker_keeps_its_lease_until_its_job_ends_and_takes_no_other(fleet):
    job = Job.objects.enqueue("gated")
    leaving = fleet.start(concurrency=2, cron_jobs=SHORT_LEASE | {"SHUTDOWN_GRACE": 600})
    child = started(job)["pid"]
    watcher = fleet.start("--queue=other", cron_jobs=SHORT_LEASE)

    leaving.terminate()
    os.kill(child, signal.SIGTERM)  # As systemd does, to every process of a service.
    wait_until(lambda: row_of(leaving).state == "draining")
    untouched = Job.objects.enqueue("echo")
    keep_beating(watcher, 2 * LEASE)
    ledger.open_gate()

    assert leaving.finish() == 0
    assert outcomes(job) == ["completed"]
    assert Job.objects.get(pk=untouched.pk).worker == ""
    assert row_of(leaving).state == "stopped"


def test_after_the_grace_a_job_is_handed_back_unless_it_may_run_only_once(fleet):
    repeatable = Job.objects.enqueue("gated", max_attempts=2)
    only_once = Job.objects.enqueue("gated", max_attempts=1)
    worker = fleet.start(concurrency=2, cron_jobs={"SHUTDOWN_GRACE": 1})
    pids = [started(job)["pid"] for job in (repeatable, only_once)]

    asked_at = time.monotonic()
    assert worker.stop() == 0

    assert time.monotonic() - asked_at >= 1
    assert not any(map(is_running, pids))
    assert wait_for_status(repeatable, "pending").attempts == 0
    assert wait_for_status(only_once, "failed").attempts == 1
    assert outcomes(repeatable) == outcomes(only_once) == ["interrupted"]


@both_start_methods
@pytest.mark.any_database
def test_a_second_signal_ends_the_wait(fleet):
    job = Job.objects.enqueue("hold_gil", {"seconds": 600})
    worker = fleet.start(cron_jobs={"SHUTDOWN_GRACE": 600})
    started(job)

    os.killpg(worker.pid, signal.SIGINT)
    worker.wait_for_output("A second signal ends the wait")
    os.killpg(worker.pid, signal.SIGINT)

    assert worker.finish() == 0
    assert wait_for_status(job, "pending").attempts == 0
    assert "Traceback" not in worker.output


def test_a_claim_that_is_under_way_at_the_signal_is_handed_back(fleet):
    job = Job.objects.enqueue("note", max_attempts=1)

    worker = fleet.start(SANDBOX_IMPORTS=["tests.worker.quirks.stopped_while_claiming"])

    assert worker.finish() == 0
    job.refresh_from_db()
    assert (job.status, job.attempts, job.worker) == ("pending", 0, row_of(worker).name)
    assert ledger.read() == []


def handles_sigterm(process):
    caught = re.search(r"SigCgt:\s*(\w+)", Path(f"/proc/{process.pid}/status").read_text())[1]
    return int(caught, 16) >> (signal.SIGTERM - 1) & 1


def has_run_a_job(process):
    return Job.objects.filter(worker__contains=f":{process.pid}:", status="completed").exists()


@pytest.mark.skipif(not Path("/proc").exists(), reason="Reads /proc")
@pytest.mark.parametrize(
    ("start_method", "send"),
    [
        pytest.param("fork", os.kill, marks=pytest.mark.any_database),
        ("fork", os.killpg),
        # A signal to the group can also reach a child that is still starting.
        pytest.param("spawn", os.killpg, marks=pytest.mark.any_database),
    ],
)
@pytest.mark.parametrize("signum", [signal.SIGTERM, signal.SIGINT], ids=["SIGTERM", "SIGINT"])
def test_a_signal_at_any_moment_gives_a_clean_exit(fleet, signum, send):
    Job.objects.enqueue_many("note", [{}] * 1000)
    chance = random.Random(f"{signum} {send.__name__}")

    for stage, longest_delay in (handles_sigterm, 0.4), (has_run_a_job, 0.1):
        worker = fleet.start()
        wait_until(lambda stage=stage, worker=worker: stage(worker))
        time.sleep(chance.uniform(0, longest_delay))
        send(worker.pid, signum)

        assert worker.finish() == 0
        assert "Traceback" not in worker.output
        assert not Worker.objects.exclude(state="stopped").exists()
        touched = Job.objects.exclude(status="pending", attempts=0)
        assert sorted(touched.values_list("id", "status")) == sorted(
            (entry["job"], "completed") for entry in ledger.read()
        )


def test_cancelling_kills_a_running_job_and_what_it_started(fleet):
    running, waiting = Job.objects.enqueue("stubborn"), Job.objects.enqueue("note", max_attempts=1)
    fleet.start(SANDBOX_IMPORTS=HANDLERS)
    entry = started(running)

    assert waiting.cancel()
    assert running.cancel()

    attempt = wait_for_status(running, "cancelled").history.get()
    assert attempt.outcome == "cancelled"
    assert "in stubborn" in attempt.error
    wait_until(lambda: not (is_running(entry["pid"]) or is_running(entry["helper"])))
    wait_for_status(Job.objects.enqueue("echo"), "completed")
    assert [each["job"] for each in ledger.read()] == [running.pk]
