"""Which workers are declared lost, and how their jobs are rescued."""

import signal
import time
from datetime import UTC, datetime, timedelta
from itertools import count, pairwise
from zoneinfo import ZoneInfo

import psutil
import pytest

from django_cron_jobs.models import Job, JobSchedule, Worker
from tests.fleet import is_running, wait_for_status, wait_until
from tests.sandbox import ledger
from tests.worker.support import in_local_time

from .support import (
    EVERY_SECOND,
    HANDLERS,
    LEASE,
    SHORT_LEASE,
    freeze,
    is_frozen,
    keep_beating,
    on_a_server,
    outcomes,
    row_of,
    started,
)


@pytest.mark.parametrize(
    "victims", ["whole worker", pytest.param("supervisor only", marks=pytest.mark.any_database)]
)
def test_a_killed_workers_job_is_retried_elsewhere_with_no_orphan_beside_it(fleet, victims):
    job = Job.objects.enqueue("stubborn")
    victim = fleet.start(cron_jobs=SHORT_LEASE, SANDBOX_IMPORTS=HANDLERS)
    child = psutil.Process(started(job)["pid"])
    rescuer = fleet.start(cron_jobs=SHORT_LEASE, SANDBOX_IMPORTS=HANDLERS)

    if victims == "whole worker":
        freeze(victim)  # So that it cannot see its child die first.
        child.kill()
        wait_until(lambda: not is_running(child.pid))
    victim.kill()

    assert started(job, times=2)["survivors"] == []
    ledger.open_gate()
    lost, retry = wait_for_status(job, "completed").history.all()
    assert (lost.outcome, lost.worker) == ("lost", row_of(victim).name)
    assert lost.finished_at >= row_of(victim).expires_at
    assert (retry.number, retry.worker) == (2, row_of(rescuer).name)
    assert row_of(victim).state == "lost"


def test_killing_the_worker_of_a_long_job_does_not_block_its_schedule_for_good(fleet):
    slow = EVERY_SECOND | {"job_name": "gated", "max_attempts": 1}
    victim = fleet.start(schedules=[slow], cron_jobs=SHORT_LEASE)
    wait_until(lambda: ledger.read("started") and Job.objects.filter(status="skipped").exists())
    first = Job.objects.exclude(status="skipped").get()

    victim.kill()
    fleet.start(schedules=[slow], cron_jobs=SHORT_LEASE)

    assert outcomes(wait_for_status(first, "failed")) == ["lost"]
    wait_until(lambda: len(ledger.read("started")) == 2)
    assert len(ledger.read("started", first)) == 1


@pytest.mark.any_database
def test_a_job_that_holds_the_gil_for_five_leases_runs_once(fleet):
    job = Job.objects.enqueue("hold_gil", {"seconds": 5 * LEASE})
    fleet.start(cron_jobs=SHORT_LEASE)
    fleet.start(cron_jobs=SHORT_LEASE)

    assert outcomes(wait_for_status(job, "completed")) == ["completed"]
    assert [entry["event"] for entry in ledger.read()] == ["started", "finished"]


def test_a_worker_that_wakes_past_its_lease_changes_nothing_and_works_on(fleet):
    late, stale = Job.objects.enqueue_many("gated_by_attempt", [{"gate": "a"}, {"gate": "b"}])
    sleeper = fleet.start(concurrency=2, cron_jobs=SHORT_LEASE, SANDBOX_IMPORTS=HANDLERS)
    started(late)
    stale_pid = started(stale)["pid"]
    rescuer = fleet.start(cron_jobs=SHORT_LEASE, SANDBOX_IMPORTS=HANDLERS)

    freeze(sleeper)
    ledger.open_gate("a-1")
    started(late, times=2)
    sleeper.send_signal(signal.SIGCONT)

    sleeper.wait_for_output(f"#{late.pk} attempt 1 is on record already")
    wait_until(lambda: not is_running(stale_pid))
    late.refresh_from_db()
    assert (late.status, late.worker, late.result) == ("processing", row_of(rescuer).name, None)
    ledger.open_gate("b-2")  # The rescuer's one slot is taken, so the sleeper gets this retry.
    assert wait_for_status(stale, "completed").worker == row_of(sleeper).name
    ledger.open_gate("a-2")
    assert wait_for_status(late, "completed").result == 2
    assert outcomes(late) == outcomes(stale) == ["lost", "completed"]


