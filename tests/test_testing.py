import logging
import sys
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import pytest
from django.contrib.auth.models import Group
from django.db import DatabaseError, connection, transaction

from django_cron_jobs import (
    InvalidInputError,
    InvalidScheduleError,
    Limit,
    current_job,
    job,
    queues,
)
from django_cron_jobs.models import Job, JobSchedule
from django_cron_jobs.testing import TickReport, drain, load_schedules, tick
from django_cron_jobs.util import clock

from .sandbox import jobs, ledger

pytestmark = pytest.mark.django_db

NOON = datetime(2020, 6, 1, 12, tzinfo=UTC)
HOUR = timedelta(hours=1)


def fresh(job):
    job.refresh_from_db()
    return job


def groups():
    return sorted(Group.objects.values_list("name", flat=True))


@pytest.fixture
def declare(settings):
    def declare(**crons):
        settings.SANDBOX_SCHEDULES = [
            {"name": name, "job_name": "echo", "cron": cron} for name, cron in crons.items()
        ]
        settings.INSTALLED_APPS = list(settings.INSTALLED_APPS)  # Runs ready() again.

    return declare


def test_a_tick_counts_each_kind_of_outcome(declare):
    declare(hourly="@hourly")
    load_schedules(now=NOON)
    jobs.fail.enqueue()
    jobs.give_up.enqueue()
    jobs.echo_async.enqueue()

    assert tick(NOON + HOUR) == TickReport(scheduled=1, claimed=4, completed=2, retried=1, failed=1)
    assert tick(NOON + HOUR) == TickReport()


def test_a_tick_runs_a_job_once_and_drain_goes_on():
    @job
    def count_down(n):
        if n:
            count_down.enqueue(n - 1)

    count_down.enqueue(3)
    jobs.fail.using(retry_delay=0).enqueue()
    jobs.echo.using(delay=60).enqueue()

    assert tick() == TickReport(claimed=2, completed=1, retried=1)
    assert drain() == TickReport(claimed=5, completed=3, retried=1, failed=1)


def test_drain_gives_up_on_a_job_that_enqueues_itself(monkeypatch):
    monkeypatch.setattr("django_cron_jobs.testing.MAX_ROUNDS", 3)

    @job
    def again():
        again.enqueue()

    again.enqueue()
    with pytest.raises(RuntimeError, match="Does one enqueue itself"):
        drain()


def test_the_clock_stands_at_now_and_is_put_back():
    waiting = jobs.come_back.enqueue(delay=60)
    due = NOON + timedelta(seconds=60)

    tick(NOON)

    assert fresh(waiting).run_at == due
    assert tick(due - timedelta(microseconds=1)).claimed == 0
    assert drain(due).claimed == 1
    assert abs(clock.now() - datetime.now(UTC)) < HOUR


def test_a_naive_now_is_refused():
    with pytest.raises(InvalidInputError, match="has no time zone"):
        tick(datetime(2020, 6, 1))


@pytest.mark.parametrize("ticking", [True, False])
def test_time_machine_moves_the_schedules(declare, time_machine, ticking):
    declare(hourly="@hourly")
    time_machine.move_to(NOON, tick=ticking)
    (schedule,) = load_schedules()
    assert tick().scheduled == 0

    time_machine.shift(HOUR)

    assert tick() == TickReport(scheduled=1, claimed=1, completed=1)
    assert schedule.jobs.get().scheduled_for == NOON + HOUR


def test_load_schedules_starts_afresh_and_pauses_the_rest(declare):
    declare(hourly="@hourly", other="@hourly")
    load_schedules(now=NOON)
    JobSchedule.objects.upsert("hourly", job_name="echo", cron="@yearly", enabled=False)
    JobSchedule.objects.upsert("by-hand", job_name="echo", cron="@hourly")

    (hourly,) = load_schedules("hourly", now=NOON - 5 * HOUR)

    assert hourly.next_run_at == NOON - 4 * HOUR
    assert list(JobSchedule.objects.filter(enabled=True)) == [hourly]


def test_load_schedules_names_a_typo_and_changes_nothing(declare):
    declare(hourly="@hourly")
    load_schedules()

    with pytest.raises(InvalidScheduleError, match="Did you mean 'hourly'"):
        load_schedules("hourly", "huorly")
    assert JobSchedule.objects.get().enabled


def test_jobs_run_in_a_workers_order_across_queues():
    for label, queue, priority in ("b", "a", 0), ("c", "z", 0), ("a", "m", 9):
        jobs.note.using(queue=queue, priority=priority).enqueue(label=label)

    tick()

    assert [entry["label"] for entry in ledger.read()] == ["a", "b", "c"]


