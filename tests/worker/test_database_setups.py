"""Poolers, pools and routers change nothing."""

from django_cron_jobs.engine.jobs import claim as claiming
from django_cron_jobs.models import Job, JobSchedule
from tests.fleet import database_settings, wait_for_status, wait_until
from tests.sandbox import ledger
from tests.servers.postgres import PgBouncer

from .support import (
    EVERY_SECOND,
    HANDLERS,
    SHORT_LEASE,
    both_start_methods,
    only_on,
    outcomes,
    started,
    through,
    with_options,
    with_psycopg3,
)


def check_a_full_cycle(fleet, *arguments, **options):
    """Fires, runs, retries, cancels, rescues and signs off, with no database error on the way."""
    orphan = Job.objects.enqueue("query")
    claiming.claim_by_id("a worker that has vanished", [orphan.pk])
    quick = Job.objects.enqueue_many("query", [{}] * 50)
    flaky = Job.objects.enqueue("fail", {"times": 1}, retry_delay=0.1)
    options |= {"schedules": [EVERY_SECOND], "cron_jobs": SHORT_LEASE, "SANDBOX_IMPORTS": HANDLERS}

    worker = fleet.start(*arguments, **options)

    assert outcomes(wait_for_status(orphan, "completed")) == ["lost", "completed"]
    assert outcomes(wait_for_status(flaky, "completed")) == ["failed", "completed"]
    assert {wait_for_status(job, "completed").result for job in quick} == {1}
    wait_until(lambda: JobSchedule.objects.get().run_count)
    unwanted = Job.objects.enqueue("gated")
    started(unwanted)
    unwanted.cancel()
    wait_for_status(unwanted, "cancelled")
    assert worker.stop() == 0
    assert JobSchedule.objects.get().run_count == len(ledger.read("ran"))
    assert "Database trouble" not in worker.output


@only_on("postgresql")
def test_pgbouncer_in_transaction_mode(fleet, database_url):
    with PgBouncer(database_url, default_pool_size=2) as pooler:
        check_a_full_cycle(fleet, database=through(pooler))


@with_psycopg3
@both_start_methods
def test_djangos_own_pool(fleet):
    check_a_full_cycle(fleet, database=with_options(pool={"min_size": 1, "max_size": 1}))


def test_a_router_with_a_replica_sees_only_the_write_alias_used(fleet, tmp_path):
    unusable = {"ENGINE": "django.db.backends.sqlite3", "NAME": str(tmp_path / "no/such.db")}

    check_a_full_cycle(
        fleet,
        "--skip-checks",
        DATABASES={"default": unusable, "replica": unusable, "jobs": database_settings()},
        DATABASE_ROUTERS=["tests.worker.quirks.router.ReplicaRouter"],
    )


@with_psycopg3
def test_under_psycopg_3_1_the_worker_polls_and_says_so(fleet):
    worker = fleet.start(SANDBOX_IMPORTS=["tests.worker.quirks.old_psycopg"]).wait_until_started()

    wait_for_status(Job.objects.enqueue("echo"), "completed")

    assert "polled because notifications need psycopg 3.2" in worker.output
    assert "Traceback" not in worker.output
