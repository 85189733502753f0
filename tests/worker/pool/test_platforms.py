"""What Linux can show of the other platforms: their code paths, and their missing modules."""

import os
import signal
import subprocess
import sys

from django_cron_jobs.models import Job
from tests.fleet import DEADLINE, is_running, wait_until

A_CHILD_ON_MACOS = """
import subprocess, sys, time
from django_cron_jobs.worker.pool import lifeline

helper = subprocess.Popen(["sleep", "120"], stdin=subprocess.DEVNULL)
sys.platform = "darwin"
lifeline.watch(sys.stdin.fileno())
print(helper.pid, flush=True)
time.sleep(120)
"""

WITHOUT_POSIX = """
import os, signal, sys

sys.modules["fcntl"] = sys.modules["resource"] = None
del os.fork, os.killpg, os.register_at_fork, signal.SIGKILL, signal.SIGUSR2
"""


def test_a_process_group_dies_when_its_lifeline_closes():
    with subprocess.Popen(
        [sys.executable, "-c", A_CHILD_ON_MACOS],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        start_new_session=True,
    ) as child:
        helper = int(child.stdout.readline())
        assert child.poll() is None

        child.stdin.close()

        assert child.wait(DEADLINE) == -signal.SIGKILL
    wait_until(lambda: not is_running(helper))


def test_a_site_loads_and_enqueues_without_the_modules_that_windows_lacks(fleet, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(WITHOUT_POSIX)
    script = (
        "import signal; assert not hasattr(signal, 'SIGKILL');"
        "from django.core.management import call_command; call_command('check');"
        "from tests.sandbox.jobs import echo; echo.enqueue(word='hello')"
    )
    path = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))

    site = fleet.manage("shell", "-c", script, env={"PYTHONPATH": path})

    assert site.finish() == 0
    assert Job.objects.get().payload == {"word": "hello"}
