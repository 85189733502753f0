"""What the tests of the worker's faults share."""

import signal
from datetime import timedelta

import dj_database_url
import psutil
import pytest
from django.db import connection

from django_cron_jobs.db.dialects import dialect_of
from django_cron_jobs.models import Worker
from tests.fleet import database_settings, wait_until
from tests.sandbox import ledger

LEASE = 2
SHORT_LEASE = {"WORKER_TIMEOUT": LEASE}
HANDLERS = ["tests.worker.handlers"]
EVERY_SECOND = {"name": "pulse", "job_name": "note", "cron": "* * * * * *"}


def only_on(*vendors):
    return pytest.mark.skipif(connection.vendor not in vendors, reason=f"Only on {vendors}")


# For what depends on how a child starts: what it inherits, its signals, its streams and its exit.
both_start_methods = pytest.mark.parametrize(
    "start_method", ["fork", pytest.param("spawn", marks=pytest.mark.any_database)]
)
on_a_server = only_on("postgresql", "mysql")
is_psycopg2 = dialect_of(connection).is_psycopg2
with_psycopg3 = pytest.mark.skipif(
    connection.vendor != "postgresql" or is_psycopg2, reason="Needs psycopg 3"
)
in_local_time = pytest.mark.skipif(is_psycopg2, reason="A check refuses psycopg2 outside UTC")


def with_options(**options):
    """The test database's settings, with more OPTIONS."""
    return database_settings(OPTIONS=connection.settings_dict["OPTIONS"] | options)


def through(middleman, **options):
    """The test database's settings, by way of a proxy or a pooler."""
    parsed = dj_database_url.parse(middleman.url)
    return with_options(**parsed.get("OPTIONS", {}), **options) | {"PORT": parsed["PORT"]}


def started(job, times=1):
    """Wait until a job has begun that often, and return the ledger's entry for the last."""
    return wait_until(lambda: ledger.read("started", job)[times - 1 :], f"{job} to start")[0]


def outcomes(job):
    return list(job.history.values_list("outcome", flat=True))


def row_of(process):
    return wait_until(Worker.objects.filter(pid=process.pid).first, "the worker's row")


def keep_beating(process, seconds):
    """Wait until a worker has sent heartbeats for that much longer."""
    until = row_of(process).heartbeat_at + timedelta(seconds=seconds)
    wait_until(lambda: row_of(process).heartbeat_at >= until, f"{seconds} s of heartbeats")


def is_frozen(process):
    return psutil.Process(process.pid).status() == psutil.STATUS_STOPPED


def freeze(process):
    """SIGSTOP a worker, though not while it has SQLite's one lock."""
    with connection.cursor() as cursor:
        cursor.execute("BEGIN EXCLUSIVE" if connection.vendor == "sqlite" else "BEGIN")
        process.send_signal(signal.SIGSTOP)
        wait_until(lambda: is_frozen(process))
        cursor.execute("COMMIT")
