"""Saved work through real kills, timeouts, cancels, deploys and rescues."""

import time

import pytest
from django.contrib.auth.models import Group
from django.db import connection, transaction

from django_cron_jobs import JobStopped, step
from django_cron_jobs.db.dialects import dialect_of
from django_cron_jobs.engine.jobs import claim as claiming
from django_cron_jobs.engine.jobs import rescue
from django_cron_jobs.engine.jobs.finish import finish
from django_cron_jobs.engine.jobs.journal import Journal
from django_cron_jobs.handlers import execution
from django_cron_jobs.handlers.context import JobContext, current
from django_cron_jobs.models import Job, JobStep, Worker
from django_cron_jobs.util import clock
from django_cron_jobs.util.masking import NO_SECRETS
from tests.engine.test_firing_races import in_another_connection
from tests.fleet import wait_for_status, wait_until
from tests.sandbox import ledger
from tests.worker.support import on_a_server, only_on, outcomes, started, with_options

from .support import credit, credits, enqueue, fresh, users

HANDLERS = {"SANDBOX_IMPORTS": ["tests.durable.handlers"]}
LEVELS = {"postgresql": [2, 3, 4], "mysql": ["read committed", "repeatable read", "serializable"]}


def at_level(level):
    options = {"isolation_level": level}
    is_mariadb = connection.vendor == "mysql" and connection.mysql_is_mariadb
    if is_mariadb and dialect_of(connection).execute("SHOW VARIABLES LIKE 'innodb_snapshot_is%'"):
        options["init_command"] = "SET innodb_snapshot_isolation = ON"
    return with_options(**options)


def test_an_atomic_job_ends_as_its_commit_did(fleet):
    users(1)
    jobs = {
        (mishap, after): Job.objects.enqueue(
            "pay", {"mishap": mishap, "is_after_commit": after}, timeout=1
        )
        for mishap in ("kill", "hang", "swallow")
        for after in (False, True)
    }

    fleet.run_once(**HANDLERS)

    for (_, after), job in jobs.items():
        assert (fresh(job).status, job.result) == (
            ("completed", "paid") if after else ("failed", None)
        )
    assert credits() == [3]


def test_an_atomic_job_that_had_committed_is_completed_by_its_rescuer_or_a_cancel(fleet):
    users(1)
    cancelled, orphan = Job.objects.enqueue_many(
        "pay", [{"mishap": "hang", "is_after_commit": True}] * 2
    )
    worker = fleet.start(concurrency=2, **HANDLERS)
    started(cancelled), started(orphan)

    assert cancelled.cancel()
    wait_for_status(cancelled, "completed")
    worker.kill()
    worker.wait()
    Worker.objects.update(state="lost")
    rescue.rescue_orphans(clock.now())

    assert (fresh(orphan).result, outcomes(orphan), credits()) == ("paid", ["completed"], [2])


@on_a_server
@pytest.mark.parametrize("level", LEVELS.get(connection.vendor, [None]))
def test_live_progress_does_not_trip_the_fence_at_any_isolation_level(fleet, level):
    users(1)
    job = Job.objects.enqueue("slow_to_pay")
    fleet.start(database=at_level(level), **HANDLERS)

    wait_until(lambda: fresh(job).progress)
    ledger.open_gate()

    assert (outcomes(wait_for_status(job, "completed")), credits()) == (["completed"], [1])


@pytest.fixture(params=LEVELS.get(connection.vendor, [None]))
def level(request, transactional_db):
    usual = connection.settings_dict["OPTIONS"]
    connection.close()
    if request.param:
        connection.settings_dict["OPTIONS"] = at_level(request.param)["OPTIONS"]
    yield
    connection.close()
    connection.settings_dict["OPTIONS"] = usual


def execute(claim):
    token = current.set(None)
    try:
        return execution.execute(JobContext(claim, NO_SECRETS, Journal))
    finally:
        current.reset(token)


