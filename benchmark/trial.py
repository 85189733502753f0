"""One contender on one fresh database: its processes, its ledger, and their removal."""

import json
import os
import signal
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil

from .environments import python_with
from .project.ledger import Ledger

CHECKOUT = Path(__file__).parents[1]
PROJECT = "benchmark.project"
BARE_APPS = ["django.contrib.contenttypes"]
DEADLINE = 300


class TrialError(Exception):
    """The contender did not do the work, so there is no figure."""


def check_each_once(numbers, expected):
    missing, extra = set(expected) - set(numbers), len(numbers) - len(set(numbers) & set(expected))
    if missing or extra:
        raise TrialError(f"Of {len(expected)} jobs, {len(missing)} are missing and {extra} extra.")


@contextmanager
def trial_of(contender, server):
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="bench_")))
        trial = Trial(contender, stack.enter_context(server.database(folder)), folder, stack)
        try:
            trial.call("migrate")
            yield trial
        except TrialError as error:
            ending = trial.log.read_text(errors="replace")[-3000:] or "(nothing)"
            error.add_note(f"The log of {contender} on {server} ends:\n{ending}")
            raise


class Trial:
    def __init__(self, contender, database, folder, stack):
        self.contender, self.stack = contender, stack
        self.ledger = Ledger(folder / "ledger")
        self.log = folder / "log"
        self.tally = folder / "statements"
        self.tally.touch()
        self.settings = contender.settings | {
            "ADAPTER": contender.adapter,
            "DATABASES": {"default": database},
            "INSTALLED_APPS": [*BARE_APPS, *contender.app.split(), PROJECT],
        }
        self.import_path = [CHECKOUT]
        if contender.package:
            self.import_path.insert(0, contender.package(folder / "package"))
        self.workers = []
        self.jobs_added = 0
        self.agent = self.start_agent()
        self.call = self.agent.call

    def spawn(self, *arguments, settings=None, environment=None, **pipes):
        log = self.stack.enter_context(self.log.open("ab"))
        process = subprocess.Popen(
            [python_with(self.contender.requirements), "-P", *arguments],
            cwd=CHECKOUT,
            env={
                **os.environ,
                "PYTHONPATH": os.pathsep.join(map(str, self.import_path)),
                "DJANGO_SETTINGS_MODULE": f"{PROJECT}.settings",
                "BENCHMARK_SETTINGS": json.dumps(self.settings | (settings or {})),
                "BENCHMARK_LEDGER": str(self.ledger.path),
                **(environment or {}),
            },
            text=True,
            start_new_session=True,
            **{"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log} | pipes,
        )
        self.stack.enter_context(process)
        self.stack.callback(kill_process_tree, process)
        return process

    def start_agent(self):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        return Agent(self.spawn("-m", f"{PROJECT}.agent", **pipes))

    def start_workers(self, warm=True):
        """If `warm`, returns once every process has run a job, to keep start-up out of figures."""
        if self.workers:
            return
        counted = {"BENCHMARK_STATEMENTS": str(self.tally)}
        self.workers = [
            self.spawn("-m", "django", *command.split(), environment=counted)
            for command in self.contender.workers
        ]
        if not warm:
            return
        self.wait_until(self.warm_up, "every process to run a job")
        self.wait_until(self.is_recorded, "the warm-up to be recorded")
        self.ledger.clear()

    def warm_up(self):
        """Adds one slow job at a time, since a single process could claim a whole batch."""
        processes = self.contender.processes
        if self.jobs_added - len(self.ledger) < processes:
            self.call("enqueue_many", [0], 0.03 * processes)
            self.jobs_added += 1
        return len({entry.pid for entry in self.ledger.entries()}) >= processes

    def wait_for_jobs(self, count):
        """Waits until jobs 0 to `count - 1` have each run once and are recorded as finished.

        Returns the time of that and the ledger's entries, and leaves the ledger empty.
        """
        self.wait_until(lambda: len(self.ledger) >= count, "the jobs to run")
        self.jobs_added += count
        self.wait_until(self.is_recorded, "the jobs to be recorded")
        recorded, entries = time.time(), self.ledger.entries()
        check_each_once([entry.number for entry in entries], range(count))
        self.ledger.clear()
        return recorded, entries

    def is_recorded(self):
        return self.call("finished") == self.jobs_added

    def wait_until(self, condition, what):
        deadline = time.monotonic() + DEADLINE
        while not condition():
            if any(worker.poll() is not None for worker in self.workers):
                raise TrialError(f"A worker exited while waiting for {what}.")
            if time.monotonic() > deadline:
                raise TrialError(f"Waited {DEADLINE} s for {what}.")
            time.sleep(0.02)

    def statements(self):
        return self.tally.stat().st_size

    def processes(self):
        return [process for worker in self.workers for process in process_tree(worker)]


class Agent:
    """Calls the functions of `project.agent` in the contender's environment."""

    def __init__(self, process):
        self.process = process

    def call(self, name, *arguments):
        print(json.dumps([name, arguments]), file=self.process.stdin, flush=True)
        if not (reply := self.process.stdout.readline()):
            raise TrialError(f"{name}() failed.")
        return json.loads(reply)


def process_tree(process):
    parent = psutil.Process(process.pid)
    return [parent, *parent.children(recursive=True)]


def kill_process_tree(process):
    if process.poll() is None:
        for member in process_tree(process):
            with suppress(psutil.NoSuchProcess):
                member.kill()
    else:  # Forked workers can outlive a parent that crashed.
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
