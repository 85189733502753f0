"""Many rows, large values, locks and contention."""

import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from django.db import connection, connections, transaction

from django_cron_jobs import health
from django_cron_jobs.db.dialects import dialect_of
from django_cron_jobs.engine.schedules.batches import no_heartbeat
from django_cron_jobs.engine.schedules.fire import fire_batch
from django_cron_jobs.models import Job, JobSchedule, Worker
from tests import rows
from tests.fleet import database_settings, wait_for_status, wait_until
from tests.sandbox import ledger

from .support import (
    EVERY_SECOND,
    HANDLERS,
    SHORT_LEASE,
    on_a_server,
    only_on,
    outcomes,
    with_options,
    with_psycopg3,
)
from .test_listeners import due_schedules


def completed():
    return Job.objects.filter(status="completed").count()


@pytest.mark.parametrize("flags", [[], ["--once"]])
def test_heartbeats_and_jobs_go_on_while_thousands_of_rows_are_armed(fleet, flags):
    due_schedules(6000)
    job = Job.objects.enqueue("echo")
    unarmed = JobSchedule.objects.filter(next_run_at=None)
    seen = set()

    fleet.start(*flags, cron_jobs={"WORKER_TIMEOUT": 0.6})

    def note_progress():
        if left := unarmed.count():
            seen.update(Worker.objects.values_list("heartbeat_at", flat=True))
        return not left

    wait_until(note_progress)
    assert len(seen) > 2
    wait_for_status(job, "completed")


def test_large_payloads_do_not_pile_up_in_the_supervisor(fleet):
    worker = fleet.start("--queue=a", "--queue=b", "--queue=default", concurrency=2)
    wait_for_status(Job.objects.enqueue_many("echo", [{}] * 500)[-1], "completed")
    supervisor = psutil.Process(worker.pid)
    peak = idle = supervisor.memory_info().rss

    with transaction.atomic():
        Job.objects.enqueue_many("note", [{}] * 200)  # These make it prefetch many jobs.
        for queue in "ab":
            Job.objects.enqueue_many("size_of", [{"text": "x" * 1_000_000}] * 50, queue=queue)

    def watch():
        nonlocal peak
        peak = max(peak, supervisor.memory_info().rss)
        return completed() == 800

    wait_until(watch)
    assert peak - idle < 60 * 2**20


def test_schedules_with_large_payloads_fire_a_few_at_a_time(db):
    due_schedules(20, next_run_at=rows.ago(1), payload={"text": "x" * 100_000})

    now = rows.ago(0)
    assert [fire_batch(JobSchedule.objects.all(), no_heartbeat, now) for _ in range(4)] == [
        8,
        8,
        4,
        0,
    ]
    assert {len(job.payload["text"]) for job in Job.objects.all()} == {100_000}


def test_nothing_after_a_handlers_return_runs_it_again(fleet):
    ways = ["huge integer", "unspeakable", "close the driver"]
    jobs = Job.objects.enqueue_many("succeed_awkwardly", [{"how": how} for how in ways])
    long_winded = Job.objects.enqueue("be_long", {"message": 50_000_000}, max_attempts=1)

    worker = fleet.run_once(SANDBOX_IMPORTS=HANDLERS)

    assert [outcomes(job) for job in jobs] == [["completed"]] * 3
    assert "an integer of 16,610 bits" in wait_for_status(jobs[0], "completed").result[0]
    assert len(long_winded.history.get().error) <= 32_000
    assert len(worker.output) < 200_000


@only_on("mysql")
@pytest.mark.parametrize("own_server", [{"max_allowed_packet": "32K"}], indirect=True)
def test_what_is_past_max_allowed_packet_is_stored_shorter(own_server, fleet):
    payloads = [{"result": 500_000}, {"output": 40_000}, {"result": 5}]
    large, loud, small = Job.objects.enqueue_many("be_long", payloads)

    worker = fleet.start(concurrency=3, SANDBOX_IMPORTS=HANDLERS)

    worker.wait_for_output(f"The result of job be_long #{large.pk} is stored shorter")
    assert wait_for_status(large, "completed").result.startswith("[Stored shorter")
    assert "[Stored shorter" in wait_for_status(loud, "completed").history.get().output
    assert wait_for_status(small, "completed").result == "xxxxx"
    assert len(ledger.read("ran")) == 3


@only_on("sqlite")
def test_a_full_disk_shows_as_a_stall_and_the_worker_recovers(fleet):
    jobs = Job.objects.enqueue_many("be_long", [{"output": 450}] * 30, max_attempts=1)
    connection.cursor().execute("VACUUM")
    ledger.open_gate("disk-is-full")
    imports = [*HANDLERS, "tests.worker.quirks.small_disk"]
    fleet.start(cron_jobs=SHORT_LEASE, SANDBOX_IMPORTS=imports)

    problem = wait_until(
        lambda: [p for p in health.check().problems if p.kind == "stalled_workers"]
    )[0]
    assert (problem.kind, problem.status) == ("stalled_workers", "down")
    # A result or a claim may be first to need a new page. The next two tests cover each.
    assert re.search("the database refuses its (results|claims)", str(problem))
    (ledger.folder() / "disk-is-full").unlink()

    assert [outcomes(wait_for_status(job, "completed")) for job in jobs] == [["completed"]] * 30
    wait_until(lambda: health.check().status == "ok")


