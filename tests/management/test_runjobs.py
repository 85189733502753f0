import os
import signal

import pytest

from django_cron_jobs.models import Job, Worker
from tests import settings as suite
from tests.fleet import is_running, wait_for_status, wait_until
from tests.sandbox import jobs, ledger

# The handler imports this only when it runs, so the watching process never does.
WORDS = "WORD = {!r}"
HANDLER = """
from django_cron_jobs import job

@job("say")
def say():
    from .words import WORD
    return WORD
"""


def say():
    return wait_for_status(Job.objects.enqueue("say"), "completed").result


@pytest.mark.any_database
def test_reload_follows_edits_survives_a_typo_and_leaves_no_child(fleet, make_app, tmp_path):
    app = make_app("edited", {"jobs.py": HANDLER, "words.py": WORDS.format("first")})
    folder = tmp_path / "project" / app
    watcher = fleet.start(
        "--reload",
        INSTALLED_APPS=[*suite.INSTALLED_APPS, app],
        env={"PYTHONPATH": str(folder.parent)},
    )
    assert say() == "first"
    descendants = watcher.children

    (folder / "jobs.py").write_text("def (")
    watcher.wait_for_output("It starts again when a file changes")
    assert "SyntaxError" in watcher.output
    assert not any(is_running(each.pid) for each in descendants)

    (folder / "jobs.py").write_text(HANDLER)
    assert say() == "first"
    (folder / "words.py").write_text(WORDS.format("the second"))
    watcher.wait_for_output("words.py changed, reloading")
    wait_until(lambda: Worker.objects.count() == 3, "the third worker")
    assert say() == "the second"

    gated = jobs.gated.enqueue()
    wait_until(lambda: ledger.read("started"))
    descendants = watcher.children
    os.killpg(watcher.pid, signal.SIGINT)  # Ctrl-C, once: the job may finish.
    watcher.wait_for_output("Stopping")
    ledger.open_gate()

    assert watcher.finish() == 0
    assert len(descendants) == 3  # The worker, its template and one child.
    assert not any(is_running(each.pid) for each in descendants)
    assert gated.history.get().outcome == "completed"
    assert set(Worker.objects.values_list("state", flat=True)) == {"stopped"}


@pytest.mark.any_database
def test_a_killed_watcher_takes_its_worker_along(fleet):
    watcher = fleet.manage("jobs", "run", "--reload", "--concurrency=1").wait_until_started()
    descendants = watcher.children

    watcher.kill()

    wait_until(lambda: not any(is_running(each.pid) for each in descendants), "the worker to end")
    assert Worker.objects.get().state == "stopped"


AS_ON_WINDOWS = """
import os, signal, sys

for module in "fcntl", "resource", "termios", "pwd", "grp":
    sys.modules[module] = None
for name in "SIGUSR1", "SIGUSR2", "SIGKILL", "SIGALRM", "SIGHUP", "SIGCHLD":
    delattr(signal, name)
del os.killpg, os.setsid, os.getpgrp
"""
USE_THE_PACKAGE = """
from django.core.management import call_command, execute_from_command_line
from django_cron_jobs.testing import tick
from tests.sandbox.jobs import add

call_command("check")
add.enqueue(1)
print(tick())
execute_from_command_line(["manage.py", "runjobs"])
"""


@pytest.mark.any_database
def test_without_posix_all_works_but_the_worker_which_says_so(fleet, tmp_path):
    (tmp_path / "windows_settings.py").write_text(f"{AS_ON_WINDOWS}\nfrom tests.settings import *")

    process = fleet.manage(
        "shell",
        f"--command={USE_THE_PACKAGE}",
        env={"PYTHONPATH": str(tmp_path), "DJANGO_SETTINGS_MODULE": "windows_settings"},
    )

    assert process.finish() == 1
    assert "completed=1" in process.output
    assert "CommandError: A worker needs Linux, macOS" in process.output
    assert "Traceback" not in process.output
