"""The database goes away, goes silent, or is locked."""

import subprocess
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest
from django.contrib.auth.models import Group
from django.db import connection, transaction

from django_cron_jobs.engine.jobs.save import save_start_times
from django_cron_jobs.models import Job, JobAttempt, JobSchedule, Worker
from tests.fleet import DEADLINE, is_running, wait_for_status, wait_until
from tests.sandbox import ledger

from .support import (
    EVERY_SECOND,
    HANDLERS,
    LEASE,
    SHORT_LEASE,
    keep_beating,
    on_a_server,
    only_on,
    outcomes,
    row_of,
    started,
    through,
    with_options,
    with_psycopg3,
)

TROUBLE, RECOVERY = "Database trouble", "The database works again"


@on_a_server
def test_a_restart_longer_than_the_lease_loses_no_result_and_is_logged_once(own_server, fleet):
    ends_meanwhile = Job.objects.enqueue("gated", {"gate": "a"}, max_attempts=1)
    outlasts_it = Job.objects.enqueue("gated", {"gate": "b"}, max_attempts=1)
    workers = [fleet.start(cron_jobs=SHORT_LEASE) for _ in range(2)]
    started(ends_meanwhile), started(outlasts_it)
    keep_beating(workers[0], LEASE)  # From now on it would rescue a silent worker's jobs.

    connection.close()
    own_server.crash()
    ledger.open_gate("a")
    latecomer = fleet.start(cron_jobs=SHORT_LEASE).wait_for_output(TROUBLE)
    time.sleep(1.25 * LEASE)
    own_server.start()

    keep_beating(latecomer, 1.5 * LEASE)
    ledger.open_gate("b")
    for job in ends_meanwhile, outlasts_it:
        assert outcomes(wait_for_status(job, "completed")) == ["completed"]
    for worker in *workers, latecomer:
        assert worker.stop() == 0
        assert (worker.output.count(TROUBLE), worker.output.count(RECOVERY)) == (1, 1)
        assert "stopped sending heartbeats" not in worker.output


@on_a_server
def test_timeouts_fire_while_the_database_is_silent_and_the_worker_recovers(fleet, proxy):
    job = Job.objects.enqueue("gated", timeout=2, max_attempts=1)
    worker = fleet.start(database=through(proxy), cron_jobs=SHORT_LEASE)
    pid = started(job)["pid"]

    proxy.freeze()
    wait_until(lambda: not is_running(pid))
    worker.wait_for_output(TROUBLE)
    assert outcomes(job) == []
    proxy.thaw()

    assert outcomes(wait_for_status(job, "failed")) == ["timeout"]
    wait_for_status(Job.objects.enqueue("echo"), "completed")


@on_a_server
def test_a_connection_that_dies_silently_is_replaced_before_the_lease_runs_out(fleet, proxy):
    worker = fleet.start(database=through(proxy), cron_jobs={"WORKER_TIMEOUT": 9})
    worker.wait_until_started()
    silent_proxy = SimpleNamespace(flowing=threading.Event(), trap=None, freezes_at=None)

    try:
        for link in list(proxy.links):
            link.proxy = silent_proxy
        before = row_of(worker)
        # Not merely later: one more heartbeat may have been on its way.
        renewed = Worker.objects.filter(heartbeat_at__gt=before.heartbeat_at + timedelta(seconds=3))
        after = wait_until(renewed.first)
        worker.wait_for_output(RECOVERY)
    finally:
        silent_proxy.flowing.set()

    assert after.heartbeat_at < before.expires_at


@on_a_server
def test_a_worker_that_must_stop_with_a_result_it_cannot_write_exits_non_zero(fleet, proxy):
    job = Job.objects.enqueue("gated")
    worker = fleet.start(database=through(proxy), cron_jobs=SHORT_LEASE | {"SHUTDOWN_GRACE": 0})
    started(job)

    proxy.freeze()

    assert worker.stop() == 1
    assert "The database cannot be used" in worker.output
    assert "Traceback" not in worker.output


@on_a_server
def test_a_stopping_worker_holds_a_result_for_as_long_as_its_grace_lasts(fleet, proxy):
    job = Job.objects.enqueue("gated")
    worker = fleet.start(database=through(proxy), cron_jobs=SHORT_LEASE | {"SHUTDOWN_GRACE": 600})
    started(job)

    proxy.freeze()
    ledger.open_gate()
    worker.terminate()
    worker.wait_for_output(TROUBLE)
    with pytest.raises(subprocess.TimeoutExpired):
        worker.wait(7)  # Without the grace, its last try would be over by then.
    proxy.thaw()

    assert worker.finish() == 0
    assert outcomes(job) == ["completed"]