@only_on("sqlite")
def test_a_result_that_is_always_refused_holds_up_no_other(fleet):
    poison, *others = Job.objects.enqueue_many("echo", [{}] * 5, max_attempts=1)
    connection.cursor().execute(
        "CREATE TRIGGER refuse BEFORE INSERT ON django_cron_jobs_jobattempt "
        f"WHEN NEW.job_id = {poison.pk} BEGIN SELECT RAISE(ABORT, 'not this one'); END"
    )
    try:
        worker = fleet.start(cron_jobs=SHORT_LEASE)
        worker.wait_for_output("cannot be stored, and waits: not this one")
        wait_for_status(others[-1], "completed")
        wait_until(lambda: "the database refuses its results" in str(*health.check().problems[:1]))
    finally:
        connection.cursor().execute("DROP TRIGGER refuse")

    wait_for_status(poison, "completed")
    assert worker.stop() == 0


@only_on("sqlite")
def test_a_worker_whose_claims_are_refused_shows_as_stalled(fleet):
    job = Job.objects.enqueue("echo")
    connection.cursor().execute(
        "CREATE TRIGGER refuse BEFORE UPDATE ON django_cron_jobs_job "
        "BEGIN SELECT RAISE(ABORT, 'no'); END"
    )
    try:
        fleet.start(cron_jobs=SHORT_LEASE)
        problem = wait_until(
            lambda: [p for p in health.check().problems if p.kind == "stalled_workers"]
        )[0]
    finally:
        connection.cursor().execute("DROP TRIGGER refuse")

    assert "the database refuses its claims" in str(problem)
    wait_for_status(job, "completed")
    wait_until(lambda: health.check().status == "ok")


def server_connections():
    sql = {
        "postgresql": "SELECT count(*) FROM pg_stat_activity "
        "WHERE datname = current_database() AND backend_type = 'client backend'",
        "mysql": "SELECT count(*) FROM information_schema.processlist WHERE db = database()",
    }[connection.vendor]
    return dialect_of(connection).execute(sql)[0][0]


def holding_table_lock(table, release):
    """On a connection of its own, until `release` is set."""
    locked = threading.Event()

    def hold():
        with transaction.atomic():
            is_mysql = connection.vendor == "mysql"
            connection.cursor().execute(f"LOCK TABLE {table} {'WRITE' * is_mysql}")
            locked.set()
            release.wait(60)
        connection.close()

    threading.Thread(target=hold).start()
    locked.wait(60)


@on_a_server
def test_a_table_lock_does_not_make_connections_pile_up(fleet):
    worker = fleet.start(cron_jobs={"WORKER_TIMEOUT": 6}, schedules=[EVERY_SECOND])
    wait_until(completed)
    usual, counts, release = server_connections(), [], threading.Event()

    holding_table_lock(Job._meta.db_table, release)
    try:
        until = time.monotonic() + 8  # Four times as long as it waits for one statement.
        wait_until(lambda: counts.append(server_connections()) or time.monotonic() > until)
    finally:
        release.set()

    assert max(counts) <= usual + 2  # The lock's own, and one that is just being replaced.
    wait_for_status(Job.objects.enqueue("echo"), "completed")
    assert worker.stop() == 0


@with_psycopg3
def test_a_job_that_times_out_waiting_for_a_lock_leaves_no_connection_and_can_clean_up(fleet):
    job, release = Job.objects.enqueue("count_groups", timeout=1, max_attempts=1), threading.Event()
    holding_table_lock("auth_group", release)
    try:
        fleet.run_once(SANDBOX_IMPORTS=HANDLERS)
        wait_until(lambda: server_connections() == 2, deadline=20)
    finally:
        release.set()

    assert outcomes(job) == ["timeout"]
    assert ledger.read("cleaned up")[0]["jobs"] == 1


@on_a_server
def test_enqueues_that_race_for_keys_in_autocommit_never_fail(fleet):
    fleet.start(concurrency=2).wait_until_started()
    until = time.monotonic() + 4

    def enqueue(thread):
        try:
            while time.monotonic() < until:
                for key in range(3):
                    Job.objects.enqueue("echo", unique_key=key)
        finally:
            connections.close_all()

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(enqueue, range(8)))

    wait_until(completed)


@only_on("sqlite")
def test_on_stock_sqlite_handlers_that_read_and_then_write_all_complete(fleet):
    Job.objects.enqueue_many("upsert_group", [{"number": n} for n in range(300)], max_attempts=1)

    fleet.run_once(concurrency=4, SANDBOX_IMPORTS=HANDLERS)

    assert completed() == 300


@only_on("sqlite")
@pytest.mark.parametrize(
    ("options", "mode"),
    [
        ({"transaction_mode": "DEFERRED"}, "DEFERRED"),
        ({"init_command": "PRAGMA journal_mode=WAL"}, None),
    ],
)
def test_a_projects_own_choice_for_sqlite_is_respected(fleet, options, mode):
    job = Job.objects.enqueue("upsert_group", {"number": 1}, max_attempts=9)
    try:
        fleet.start(database=with_options(**options), SANDBOX_IMPORTS=HANDLERS)
        assert wait_for_status(job, "completed").result == mode
    finally:
        fleet.close()
        connection.close()
        connection.cursor().execute("PRAGMA journal_mode=DELETE")


def test_with_autocommit_off_the_worker_and_the_command_commit_their_own_work(fleet):
    off = {"database": database_settings(AUTOCOMMIT=False)}
    rows.schedule()

    assert fleet.manage("jobs", "trigger", "nightly", **off).finish() == 0
    fleet.run_once(**off)

    assert outcomes(Job.objects.get()) == ["completed"]


@pytest.mark.any_database
def test_too_low_a_limit_on_threads_gets_a_short_message(fleet):
    worker = fleet.start(SANDBOX_IMPORTS=["tests.worker.quirks.few_threads"])

    assert worker.finish() == 1
    assert "cannot start a thread" in worker.output
    assert "Traceback" not in worker.output
