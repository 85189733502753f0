"""Quick jobs are claimed before a slot is free, which must cost them no attempt and no time."""

import time

import pytest
from django.db import transaction

from django_cron_jobs.models import Job
from tests.fleet import wait_for_status, wait_until
from tests.sandbox import ledger

from .support import SHORT_LEASE, keep_beating, outcomes, row_of, started

ALWAYS_PREFETCHES = ["tests.worker.quirks.always_prefetches"]


def quick_jobs_then_a_slow_one(gate="gate"):
    ledger.open_gate("open")
    Job.objects.enqueue("gated", {"gate": "open"})
    Job.objects.enqueue_many("note", [{}] * 10)
    return Job.objects.enqueue("gated", {"gate": gate})


@pytest.mark.any_database
def test_jobs_stuck_behind_a_slow_one_are_handed_back(fleet):
    worker = fleet.start()
    name = row_of(worker).name

    for gate in "abcdefgh":  # On a busy machine, a round's jobs may be too slow to prefetch.
        with transaction.atomic():
            slow = quick_jobs_then_a_slow_one(gate)
            ids = [job.pk for job in Job.objects.enqueue_many("note", [{}] * 5)]
        behind = Job.objects.filter(id__in=ids)
        started(slow)
        wait_until(lambda behind=behind: not behind.exclude(status="pending").exists())
        handed_back = list(behind.filter(worker=name))
        ledger.open_gate(gate)
        if handed_back:
            break

    assert {job.attempts for job in handed_back} == {0}
    for job in handed_back:
        assert wait_for_status(job, "completed").attempts == 1
        assert outcomes(job) == ["completed"]


@pytest.mark.any_database
def test_a_slow_database_gets_larger_batches_and_not_more_of_them(fleet):
    Job.objects.enqueue_many("echo", [{}] * 60)

    fleet.run_once(SANDBOX_IMPORTS=["tests.worker.quirks.slow_to_record"])

    assert Job.objects.filter(status="completed").count() == 60
    assert Job.objects.values("token").distinct().count() < 20  # Each claim has its own.


def test_a_lost_worker_costs_an_attempt_only_to_the_job_that_had_begun(fleet):
    slow = quick_jobs_then_a_slow_one()
    waiting = Job.objects.enqueue("note", max_attempts=2)
    only_once = Job.objects.enqueue("note", max_attempts=1)
    victim = fleet.start(cron_jobs=SHORT_LEASE, SANDBOX_IMPORTS=ALWAYS_PREFETCHES)
    started(slow)
    assert wait_for_status(waiting, "processing").started_at is None
    wait_until(Job.objects.filter(pk=slow.pk, started_at__isnull=False).exists)

    victim.kill()
    victim.wait()
    assert Job.objects.get(pk=only_once.pk).worker == ""  # It was never prefetched.
    ledger.open_gate()
    fleet.start(cron_jobs=SHORT_LEASE)

    assert wait_for_status(slow, "completed").attempts == 2
    assert wait_for_status(waiting, "completed").attempts == 1
    assert [(each.outcome, bool(each.started_at)) for each in waiting.history.all()] == [
        ("lost", False),
        ("completed", True),
    ]
    assert outcomes(wait_for_status(only_once, "completed")) == ["completed"]


def test_a_waiting_job_yields_to_priority_can_be_cancelled_and_spends_none_of_its_timeout(fleet):
    slow = quick_jobs_then_a_slow_one()
    ordinary, unwanted = Job.objects.enqueue_many("note", [{}] * 2, timeout=2)
    fleet.start(SANDBOX_IMPORTS=ALWAYS_PREFETCHES)
    started(slow)
    wait_for_status(unwanted, "processing")
    timed_out_if_counted_from_the_claim = time.monotonic() + 2.5

    unwanted.cancel()
    assert wait_for_status(unwanted, "cancelled").attempts == 0
    urgent = wait_for_status(Job.objects.enqueue("note", priority=1), "processing")
    wait_until(lambda: time.monotonic() > timed_out_if_counted_from_the_claim)
    ledger.open_gate()

    assert outcomes(wait_for_status(ordinary, "completed")) == ["completed"]
    last_to_run = [entry["job"] for entry in ledger.read("ran") if entry["job"] > slow.pk]
    assert last_to_run == [urgent.pk, ordinary.pk]


@pytest.mark.any_database
def test_a_job_is_not_prefetched_until_its_handler_has_been_seen_to_be_quick(fleet):
    slow = quick_jobs_then_a_slow_one()
    known, untried = Job.objects.enqueue("note"), Job.objects.enqueue("echo")
    worker = fleet.start(cron_jobs=SHORT_LEASE, SANDBOX_IMPORTS=ALWAYS_PREFETCHES)
    started(slow)

    wait_for_status(known, "processing")
    keep_beating(worker, 0.5)

    assert Job.objects.get(pk=untried.pk).status == "pending"
