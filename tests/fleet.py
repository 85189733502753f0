"""Real `manage.py` processes on the test database."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
from django.db import connection

from . import fork_server

ROOT = Path(__file__).parent.parent
DEADLINE = 60
QUICK = {"POLL_INTERVAL": 0.05, "RETRY_DELAY": 0}
# Leaving the admin and the URLs out of a worker saves about a sixth of its start-up time.
WITHOUT_THE_SITE = {
    "INSTALLED_APPS": [
        "django.contrib.auth",
        "django.contrib.contenttypes",
        "django_cron_jobs",
        "tests.sandbox",
    ],
    "ROOT_URLCONF": None,
}


def wait_until(condition, what=None, deadline=DEADLINE):
    """Poll `condition` until it is true, and return its value."""
    give_up_at = time.monotonic() + deadline
    while not (value := condition()):
        assert time.monotonic() < give_up_at, f"Gave up waiting for {what or condition}"
        time.sleep(0.03)
    return value


def wait_for_status(job, status):
    def has_status():
        job.refresh_from_db()
        return job.status == status

    wait_until(has_status, f"{job} to be {status}")
    return job


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def database_settings(**changes):
    """The test database's settings, for another process."""
    keys = ("ENGINE", "NAME", "USER", "PASSWORD", "HOST", "PORT", "OPTIONS")
    return {key: connection.settings_dict[key] for key in keys} | changes


class Process(subprocess.Popen):
    def __init__(self, command, log, **options):
        self.log = log
        is_ours = options.keys() == {"cwd", "env"} and options["cwd"] == ROOT
        self.forks_from = is_ours and fork_server.can_start(command, options["env"]) and options
        with log.open("wb") as console:
            super().__init__(
                command,
                stdin=subprocess.DEVNULL,
                stdout=console,
                stderr=console,
                start_new_session=True,
                **options,
            )

    def _execute_child(self, command, *more):
        if self.forks_from:
            self.pid = fork_server.start(command, self.log, **self.forks_from)
            self._child_created = True
        else:
            super()._execute_child(command, *more)

    @property
    def output(self):
        return self.log.read_text(errors="replace")

    @property
    def children(self):
        return psutil.Process(self.pid).children(recursive=True)

    def wait_for_output(self, text, deadline=DEADLINE):
        wait_until(lambda: text in self.output or self.poll() is not None, repr(text), deadline)
        assert text in self.output
        return self

    def wait_until_started(self):
        return self.wait_for_output("Schedules  ")

    def finish(self):
        return self.wait(DEADLINE)

    def stop(self):
        self.send_signal(signal.SIGTERM)
        return self.finish()


class Fleet:
    def __init__(self, folder):
        self.folder = folder
        self.processes = []
        self.cron_jobs = dict(QUICK)

    def manage(
        self,
        *arguments,
        cron_jobs=None,
        schedules=(),
        database=None,
        env=None,
        python=(sys.executable,),
        entry=("-m", "django"),
        **settings,
    ):
        """Start a management command. Upper-case keywords are Django settings for it alone."""
        settings = {
            "DATABASES": {"default": database or database_settings()},
            "CRON_JOBS": self.cron_jobs | (cron_jobs or {}),
            "SANDBOX_SCHEDULES": schedules,
        } | settings
        environment = os.environ | {
            "DJANGO_SETTINGS_MODULE": "tests.settings",
            "SANDBOX_SETTINGS": json.dumps(settings),
        }
        process = Process(
            [*python, *entry, *arguments],
            self.folder / f"process-{len(self.processes)}.log",
            cwd=ROOT,
            env=environment | (env or {}),
        )
        self.processes.append(process)
        return process

    def start(self, *arguments, concurrency=1, **options):
        """Start a worker. It has one slot by default, because each is a process to start.

        It loads the admin and the URLs only if it is given INSTALLED_APPS.
        """
        if "INSTALLED_APPS" not in options:
            options = WITHOUT_THE_SITE | options
        return self.manage("runjobs", f"--concurrency={concurrency}", *arguments, **options)

    def run_once(self, *arguments, **options):
        worker = self.start("--once", *arguments, **options)
        assert worker.finish() == 0
        return worker

    def close(self):
        for process in self.processes:
            if process.poll() is None:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
            process.wait()
            print(f"--- {process.args[3:]}, pid {process.pid}\n{process.output[-6000:]}")
