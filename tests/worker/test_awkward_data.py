"""Values that the database or Python refuses must cost one job at most."""

import itertools
import json
import pickle
from contextlib import suppress

import pytest
from django.core.management import call_command
from django.db import connection

from django_cron_jobs.engine.jobs import claim as claiming
from django_cron_jobs.models import Job, JobSchedule
from tests.fleet import wait_for_status, wait_until

from .support import EVERY_SECOND, SHORT_LEASE, only_on


def damage(row, assignment, *parameters):
    with connection.cursor() as cursor:
        table = row._meta.db_table
        cursor.execute(f"UPDATE {table} SET {assignment} WHERE id = {row.pk}", parameters)
    return row


def test_a_job_damaged_by_sql_harms_no_other(fleet):
    unreadable = damage(Job.objects.enqueue("echo"), "payload = %s", f'{{"a": {"9" * 5000}}}')
    overflowing = damage(Job.objects.enqueue("fail"), "retry_delay = 1e12")
    never_claimed = damage(Job.objects.enqueue("echo"), "status = 'processing'")
    healthy = Job.objects.enqueue("echo")

    worker = fleet.start(cron_jobs=SHORT_LEASE)

    assert "does not fit" in wait_for_status(unreadable, "failed").last_error
    assert wait_for_status(overflowing, "failed").attempts == 3
    assert wait_for_status(never_claimed, "completed").attempts == 1
    wait_for_status(healthy, "completed")
    assert worker.stop() == 0


def json_too_deep_to_pickle():
    """How deep that is depends on the version of Python. It can still be parsed."""

    def nested(depth):
        return f'{{"a": {"[" * depth}{"]" * depth}}}'

    with suppress(RecursionError):
        for depth in itertools.count(100, 100):
            pickle.dumps(json.loads(nested(depth)))
    return nested(depth + 200)


@only_on("postgresql")  # The others refuse to store it.
def test_a_payload_too_deep_to_pickle_reaches_its_handler(fleet):
    job = damage(Job.objects.enqueue("echo"), "payload = %s", json_too_deep_to_pickle())

    fleet.run_once()

    assert Job.objects.values_list("status", flat=True).get(pk=job.pk) == "completed"


def test_queues_that_differ_by_a_trailing_space_do_not_trap_a_claim(db):
    Job.objects.enqueue("echo", queue="a")
    damage(Job.objects.enqueue("echo"), "queue = 'a '")

    assert len(claiming.claim("worker", 2)) == 2


@only_on("postgresql")
def test_rows_due_at_infinity_stop_nothing(fleet):
    damage(Job.objects.enqueue("echo", delay=60), "run_at = 'infinity'")
    schedule = JobSchedule.objects.upsert(**EVERY_SECOND)
    worker = fleet.start().wait_until_started()
    damage(schedule, "next_run_at = 'infinity'")

    wait_for_status(Job.objects.enqueue("echo"), "completed")

    assert worker.stop() == 0


@pytest.fixture
def database_in(fleet):
    usual = connection.settings_dict["NAME"]

    def switch_to(name):
        connection.close()
        connection.settings_dict["NAME"] = name

    def create(encoding):
        connection.cursor().execute(
            f"CREATE DATABASE {usual}_narrow ENCODING {encoding} LOCALE 'C' TEMPLATE template0"
        )
        switch_to(f"{usual}_narrow")
        call_command("migrate", "django_cron_jobs", verbosity=0)

    yield create
    switch_to(usual)
    connection.cursor().execute(f"DROP DATABASE IF EXISTS {usual}_narrow WITH (FORCE)")


@only_on("postgresql")
@pytest.mark.parametrize("encoding", ["LATIN1", "SQL_ASCII"])
def test_what_the_databases_encoding_lacks_is_stored_escaped(fleet, database_in, encoding):
    database_in(encoding)
    job, following = Job.objects.enqueue("snowman"), Job.objects.enqueue("echo")

    fleet.start(SANDBOX_IMPORTS=["tests.worker.handlers"])

    wait_until(lambda: Job.objects.filter(status="completed").count() == 2)
    assert wait_for_status(job, "completed").result == r"\u2603"
    assert job.history.get().output == "\\u2603\n"
    assert wait_for_status(following, "completed").result == {}
