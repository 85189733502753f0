"""How children start and exit, in different projects and on different hosts."""

import os
import shutil
import signal
import sys

import psutil
import pytest

from django_cron_jobs.models import Job
from tests.fleet import ROOT, is_running, wait_for_status, wait_until
from tests.sandbox import ledger
from tests.worker.support import HANDLERS, both_start_methods, outcomes, row_of, started

from .test_clean_start import MESSY

pytestmark = pytest.mark.any_database

SHORT_TIMEOUTS = "tests.worker.quirks.short_pool_timeouts"


def slots(worker):
    return len(worker.children) - 1  # The template is not one.


@both_start_methods
def test_children_appear_as_work_needs_them_and_all_but_one_leave(fleet):
    worker = fleet.start(concurrency=50, SANDBOX_IMPORTS=[SHORT_TIMEOUTS])
    wait_for_status(Job.objects.enqueue("echo"), "completed")
    assert slots(worker) <= 2

    for job in Job.objects.enqueue_many("gated", [{}] * 4):
        started(job)
    wait_until(lambda: slots(worker) == 5)

    ledger.open_gate()
    wait_until(lambda: slots(worker) == 1)
    wait_for_status(Job.objects.enqueue("echo"), "completed")


@both_start_methods
def test_a_child_that_hangs_while_loading_is_replaced(fleet):
    job = Job.objects.enqueue("echo")

    worker = fleet.run_once(
        SANDBOX_IMPORTS=[SHORT_TIMEOUTS, "tests.worker.quirks.first_child_hangs"]
    )

    assert outcomes(job) == ["completed"]
    assert "was killed for taking too long to load the project" in worker.output
    assert not is_running(ledger.read("hanging")[0]["pid"])


def test_a_child_that_stops_reading_is_replaced_and_the_others_go_on(fleet):
    # Both children are there before the timeout begins, however long they take to boot.
    first, second = Job.objects.enqueue_many("gated", [{"gate": "first"}, {"gate": "second"}])
    fleet.start(concurrency=2, SANDBOX_IMPORTS=[SHORT_TIMEOUTS])
    started(first)
    frozen = psutil.Process(started(second)["pid"])
    timed = Job.objects.enqueue("gated", {"gate": "never"}, timeout=3, max_attempts=1)
    ledger.open_gate("first")
    started(timed)
    ledger.open_gate("second")
    wait_for_status(second, "completed")
    frozen.send_signal(signal.SIGSTOP)

    large = Job.objects.enqueue("note", {"text": "x" * 1_000_000}, max_attempts=1, timeout=0)

    assert outcomes(wait_for_status(timed, "failed")) == ["timeout"]
    assert outcomes(wait_for_status(large, "completed")) == ["completed"]
    wait_until(lambda: not is_running(frozen.pid))


def test_when_the_template_dies_its_jobs_finish_and_the_worker_exits_1(fleet):
    job = Job.objects.enqueue("gated")
    worker = fleet.start(concurrency=2)

    psutil.Process(started(job)["pid"]).parent().kill()

    worker.wait_for_output("Stopping once the running jobs have ended")
    untouched = Job.objects.enqueue("echo")
    ledger.open_gate()
    assert worker.finish() == 1
    assert outcomes(job) == ["completed"]
    assert (Job.objects.get(pk=untouched.pk).worker, row_of(worker).state) == ("", "stopped")


@both_start_methods
def test_no_process_outlives_a_killed_worker(fleet):
    job = Job.objects.enqueue("stubborn")
    worker = fleet.start(concurrency=2, SANDBOX_IMPORTS=HANDLERS)
    started(job)
    descendants = worker.children

    worker.kill()

    wait_until(lambda: not any(is_running(each.pid) for each in descendants))


@pytest.mark.parametrize(
    ("leaves", "banner"),
    [
        ("log file", "forked from a template"),
        ("connection", "forked from a template"),
        ("socket", "spawned, because loading the project left socket:["),
        ("logging thread", "spawned, because loading the project left a thread running"),
    ],
)
def test_what_loading_leaves_behind_decides_how_children_start(fleet, leaves, banner):
    jobs = Job.objects.enqueue_many("use_what_was_left", [{}] * 2)

    worker = fleet.run_once(SANDBOX_IMPORTS=["tests.worker.quirks.leaves_behind"], LEAVES=leaves)

    assert f"Processes  {banner}" in worker.output
    first, second = (wait_for_status(job, "completed").result for job in jobs)
    assert first["number"] != second["number"]
    assert not {*first["sockets"]} & {*second["sockets"], *ledger.read("loaded")[0]["sockets"]}
    assert first["has_folder"] == second["has_folder"] is True
    if "log" in leaves:
        assert (ledger.folder() / "log").read_text().split() == [str(job.pk) for job in jobs]


ENTRY_SCRIPT = """
import os, sys
from django.conf import settings
from django.core import management

settings.FLAVOUR = "set up in memory"
os.environ["FLAVOUR"] = "plum"
print("Entry script")
try:
    {start}
finally:
    print("After the worker")
"""


