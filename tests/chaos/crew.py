"""The drill's workers, each behind a proxy of its own when there is a server."""

import os
import subprocess
import threading
from collections import defaultdict
from contextlib import ExitStack, redirect_stdout, suppress
from dataclasses import dataclass
from itertools import count

import dj_database_url
import psutil

from tests.fleet import ROOT, Fleet, Process
from tests.proxy import Proxy

from .evidence import Sample
from .ledger import Ledger


@dataclass
class Seat:
    """A place in the crew. When its worker ends, another takes it."""

    proxy: Proxy | None
    process: Process | None = None
    is_under_fault: bool = False


class Crew:
    def __init__(self, form, folder, code, url, server):
        self.form, self.url, self.server = form, url, server
        self.ledger = Ledger(folder / "ledger")
        self.seats = []
        self.folder = folder
        self.mishaps, self.samples = [], []
        self._code = code
        self._fleet = Fleet(folder)
        self._turns = defaultdict(count)
        self._starting = threading.Lock()
        self._stack = ExitStack()

    def __enter__(self):
        for _ in range(self.form.workers):
            proxy = self._stack.enter_context(Proxy(self.url)) if self.server else None
            self.seats.append(Seat(proxy))
        return self

    def __exit__(self, *exc_info):
        with self._stack, redirect_stdout(None):  # The fleet would print every log.
            self._fleet.close()

    def start(self, seat):
        with self._starting:
            seat.process = self._fleet.start(
                concurrency=self.form.slots,
                database=dj_database_url.parse(seat.proxy.url if seat.proxy else self.url),
                cron_jobs={
                    "POLL_INTERVAL": 0.2,
                    "RETRY_DELAY": 0.2,
                    "WORKER_TIMEOUT": self.form.worker_timeout,
                    "SHUTDOWN_GRACE": 0.5,
                    "MISSED_RUN_GRACE": 2,
                },
                # With a safe path, the working directory does not come before the copy.
                env={"PYTHONPATH": f"{self._code}{os.pathsep}{ROOT}", "PYTHONSAFEPATH": "1"},
                SANDBOX_IMPORTS=[
                    f"tests.chaos.{name}" for name in ("handlers", "hesitation", "claims")
                ],
            )

    def stop(self, seat):
        try:
            status = seat.process.stop()
        except subprocess.TimeoutExpired:
            self._note(seat, "ignored SIGTERM")
            seat.process.kill()
            return
        # One that is stopped during an outage may say that it could not write its reports.
        if status and "The database cannot be used" not in seat.process.output:
            self._note(seat, f"answered SIGTERM with status {status}")

    def await_failure(self, seat, cause):
        try:
            status = seat.process.finish()
        except subprocess.TimeoutExpired:
            status = seat.process.kill()
        if status != 1 or not (
            cause in seat.process.output or self.could_not_sign_off(seat.process.pid)
        ):
            self._note(seat, f"ended with status {status}, and not with 1 and {cause!r}")

    def replace_the_fallen(self):
        """No worker has a reason to end unless a fault ends it."""
        for seat in self.free_seats():
            if seat.process.poll() is not None:
                self._note(seat, f"ended by itself with status {seat.process.returncode}")
                self.start(seat)

    def could_not_sign_off(self, pid):
        [process] = [each for each in self._fleet.processes if each.pid == pid][-1:]
        return "The database cannot be used" in process.output

    def take_samples(self):
        for process in [seat.process for seat in self.seats]:
            if self._has_started(process):
                with suppress(psutil.Error):
                    supervisor = psutil.Process(process.pid)
                    memory, links = supervisor.memory_info().rss, supervisor.net_connections("tcp")
                    if memory:
                        self.samples.append(Sample(process.pid, memory / 2**20, len(links)))

    def _has_started(self, process):
        with process.log.open(errors="replace") as log:
            return "Schedules  " in log.read(10_000)

    def free_seats(self):
        return [seat for seat in self.seats if not seat.is_under_fault]

    def next_turn(self, fault):
        """0, 1, 2 and so on, for a fault that goes through its variants."""
        return next(self._turns[fault])

    def _note(self, seat, what):
        self.mishaps.append(f"worker {seat.process.pid} {what}: see {seat.process.log.name}")