@on_a_server
def test_a_worker_frozen_inside_a_transaction_does_not_take_the_others_down(fleet):
    options = {"schedules": [EVERY_SECOND | {"allow_overlap": True}], "cron_jobs": SHORT_LEASE}
    frozen = fleet.start(SANDBOX_IMPORTS=["tests.worker.quirks.freezes_while_finishing"], **options)
    other = fleet.start(**options)
    wait_until(lambda: is_frozen(frozen))
    job = Job.objects.filter(worker=row_of(frozen).name).earliest("id")

    assert outcomes(wait_for_status(job, "completed")) == ["lost", "completed"]
    runs = JobSchedule.objects.get().run_count
    wait_until(lambda: JobSchedule.objects.get().run_count > runs)

    frozen.send_signal(signal.SIGCONT)
    frozen.wait_for_output("is on record already")
    assert row_of(frozen).state == row_of(other).state == "running"
    assert outcomes(job) == ["lost", "completed"]


def test_a_worker_whose_clock_is_ahead_fires_nothing_early_and_takes_no_live_job(fleet):
    soon = datetime.now(UTC) + timedelta(minutes=5)
    JobSchedule.objects.upsert("soon", job_name="echo", cron=f"{soon.minute} {soon.hour} * * *")
    delayed = Job.objects.enqueue("echo", run_at=soon)
    running = Job.objects.enqueue("gated")
    fleet.start(cron_jobs=SHORT_LEASE)
    started(running)

    witness = Job.objects.enqueue("note")
    ahead = fleet.start(
        cron_jobs=SHORT_LEASE, SANDBOX_IMPORTS=["tests.worker.quirks.fast_host_clock"]
    )
    wait_for_status(witness, "completed")
    keep_beating(ahead, 1.5 * LEASE)

    assert ledger.read("ran")[0]["at"] > time.time() + 500
    assert witness.finished_at < soon
    assert not Job.objects.filter(schedule_name="soon").exists()
    assert Job.objects.get(pk=delayed.pk).status == "scheduled"
    ledger.open_gate()
    assert outcomes(wait_for_status(running, "completed")) == ["completed"]


def next_time_clocks_go_back(zone):
    tomorrow = datetime.now(UTC).replace(minute=0, second=0, microsecond=0) + timedelta(days=1)
    hours = (tomorrow + timedelta(hours=each) for each in count())
    return next(hour for hour in hours if hour.astimezone(ZoneInfo(zone)).fold)


def set_database_clock(folder, instant):
    (folder / "new-shift").write_text(f"{instant.timestamp() - time.time():f}")
    (folder / "new-shift").replace(folder / "clock-shift")


@pytest.mark.parametrize("zone", ["Europe/London", "America/New_York"])
@in_local_time
def test_neither_a_leap_of_the_clock_nor_a_repeated_hour_without_use_tz_ends_a_lease(
    fleet, tmp_path, zone
):
    change = next_time_clocks_go_back(zone)
    set_database_clock(tmp_path, change - timedelta(minutes=30))
    options = {
        "schedules": [EVERY_SECOND | {"timezone": zone, "allow_overlap": True}],
        "cron_jobs": SHORT_LEASE,
        "SANDBOX_IMPORTS": ["tests.worker.quirks.movable_database_clock"],
        "USE_TZ": False,
        "TIME_ZONE": zone,
    }
    running = Job.objects.enqueue("gated")
    workers = [fleet.start(**options), fleet.start(**options)]
    started(running)
    keep_beating(workers[1], LEASE)

    set_database_clock(tmp_path, change - timedelta(seconds=2))
    wait_until(Job.objects.filter(scheduled_for__gt=change + timedelta(seconds=LEASE)).exists)

    ledger.open_gate()
    assert outcomes(wait_for_status(running, "completed")) == ["completed"]
    assert [worker.stop() for worker in workers] == [0, 0]
    assert not any("stopped sending heartbeats" in worker.output for worker in workers)
    # On a busy machine, a few due times may be covered by a skip instead of a job.
    spans = JobSchedule.objects.get().jobs.order_by("scheduled_for")
    for before, after in pairwise(spans):
        gap = after.scheduled_for - (before.skipped_until or before.scheduled_for)
        assert gap == timedelta(seconds=1)
    assert spans.last().scheduled_for < change + timedelta(minutes=5)


def test_a_job_waits_for_the_worker_that_has_its_handler_but_not_for_ever(fleet):
    known = Job.objects.enqueue("query")
    old = fleet.start(cron_jobs=SHORT_LEASE | {"UNKNOWN_JOB_GRACE": 600})
    old.wait_for_output("No worker has a handler for query")
    new = fleet.start(cron_jobs=SHORT_LEASE, SANDBOX_IMPORTS=HANDLERS)

    wait_for_status(known, "completed")
    assert (known.attempts, known.worker) == (1, row_of(new).name)

    long_ago = datetime.now(UTC) - timedelta(seconds=601)
    unknown = Job.objects.enqueue("nobody_has_it", run_at=long_ago)
    Job.objects.filter(pk=unknown.pk).update(created_at=long_ago)
    wait_for_status(unknown, "failed")
    assert "no worker has a handler named 'nobody_has_it'" in unknown.last_error
    assert unknown.attempts == 0
    assert Worker.objects.alive().count() == 2
