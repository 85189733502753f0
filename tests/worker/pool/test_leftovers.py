"""Once an attempt is on record, nothing of it still runs."""

import time

import psutil
import pytest
from django.contrib.auth.models import Group
from django.db import connection, transaction

from django_cron_jobs.models import Job, Worker
from tests.fleet import is_running, wait_for_status, wait_until
from tests.sandbox import ledger
from tests.worker.support import (
    LEASE,
    SHORT_LEASE,
    both_start_methods,
    keep_beating,
    on_a_server,
    outcomes,
    started,
    through,
)

from .test_clean_start import MESSY, results, run


def output_of(job):
    return job.history.get().output


def is_waiting(job):
    return Job.objects.filter(pk=job.pk, live_output__contains="[Waiting for what").exists()


@pytest.mark.any_database
@pytest.mark.parametrize("what", ["thread", "executor", "subprocess", "orphan"])
def test_what_a_handler_leaves_running_is_waited_for(fleet, what):
    job, following = Job.objects.enqueue("leave", {"what": what}), Job.objects.enqueue("echo")
    worker = fleet.start(SANDBOX_IMPORTS=MESSY)
    wait_until(lambda: is_waiting(job))
    assert outcomes(job) == []

    ledger.open_gate()

    wait_for_status(job, "completed")
    assert (ledger.folder() / "late").exists()
    assert output_of(job).endswith("]\nlate\n")
    assert output_of(wait_for_status(following, "completed")) == ""
    assert "Job leave left" in worker.output


@pytest.mark.any_database
@both_start_methods
def test_what_is_not_waited_for_ends_with_its_job(fleet):
    ways = [
        ("thread", "return", "completed", "[Ended what the handler left running: the job's time"),
        ("session", "return", "completed", "[Ended what the handler left running: the job's time"),
        ("daemon", "return", "completed", "[Ending what the handler left running: the thread dae"),
        ("orphan", "raise", "failed", "[Ending what the handler left running: a subprocess]"),
        ("session", "hang", "timeout", ""),
        ("orphan", "crash", "crashed", ""),
    ]
    jobs = [
        Job.objects.enqueue("leave", {"what": what, "then": then}, timeout=2, max_attempts=1)
        for what, then, *_ in ways
    ]

    fleet.start(concurrency=3, SANDBOX_IMPORTS=MESSY)

    for job, (*_, outcome, note) in zip(jobs, ways, strict=True):
        assert wait_until(lambda job=job: outcomes(job)) == [outcome]
        assert not is_running(started(job)["left"])
        assert note in output_of(job)


@pytest.mark.any_database
def test_a_helper_that_ends_with_its_input_and_a_passing_thread_hold_nothing_up(fleet):
    _, (job, *_) = run(fleet, ("leave", {"what": "helper"}), *[("use_async_to_sync", {})] * 3)

    assert "Ended" not in output_of(job)
    assert len(set(results("use_async_to_sync"))) == 1


@pytest.mark.any_database
@both_start_methods
def test_a_detached_subprocess_ends_with_a_killed_worker(fleet):
    job = Job.objects.enqueue("leave", {"what": "orphan", "then": "hang"})
    worker = fleet.start(SANDBOX_IMPORTS=MESSY)
    detached = started(job)["left"]

    worker.kill()

    wait_until(lambda: not is_running(detached))


def statements_like(text):
    running = "SELECT info FROM information_schema.processlist"
    if connection.vendor == "postgresql":
        running = "SELECT pg_stat_clear_snapshot(); SELECT query FROM pg_stat_get_activity(NULL)"
    with connection.cursor() as cursor:
        for statement in running.split(";"):
            cursor.execute(statement)
        return [sql for (sql,) in cursor.fetchall() if sql == text]


@on_a_server
@pytest.mark.parametrize("how", ["cancelled", "crashed"])
def test_a_statement_that_waits_for_a_lock_ends_before_the_outcome_is_recorded(fleet, how):
    group = Group.objects.create(name="contested")
    update = f"UPDATE auth_group SET name = 'late' WHERE id = {group.pk} /* {fleet.folder} */"
    job = Job.objects.enqueue("sql", {"statement": update}, max_attempts=1)
    holder = connection.copy()
    holder.set_autocommit(False)
    holder.cursor().execute("SELECT id FROM auth_group FOR UPDATE")
    try:
        fleet.start(SANDBOX_IMPORTS=MESSY)
        wait_until(lambda: statements_like(update))
        if how == "cancelled":
            job.cancel()
        else:
            psutil.Process(started(job)["pid"]).kill()
        assert wait_until(lambda: outcomes(job)) == [how]
    finally:
        holder.close()

    with transaction.atomic():
        assert Group.objects.select_for_update().get().name == "contested"


def ticks():
    return (ledger.folder() / "ticks").read_text().split()


def is_frozen(pid):
    return psutil.Process(pid).status() == psutil.STATUS_STOPPED


@on_a_server
@pytest.mark.parametrize(("name", "key"), [("tick", None), ("tick_unlimited", "key")])
def test_a_cut_off_workers_exclusive_job_does_not_go_on_beside_its_retry(fleet, proxy, name, key):
    job = Job.objects.enqueue(name, unique_key=key)
    fleet.start(database=through(proxy), cron_jobs=SHORT_LEASE, SANDBOX_IMPORTS=MESSY)
    first = started(job)["pid"]
    fleet.start(cron_jobs=SHORT_LEASE, SANDBOX_IMPORTS=MESSY)

    proxy.freeze()
    started(job, times=2)
    wait_until(lambda: ticks().count("2") > 20)
    proxy.thaw()
    wait_until(lambda: not is_running(first))
    ledger.open_gate()

    assert outcomes(wait_for_status(job, "completed")) == ["lost", "completed"]
    assert ticks() == sorted(ticks())


@on_a_server
def test_an_outage_costs_an_exclusive_job_no_attempt_and_none_of_its_timeout(fleet, proxy):
    job = Job.objects.enqueue("tick", timeout=6)
    fleet.start(database=through(proxy), cron_jobs=SHORT_LEASE, SANDBOX_IMPORTS=MESSY)
    began = started(job)

    proxy.freeze()
    wait_until(lambda: is_frozen(began["pid"]))
    wait_until(lambda: time.time() > began["at"] + 6)
    ledger.open_gate()
    proxy.thaw()

    assert outcomes(wait_for_status(job, "completed")) == ["completed"]


@on_a_server
def test_a_lock_that_holds_up_heartbeats_does_not_keep_a_job_frozen(fleet):
    """The job itself may hold that lock, as a backup does."""
    job = Job.objects.enqueue("tick")
    worker = fleet.start(cron_jobs=SHORT_LEASE, SANDBOX_IMPORTS=MESSY)
    began = started(job)

    with transaction.atomic():
        lease_ends = Worker.objects.select_for_update().get().expires_at.timestamp()
        wait_until(lambda: time.time() > lease_ends + LEASE)
        before = len(ticks())
        wait_until(lambda: len(ticks()) > before + 10)

    keep_beating(worker, LEASE)
    assert not is_frozen(began["pid"])