@pytest.mark.parametrize("is_claimed_again", [False, True])
def test_an_attempt_that_has_lost_its_claim_commits_nothing(level, is_claimed_again):
    users(1)

    def take_over():
        rescue.rescue_orphans(clock.now())
        if is_claimed_again:
            assert claiming.claim("second", 1)

    def pay():
        credit()
        if connection.vendor != "sqlite":  # There, this transaction keeps everybody else out.
            in_another_connection(take_over)

    def handler():
        if connection.vendor == "sqlite":
            take_over()
        step("pay", pay, atomic=True)

    enqueue(handler)
    report, error = execute(*claiming.claim("first", 1))

    assert isinstance(error, JobStopped)
    assert (credits(), JobStep.objects.count(), finish([report])) == ([0], 0, [])


@on_a_server
def test_nobody_ends_an_attempt_between_its_fence_and_its_commit(level):
    def handler():
        with transaction.atomic():
            step("first", int)
            in_another_connection(lambda: rescue.rescue_orphans(clock.now()))

    job = enqueue(handler)
    finish([execute(*claiming.claim("first", 1))[0]])

    assert outcomes(job) == ["completed"]


def test_a_deploy_hands_a_job_back_at_its_next_save(fleet):
    job = Job.objects.enqueue("crawl", {"count": 40, "seconds": 0.05})
    worker = fleet.start(cron_jobs={"SHUTDOWN_GRACE": 600}, **HANDLERS)
    wait_until(lambda: ledger.read("visited"))

    assert worker.stop() == 0
    assert (fresh(job).status, job.attempts, job.last_error) == ("pending", 0, "")
    fleet.run_once(**HANDLERS)

    assert [each["number"] for each in ledger.read("visited")] == list(range(40))
    assert (fresh(job).result, outcomes(job)) == (40, ["interrupted", "completed"])


@pytest.mark.any_database
def test_the_timeout_counts_from_the_latest_progress(fleet):
    loop = Job.objects.enqueue("crawl", {"count": 25, "seconds": 0.1}, timeout=1.5)
    steps = Job.objects.enqueue("stages", {"seconds": 0.5}, timeout=1.5, max_attempts=1)

    fleet.run_once(concurrency=2, **HANDLERS)

    assert outcomes(loop) == ["completed"]
    assert (outcomes(steps), fresh(steps).current_step, steps.steps.count()) == (
        ["timeout"],
        "stuck",
        4,
    )


def test_kills_repeat_no_atomic_item_and_make_no_dead_letter(fleet):
    users(100)
    job = Job.objects.enqueue("pay_everyone", {"seconds": 0.02}, max_attempts=2)
    worker, done = fleet.start(**HANDLERS), 0

    for kills in 1, 2, 3:
        wait_until(lambda done=done: sum(credits()) > done)
        for child in worker.children[1:]:
            child.kill()
        wait_until(lambda kills=kills: outcomes(job).count("crashed") == kills)
        done = sum(credits())

    assert (wait_for_status(job, "completed").result, credits()) == (100, [1] * 100)


@only_on("sqlite")
def test_an_atomic_loop_leaves_sqlites_lock_free_for_the_site(fleet):
    users(400)
    Job.objects.enqueue("pay_everyone", {"seconds": 0.05})
    fleet.start(**HANDLERS)
    wait_until(lambda: any(credits()))

    before = sum(credits())
    for number in range(3):
        Group.objects.create(name=number)
        time.sleep(0.2)

    assert sum(credits()) - before < 100


def test_once_sees_a_family_through_with_one_slot(fleet):
    job = Job.objects.enqueue("family", {"depth": 2})

    fleet.run_once(**HANDLERS)

    assert (fresh(job).result, Job.objects.exclude(status="completed").count()) == (2, 0)
    assert Job.objects.count() == 11


def test_saves_commit_in_a_project_without_autocommit(fleet):
    users(3)
    Job.objects.enqueue("pay_everyone", {"seconds": 0})
    Job.objects.enqueue("slow_to_pay")
    Job.objects.enqueue("family", {"depth": 0})
    ledger.open_gate()

    fleet.run_once(database=with_options() | {"AUTOCOMMIT": False}, **HANDLERS)

    assert (credits(), {each.status for each in Job.objects.all()}) == ([2] * 3, {"completed"})


@pytest.mark.any_database
def test_once_does_not_wait_for_a_child_that_snoozes_and_masks_its_steps_secret(fleet):
    parent = Job.objects.enqueue("waits_for_a_poll")

    fleet.run_once(**HANDLERS)

    assert fresh(parent).awaits_children
    assert set(parent.children.get().history.get().output.strip()) == {"*"}