@both_start_methods
def test_what_manage_py_sets_up_in_memory_holds_for_jobs(fleet, tmp_path):
    script = tmp_path / "manage.py"
    script.write_text(ENTRY_SCRIPT.format(start="management.execute_from_command_line()"))
    job = Job.objects.enqueue("surroundings")

    worker = fleet.run_once(entry=[script], env={"PYTHONPATH": str(ROOT)}, SANDBOX_IMPORTS=HANDLERS)

    assert wait_for_status(job, "completed").result[1] == "set up in memory"
    assert worker.output.count("After the worker") == 1


@both_start_methods
def test_under_call_command_the_callers_program_runs_once(fleet, tmp_path):
    start = "__import__('django').setup(); management.call_command('runjobs', '--once')"
    (tmp_path / "program.py").write_text(ENTRY_SCRIPT.format(start=start))
    job = Job.objects.enqueue("chatter")

    worker = fleet.run_once(entry=[tmp_path / "program.py"], env={"PYTHONPATH": str(ROOT)})

    assert "printed 0" in job.history.get().output
    assert worker.output.count("Entry script") == worker.output.count("After the worker") == 1


@pytest.mark.skipif(os.geteuid() or not shutil.which("unshare"), reason="Needs root and unshare")
@both_start_methods
def test_as_a_containers_first_process_it_reaps_what_jobs_leave(fleet):
    jobs = Job.objects.enqueue_many("orphan", [{}] * 2, max_attempts=1)
    container = ["unshare", "--pid", "--kill-child", "--mount-proc", sys.executable]

    worker = fleet.start(python=container, SANDBOX_IMPORTS=MESSY)

    wait_for_status(jobs[-1], "failed")
    wait_until(lambda: slots(worker) == 2)  # The supervisor, and the child that is ready.
    assert all(is_running(each.pid) for each in worker.children)


@both_start_methods
def test_it_needs_no_temporary_folder(fleet):
    job = Job.objects.enqueue("echo")

    fleet.run_once(SANDBOX_IMPORTS=["tests.worker.quirks.no_temporary_folder"])

    assert outcomes(job) == ["completed"]


def test_a_low_limit_of_open_files_is_raised_or_else_named(fleet):
    def limited(flags):
        return {"python": ["sh", "-c", f'ulimit {flags} 32; exec "$@"', "-", sys.executable]}

    refused = fleet.start(concurrency=8, **limited("-n"))
    assert refused.finish() == 1
    assert refused.output.count("\n") == 1
    assert "needs 88 open files, and the limit (ulimit -n) is 32" in refused.output

    jobs = Job.objects.enqueue_many("gated", [{}] * 5)
    fleet.start(concurrency=8, **limited("-S -n"))
    for job in jobs:
        started(job)


@both_start_methods
def test_the_project_may_ignore_sigchld_and_the_worker_may_have_options(fleet):
    job = Job.objects.enqueue("interpreter_options")
    crash = Job.objects.enqueue("leave", {"what": "", "then": "crash"}, max_attempts=1, priority=1)
    python = [sys.executable, "-O", "-Xflavour=plum", "-Wignore::UserWarning"]

    fleet.run_once(python=python, SANDBOX_IMPORTS=[*MESSY, "tests.worker.quirks.ignores_sigchld"])

    assert wait_for_status(job, "completed").result == [1, "plum", True]
    assert "exited with status 1" in crash.history.get().error


@both_start_methods
def test_a_process_pool_runs_the_projects_functions(fleet):
    job = Job.objects.enqueue("use_process_pools", timeout=20, max_attempts=1)

    fleet.run_once(SANDBOX_IMPORTS=MESSY)

    assert (outcomes(job), wait_for_status(job, "completed").result) == (["completed"], [2, 4])


@pytest.mark.skipif(os.geteuid() or not shutil.which("unshare"), reason="Needs root and unshare")
def test_without_proc_children_are_spawned(fleet):
    job = Job.objects.enqueue("echo")
    hide = 'mount -t tmpfs none /proc && exec "$@"'

    worker = fleet.run_once(python=["unshare", "--mount", "sh", "-c", hide, "-", sys.executable])

    assert outcomes(job) == ["completed"]
    assert "spawned, because there is no /proc" in worker.output


@pytest.mark.parametrize(
    ("root_level", "shown"), [(None, ["info", "warning"]), ("WARNING", ["warning"])]
)
def test_the_projects_log_levels_decide_what_the_console_shows(fleet, tmp_path, root_level, shown):
    job = Job.objects.enqueue("log_each_level")
    logging = {
        "version": 1,
        "disable_existing_loggers": False,
        "handlers": {
            "file": {"class": "logging.FileHandler", "filename": str(tmp_path / "log")},
            "console": {"class": "logging.StreamHandler", "level": root_level or "INFO"},
        },
        "root": {"handlers": ["console"] * bool(root_level)},
        "loggers": {"shop": {"level": "DEBUG", "handlers": ["file"]}},
    }

    fleet.run_once(SANDBOX_IMPORTS=MESSY, LOGGING=logging)

    assert [line.split()[-1] for line in job.history.get().output.splitlines()] == shown
    assert (tmp_path / "log").read_text().split()[1::2] == ["debug", "info", "warning"]
