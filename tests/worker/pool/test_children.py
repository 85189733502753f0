"""Whatever a handler does to its process, it costs that one job one attempt."""

import json
import os
import signal
import sysconfig

import psutil
import pytest
from django.contrib.auth.models import Group

from django_cron_jobs.models import Job
from tests.fleet import ROOT, Process, database_settings, is_running, wait_for_status, wait_until
from tests.sandbox import ledger
from tests.worker.support import (
    HANDLERS,
    both_start_methods,
    only_on,
    outcomes,
    started,
    with_options,
)


@pytest.mark.any_database
def test_a_job_that_kills_its_process_is_a_dead_letter_and_harms_no_other(fleet):
    neighbour = Job.objects.enqueue("gated")
    poison = Job.objects.enqueue("die", {"how": "kill"}, max_attempts=2)
    fleet.start(concurrency=2, SANDBOX_IMPORTS=HANDLERS)

    assert outcomes(wait_for_status(poison, "failed")) == ["crashed", "crashed"]
    assert "killed by SIGKILL (signal 9), perhaps for lack of memory" in poison.last_error
    ledger.open_gate()
    assert outcomes(wait_for_status(neighbour, "completed")) == ["completed"]


@pytest.mark.any_database
@both_start_methods
def test_each_way_of_dying_is_named(fleet):
    causes = {
        "segfault": "killed by SIGSEGV",
        "os._exit": "exited with status 3",
        "interrupt": "exited with status 1",
        "sys.exit": "exit status 4",
        "sys.exit in a task": "exit status 5",
    }
    jobs = {how: Job.objects.enqueue("die", {"how": how}, max_attempts=1) for how in causes}

    fleet.run_once(SANDBOX_IMPORTS=HANDLERS)

    for how, cause in causes.items():
        assert cause in wait_for_status(jobs[how], "failed").last_error
    assert "in die" in jobs["segfault"].history.get().error
    assert "KeyboardInterrupt" in jobs["interrupt"].history.get().output


@pytest.mark.any_database
@both_start_methods
def test_a_timeout_records_the_stack_and_leaves_no_process_behind(fleet):
    job = Job.objects.enqueue("stubborn", timeout=2, max_attempts=1)
    fleet.start(SANDBOX_IMPORTS=HANDLERS)

    attempt = wait_for_status(job, "failed").history.get()

    assert attempt.outcome == "timeout"
    assert "in wait_at_gate" in attempt.error
    assert "in stubborn" in attempt.error
    assert not psutil.pid_exists(started(job)["pid"])  # Not even as a zombie.
    wait_until(lambda: not is_running(started(job)["helper"]))


@pytest.mark.any_database
def test_a_timeout_records_what_an_async_handler_was_awaiting(fleet):
    job = Job.objects.enqueue("hang_async", timeout=1, max_attempts=1)

    fleet.run_once(SANDBOX_IMPORTS=HANDLERS)

    awaiting = job.history.get(outcome="timeout").error.partition("Awaiting")[2]
    assert 0 < awaiting.index("in hang_async") < awaiting.index("in wait_for_an_answer")


@pytest.mark.any_database
@both_start_methods
def test_a_handler_may_have_subprocesses_and_pools_of_its_own(fleet):
    job = Job.objects.enqueue("delegate", max_attempts=1)

    fleet.run_once(SANDBOX_IMPORTS=HANDLERS)

    attempt = job.history.get()
    assert (attempt.error, attempt.output) == ("", "from a subprocess\n")
    assert wait_for_status(job, "completed").result == [1, 2, 3, -signal.SIGTERM]


@pytest.mark.any_database
@both_start_methods
def test_a_process_that_a_handler_has_only_just_forked_can_be_terminated(fleet):
    job = Job.objects.enqueue("terminate_at_once", max_attempts=1)

    fleet.run_once(SANDBOX_IMPORTS=HANDLERS)

    assert wait_for_status(job, "completed").result == [-signal.SIGTERM]


@pytest.mark.any_database
def test_children_are_recycled_by_job_count_and_by_memory(fleet):
    sizes = [0, 0, 0, 0, 80, 0]
    for megabytes in sizes:
        Job.objects.enqueue("leak", {"megabytes": megabytes}, max_attempts=1)

    limits = {"RECYCLE_AFTER_JOBS": 3, "RECYCLE_AFTER_MB": 40}
    fleet.run_once(cron_jobs=limits, SANDBOX_IMPORTS=HANDLERS)

    pids = [entry["pid"] for entry in ledger.read()]
    assert [pids.index(pid) for pid in pids] == [0, 0, 0, 3, 3, 5]
    assert Job.objects.filter(status="completed").count() == len(sizes)