@on_a_server
def test_a_commit_whose_answer_is_lost_takes_effect_once(fleet, proxy):
    quote = connection.ops.quote_name
    claim = proxy.lose_answer(after=f"{quote('token')} = ".encode())
    job = Job.objects.enqueue("gated", max_attempts=1)
    # After a notification, PostgreSQL claims without a COMMIT. The next test covers that.
    worker = fleet.start(database=through(proxy), cron_jobs={"NOTIFY": False})
    started(job)
    assert claim.is_set()

    finish = proxy.lose_answer(after=f"INSERT INTO {quote(JobAttempt._meta.db_table)}".encode())
    ledger.open_gate()
    worker.wait_for_output("is on record already")
    assert finish.is_set()

    assert wait_for_status(job, "completed").attempts == 1
    assert outcomes(job) == ["completed"]
    assert len(ledger.read("started")) == 1


@with_psycopg3
def test_a_claim_in_one_statement_whose_answer_is_lost_runs_its_job_once(fleet, proxy):
    worker = fleet.start(database=through(proxy)).wait_until_started()
    wait_for_status(Job.objects.enqueue("note"), "completed")  # Its start-up is over after this.

    def run_a_job():  # A poll may find it before its notification does, so it can take several.
        job = wait_for_status(Job.objects.enqueue("note", max_attempts=1), "completed")
        assert (job.attempts, outcomes(job), len(ledger.read("ran", job))) == (1, ["completed"], 1)
        return claim.is_set()

    claim = proxy.lose_answer(after=b"attempts = attempts + 1", autocommits=True)
    wait_until(run_a_job, "a claim in one statement")
    worker.wait_for_output(TROUBLE)


@on_a_server
def test_a_row_that_somebody_keeps_locked_delays_its_result_and_nothing_else(fleet):
    job, following = Job.objects.enqueue("gated"), Job.objects.enqueue("note")
    worker = fleet.start(cron_jobs=SHORT_LEASE)
    started(job)

    with transaction.atomic():
        Job.objects.select_for_update().get(pk=job.pk)
        ledger.open_gate()
        worker.wait_for_output("its result waits")
        wait_for_status(following, "completed")
        keep_beating(worker, LEASE)

    assert outcomes(wait_for_status(job, "completed")) == ["completed"]
    assert worker.output.count("its result waits") == 1


@on_a_server
@pytest.mark.parametrize("needs", ["arming", "a deploy"])
def test_a_locked_schedule_holds_up_no_other(fleet, needs):
    locked = {"name": "locked", "job_name": "echo", "cron": "@yearly"}
    row = JobSchedule.objects.filter(pk=JobSchedule.objects.upsert(**locked).pk)
    declared = [EVERY_SECOND]
    if needs == "arming":
        row.update(next_run_at=None)
    else:
        declared.append(locked | {"description": "new"})
    done = row.filter(next_run_at__isnull=False, description=declared[-1].get("description", ""))

    with transaction.atomic():
        row.select_for_update().get()
        fleet.start(schedules=declared)
        wait_until(lambda: Job.objects.filter(schedule_name="pulse", status="completed")[1:])
        assert not done.exists()

    wait_until(done.exists)


@on_a_server
def test_noting_that_jobs_have_begun_passes_over_a_locked_one(fleet):
    locked, free = Job.objects.enqueue_many("echo", [{}] * 2)

    def note():
        save_start_times({job.pk: job.run_at for job in (locked, free)})
        connection.close()

    with ThreadPoolExecutor(1) as elsewhere, transaction.atomic():
        Job.objects.select_for_update().get(pk=locked.pk)
        elsewhere.submit(note).result(DEADLINE)

    assert list(Job.objects.exclude(started_at=None)) == [free]


@on_a_server
def test_a_result_is_stored_whole_although_several_writes_lose_their_connection(fleet):
    job = Job.objects.enqueue("be_long", {"result": 5000})

    fleet.start(SANDBOX_IMPORTS=[*HANDLERS, "tests.worker.quirks.cut_while_recording"])

    assert wait_for_status(job, "completed").result == "x" * 5000
    assert len(ledger.read("cut")) == 3


@only_on("postgresql")
def test_a_connection_that_goes_silent_while_django_sets_it_up_is_replaced(fleet, proxy):
    proxy.freezes_at = b"Asia/Tokyo"
    database = through(proxy) | {"TIME_ZONE": "Asia/Tokyo"}
    worker = fleet.start("--skip-checks", database=database, cron_jobs=SHORT_LEASE)

    worker.wait_for_output(TROUBLE)
    proxy.freezes_at = None
    proxy.thaw()

    worker.wait_until_started()


