"""More slots than the database has connections."""

import secrets

import pytest
from django.db import OperationalError, connection

from django_cron_jobs import health
from django_cron_jobs.db.dialects import dialect_of
from django_cron_jobs.models import Job, JobAttempt
from tests.fleet import database_settings, wait_for_status, wait_until
from tests.sandbox import ledger

from .support import HANDLERS, on_a_server, outcomes

pytestmark = on_a_server
MOST = 10


@pytest.fixture
def limited_user(fleet):
    """The settings of a user who may have only MOST connections."""
    name, execute = f"few_{secrets.token_hex(4)}", dialect_of(connection).execute
    if connection.vendor == "postgresql":
        execute(f"CREATE ROLE {name} LOGIN CONNECTION LIMIT {MOST}")
        execute(f"GRANT pg_read_all_data, pg_write_all_data TO {name}")
    else:
        name_at_host = f"{name}@'127.0.0.1'"
        execute(f"CREATE USER {name_at_host} WITH MAX_USER_CONNECTIONS {MOST}")
        execute(f"GRANT ALL ON {connection.settings_dict['NAME']}.* TO {name_at_host}")
    yield database_settings(USER=name, PASSWORD="")
    execute(f"DROP USER {name if connection.vendor == 'postgresql' else name_at_host}")


@pytest.fixture
def site(limited_user):
    """Opens connections as that user, until the test ends."""
    opened = []

    def connect():
        other = connection.copy()
        other.settings_dict |= {"USER": limited_user["USER"], "PASSWORD": ""}
        other.ensure_connection()
        opened.append(other)
        return other

    yield connect
    for each in opened:
        each.close()


def reasons():
    return [problem.kind for problem in health.check().problems]


@pytest.mark.parametrize("max_attempts", [1, 3])
def test_a_worker_slows_down_leaves_room_and_says_so(fleet, limited_user, site, max_attempts):
    Job.objects.enqueue_many("query_then_wait", [{}] * 25, max_attempts=max_attempts)
    worker = fleet.start(concurrency=14, database=limited_user, SANDBOX_IMPORTS=HANDLERS)

    worker.wait_for_output("short of connections")
    wait_until(lambda: "throttled_workers" in reasons())
    site()
    assert 1 < len(ledger.read("started")) < MOST

    ledger.open_gate()
    wait_until(lambda: Job.objects.filter(status="completed").count() == 25)
    assert JobAttempt.objects.count() == 25


def test_a_job_that_is_refused_waits_and_then_gets_its_attempt_back(fleet, limited_user, site):
    settings = {"database": limited_user, "cron_jobs": {"WORKER_TIMEOUT": 2, "NOTIFY": False}}
    fleet.start(**settings, SANDBOX_IMPORTS=HANDLERS).wait_until_started()
    taken = []
    with pytest.raises(OperationalError):
        taken.extend(site() for _ in range(MOST))
    ledger.open_gate()
    job = Job.objects.enqueue("query_then_wait", max_attempts=2)

    wait_until(lambda: len(outcomes(job)) >= 2)
    taken[0].close()

    assert wait_for_status(job, "completed").attempts == 1


def test_jobs_that_use_no_connection_are_not_held_back(fleet, limited_user):
    Job.objects.enqueue_many("gated", [{}] * 12)
    fleet.start(concurrency=12, database=limited_user)

    wait_until(lambda: len(ledger.read("started")) == 12)