def test_a_transaction_left_open_is_rolled_back_and_the_next_job_starts_clean(fleet):
    ways = ["atomic", "autocommit", "sql"]
    for way in ways:
        Job.objects.enqueue("add_group", {"name": way, "leave_open": way}, max_attempts=1)
        Job.objects.enqueue("add_group", {"name": f"after {way}"}, max_attempts=1)

    fleet.run_once(database=database_settings(CONN_MAX_AGE=None), SANDBOX_IMPORTS=HANDLERS)

    assert {group.name for group in Group.objects.all()} == {f"after {way}" for way in ways}
    assert "left a transaction open" in Job.objects.earliest("id").history.get().output


@pytest.mark.any_database
def test_the_supervisor_does_not_grow_over_ten_thousand_jobs_with_debug_on(fleet):
    worker = fleet.start(DEBUG=True, ALLOWED_HOSTS=[], cron_jobs={"RECYCLE_AFTER_JOBS": 20_000})

    def megabytes_after(count):
        for _ in range(count // 1000):
            last = Job.objects.enqueue_many("echo", [{"text": "x" * 2000}] * 1000)[-1]
            wait_for_status(last, "completed")
        return psutil.Process(worker.pid).memory_info().rss / 2**20

    warm = megabytes_after(2000)

    assert megabytes_after(10_000) - warm < 15  # Keeping the payloads alone would take 20.


@pytest.mark.parametrize("charset", [None, pytest.param("utf8mb3", marks=only_on("mysql"))])
def test_awkward_errors_and_results_are_recorded(fleet, charset):
    failing = Job.objects.enqueue("awkward_error", max_attempts=1)
    succeeding = Job.objects.enqueue("awkward_result")

    database = charset and with_options(charset=charset)
    fleet.run_once(database=database, SANDBOX_IMPORTS=HANDLERS)

    emoji = r"\U0001f4a9" if charset else "\N{PILE OF POO}"
    assert (
        wait_for_status(failing, "failed").last_error == rf"ValueError: raised \x00 {emoji} \ud800"
    )
    assert failing.history.get().output == f"printed \\x00 {emoji}\n"
    assert "<unlocked _thread.lock" in wait_for_status(succeeding, "completed").result["lock"]
    assert len(ledger.read("ran")) == 1


@pytest.mark.any_database
@both_start_methods
def test_children_have_the_settings_environment_and_directory_of_the_command(fleet, tmp_path):
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib/own_settings.py").write_text(
        f"import sys; sys.path.append({str(ROOT)!r})\n"
        "from tests.settings import *\n"
        "FLAVOUR = 'plum'\n"
    )
    changes = {"DATABASES": {"default": database_settings()}, "SANDBOX_IMPORTS": HANDLERS}
    job = Job.objects.enqueue("surroundings")

    django_admin = os.path.join(sysconfig.get_path("scripts"), "django-admin")
    options = ["--once", "--concurrency=1", "--settings=own_settings", "--pythonpath=lib"]
    worker = Process(
        [django_admin, "runjobs", *options],
        tmp_path / "log",
        cwd=tmp_path,
        env=os.environ | {"SANDBOX_SETTINGS": json.dumps(changes), "FLAVOUR": "lime"},
    )
    fleet.processes.append(worker)

    assert worker.finish() == 0
    job.refresh_from_db()
    assert job.result == ["own_settings", "plum", "lime", str(tmp_path)]


@pytest.mark.any_database
@both_start_methods
def test_a_worker_whose_children_cannot_start_says_why_and_claims_nothing(fleet):
    job = Job.objects.enqueue("echo")

    worker = fleet.start(SANDBOX_IMPORTS=["tests.worker.quirks.broken_in_children"])

    assert worker.finish() == 1
    assert "ImportError: half of a deploy" in worker.output
    assert "A child process exited with status 1 while it was starting" in worker.output
    assert "No child process can start" in worker.output
    assert Job.objects.get(pk=job.pk).worker == ""