@on_a_server
def test_a_duplicate_enqueue_in_an_open_transaction_does_not_hold_up_the_holder(fleet):
    job = Job.objects.enqueue("gated", unique_key="k")
    fleet.start()
    started(job)

    with transaction.atomic():
        Group.objects.create(name="an earlier write")
        assert not Job.objects.enqueue("gated", unique_key="k").created
        ledger.open_gate()
        wait_for_status(job, "completed")


@on_a_server
@pytest.mark.parametrize("longest_due", ["keyed", "pulse"])
def test_a_key_taken_in_an_open_transaction_holds_up_only_the_schedule_with_that_key(
    fleet, longest_due
):
    key = uuid.uuid4()  # InnoDB can lock more for a key just released: see docs/guarantees.md.
    JobSchedule.objects.upsert(**EVERY_SECOND | {"name": "keyed", "unique_key": key})
    JobSchedule.objects.upsert(**EVERY_SECOND, allow_overlap=True)
    JobSchedule.objects.update(next_run_at=datetime(2020, 1, 2, tzinfo=UTC))
    JobSchedule.objects.filter(name=longest_due).update(
        next_run_at=datetime(2020, 1, 1, tzinfo=UTC)
    )

    with transaction.atomic():
        Job.objects.enqueue("note", unique_key=key)
        fleet.start(cron_jobs=SHORT_LEASE)
        wait_until(lambda: Job.objects.filter(schedule_name="pulse", status="completed")[1:])
        assert not Job.objects.filter(schedule_name="keyed").exists()

    wait_until(Job.objects.filter(schedule_name="keyed", status="completed").exists)


@only_on("sqlite")
def test_three_workers_sit_out_a_handler_that_holds_the_write_lock_for_ten_seconds(fleet):
    workers = [fleet.start(cron_jobs=SHORT_LEASE, SANDBOX_IMPORTS=HANDLERS) for _ in range(3)]
    gated = Job.objects.enqueue_many("gated", [{}] * 2)
    for job in gated:
        started(job)
    for worker in workers:
        row_of(worker)
    keep_beating(workers[-1], LEASE)

    with transaction.atomic():
        lock_holder = Job.objects.enqueue("hold_write_lock", {"seconds": 10})
        quick = Job.objects.enqueue_many("note", [{}] * 30)
    started(lock_holder)
    ledger.open_gate()

    for job in lock_holder, *gated, *quick:
        assert outcomes(wait_for_status(job, "completed")) == ["completed"]
    assert sorted(entry["job"] for entry in ledger.read("ran")) == [job.pk for job in quick]
    assert [worker.stop() for worker in workers] == [0, 0, 0]
    assert all(worker.output.count("database is locked") == 1 for worker in workers)


@on_a_server
def test_a_statement_that_timed_out_has_freed_its_locks(fleet):
    # Not SLEEP() on MySQL and MariaDB: unlike a real statement, it notices a client that has gone.
    sql = "SELECT BENCHMARK(2000000000, MD5(name)) FROM auth_group"
    if connection.vendor == "postgresql":
        sql = "SELECT pg_sleep(60)"
    Group.objects.create(name="contested")
    job = Job.objects.enqueue("slow_sql", {"sql": sql}, timeout=2, max_attempts=1)

    fleet.run_once(SANDBOX_IMPORTS=HANDLERS)

    assert outcomes(job) == ["timeout"]
    assert ledger.read("started")
    with transaction.atomic():
        assert Group.objects.select_for_update(skip_locked=True).exists()


@on_a_server
@pytest.mark.parametrize("kept", ["persistent", pytest.param("pool", marks=with_psycopg3)])
def test_a_connection_that_died_between_two_jobs_costs_no_attempt(fleet, proxy, kept):
    database = {
        "persistent": through(proxy) | {"CONN_MAX_AGE": None},
        "pool": through(proxy, pool={"min_size": 1, "max_size": 1}),
    }[kept]
    fleet.start(database=database, SANDBOX_IMPORTS=HANDLERS)
    wait_for_status(Job.objects.enqueue("query"), "completed")

    proxy.cut()

    assert outcomes(wait_for_status(Job.objects.enqueue("query"), "completed")) == ["completed"]


@only_on("mysql")
def test_a_wait_timeout_shorter_than_the_workers_pauses_goes_unnoticed(fleet):
    database = with_options(init_command="SET wait_timeout = 1") | {"CONN_MAX_AGE": None}
    rarely = {"POLL_INTERVAL": 2, "WORKER_TIMEOUT": 12}
    first = Job.objects.enqueue("query")
    worker = fleet.start(database=database, cron_jobs=rarely, SANDBOX_IMPORTS=HANDLERS)
    wait_for_status(first, "completed")

    second = Job.objects.enqueue("query", delay=3)

    assert outcomes(wait_for_status(second, "completed")) == ["completed"]
    assert TROUBLE not in worker.output