def test_a_job_that_was_cancelled_or_rolled_back_does_not_run():
    @job(priority=1)
    def cancel(pk):
        Job.objects.get(pk=pk).cancel()

    jobs.note.enqueue().cancel()
    cancel.enqueue(jobs.note.enqueue().pk)
    with transaction.atomic():
        jobs.note.enqueue()
        transaction.set_rollback(True)

    assert drain() == TickReport(claimed=1, completed=1)
    assert ledger.read() == []


def test_a_job_that_fails_after_a_cancel_is_not_retried():
    @job
    def regret():
        Job.objects.filter(pk=current_job().id).cancel()
        raise ValueError

    regretted = regret.enqueue()

    assert tick() == TickReport(claimed=1)
    assert fresh(regretted).status == "cancelled"


def test_a_failure_is_logged_with_its_traceback_and_raised_on_request(caplog):
    first, second = jobs.fail.enqueue(message="first"), jobs.fail.enqueue(message="second")

    with pytest.raises(ValueError, match="first"):
        drain(raise_errors=True)

    assert (fresh(first).status, fresh(second).status) == ("scheduled", "pending")
    assert tick().retried == 1
    assert "in fail\n    raise ValueError(message)\nValueError: second" in caplog.text


def test_a_failed_job_keeps_its_writes_as_under_a_worker():
    @job
    def half_done():
        Group.objects.create(name="written")
        with transaction.atomic():
            Group.objects.create(name="written")

    half_done.enqueue()

    assert tick().retried == 1
    assert groups() == ["written"]


def duplicate():
    Group.objects.create(name="the test's")


def bad_sql():
    with connection.cursor() as cursor:
        cursor.execute("SELECT * FROM no_such_table")


@pytest.mark.parametrize("statement", [duplicate, bad_sql])
@pytest.mark.parametrize("swallowed", [(), (DatabaseError,)])
def test_the_test_goes_on_after_a_handler_breaks_its_transaction(statement, swallowed):
    @job(priority=1)
    def careless():
        with suppress(*swallowed):
            statement()

    duplicate()
    broken, bystander = careless.enqueue(), jobs.echo.enqueue()

    tick()

    assert fresh(broken).status == ("completed" if swallowed else "scheduled")
    assert fresh(bystander).status == "completed"
    assert groups() == ["the test's"]


def test_a_handlers_commit_hooks_run_and_the_tests_do_not(django_capture_on_commit_callbacks):
    @job
    def hooked():
        transaction.on_commit(lambda: 1 / 0, robust=True)
        transaction.on_commit(lambda: jobs.note.enqueue(label=current_job().name))
        with transaction.atomic():
            transaction.on_commit(lambda: jobs.note.enqueue(label="rolled back"))
            transaction.set_rollback(True)

    name = hooked.enqueue().name
    with django_capture_on_commit_callbacks() as left_for_the_test:
        transaction.on_commit(duplicate)
        assert drain().completed == 2

    assert [entry["label"] for entry in ledger.read()] == [name]
    assert (left_for_the_test, groups()) == ([duplicate], [])


def test_a_commit_hook_that_raises_fails_the_job():
    @job
    def hooked():
        transaction.on_commit(lambda: 1 / 0)
        transaction.on_commit(duplicate)

    failed = hooked.enqueue()
    tick()

    assert (fresh(failed).error_type, groups()) == ("ZeroDivisionError", [])


@pytest.mark.django_db(transaction=True)
def test_it_works_outside_a_transaction_too():
    job(duplicate).enqueue_many([{}, {}])

    assert drain() == TickReport(claimed=2, completed=1, retried=1)


def test_output_is_kept_and_still_shown(capsys):
    @job
    def talk():
        print("café \ud800")
        sys.stdout.buffer.write(b"bytes\n")
        logging.getLogger("shop").warning("logged")

    talked = talk.enqueue()
    tick()

    printed, raw, logged = talked.history.get().output.splitlines()
    assert (printed, raw) == ("café \\ud800", "bytes")
    assert logged.endswith("WARNING logged")
    assert capsys.readouterr().out == "café \\ud800\nbytes\n"


def test_a_prompt_fails_instead_of_waiting_for_the_keyboard():
    @job
    def ask():
        input("Sure? ")

    asked = ask.enqueue()
    tick()

    assert fresh(asked).error_type == "EOFError"


def test_drain_until_waits_out_rates_and_timed_pauses(db):
    job("paced", limit=Limit("paced", rate="1/m"))(lambda: None).enqueue_many([{}] * 5)
    now = clock.now()
    queues.pause("default", until=now + timedelta(minutes=10))

    assert drain(until=now + timedelta(minutes=12, seconds=30)).completed == 3
