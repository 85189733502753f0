"""The drill's workers, each behind a proxy of its own when there is a server."""

import subprocess
import threading
from collections import defaultdict
from contextlib import ExitStack, redirect_stdout, suppress
from dataclasses import dataclass
from itertools import count

import dj_database_url
import psutil

from tests.fleet import Fleet, Process
from tests.proxy import Proxy

from .evidence import Sample
from .ledger import Ledger


@dataclass
class Node:
    """One worker and its proxy. When the worker ends, a new one is started in the same node."""

    proxy: Proxy | None
    process: Process | None = None
    is_under_fault: bool = False


class Cluster:
    def __init__(self, size, folder, url, server, broken):
        self.size, self.url, self.server = size, url, server
        self.ledger = Ledger(folder / "ledger")
        self.nodes = []
        self.folder = folder
        self.problems, self.samples = [], []
        self._broken = broken
        self._fleet = Fleet(folder)
        self._variants = defaultdict(count)
        self._starting = threading.Lock()
        self._stack = ExitStack()

    def __enter__(self):
        for _ in range(self.size.workers):
            proxy = self._stack.enter_context(Proxy(self.url)) if self.server else None
            self.nodes.append(Node(proxy))
        return self

    def __exit__(self, *exc_info):
        with self._stack, redirect_stdout(None):  # The fleet would print every log.
            self._fleet.close()

    def start(self, node):
        with self._starting:
            node.process = self._fleet.start(
                concurrency=self.size.slots,
                database=dj_database_url.parse(node.proxy.url if node.proxy else self.url),
                cron_jobs={
                    "POLL_INTERVAL": 0.2,
                    "RETRY_DELAY": 0.2,
                    "WORKER_TIMEOUT": self.size.worker_timeout,
                    "SHUTDOWN_GRACE": 0.5,
                    "MISSED_RUN_GRACE": 2,
                },
                SANDBOX_IMPORTS=[
                    "chaos.handlers",
                    "chaos.swap_delay",
                    "chaos.claims",
                    "chaos.sabotage",
                ],
                CHAOS_BREAK=self._broken,
            )

    def stop(self, node):
        try:
            status = node.process.stop()
        except subprocess.TimeoutExpired:
            self._note(node, "ignored SIGTERM")
            node.process.kill()
            return
        # One that is stopped during an outage may say that it could not write its reports.
        if status and "The database cannot be used" not in node.process.output:
            self._note(node, f"answered SIGTERM with status {status}")

    def await_failure(self, node, cause):
        try:
            status = node.process.finish()
        except subprocess.TimeoutExpired:
            status = node.process.kill()
        if status != 1 or not (
            cause in node.process.output or self.could_not_sign_off(node.process.pid)
        ):
            self._note(node, f"ended with status {status}, and not with 1 and {cause!r}")

    def replace_ended_workers(self):
        """Report and replace each worker that has ended although no fault ended it."""
        for node in self.healthy_nodes():
            if node.process.poll() is not None:
                self._note(node, f"ended by itself with status {node.process.returncode}")
                self.start(node)

    def could_not_sign_off(self, pid):
        [process] = [each for each in self._fleet.processes if each.pid == pid][-1:]
        return "The database cannot be used" in process.output

    def take_samples(self):
        for process in [node.process for node in self.nodes]:
            if self._has_started(process):
                with suppress(psutil.Error):
                    supervisor = psutil.Process(process.pid)
                    memory, links = supervisor.memory_info().rss, supervisor.net_connections("tcp")
                    if memory:
                        self.samples.append(Sample(process.pid, memory / 2**20, len(links)))

    def _has_started(self, process):
        with process.log.open(errors="replace") as log:
            return "Schedules  " in log.read(10_000)

    def healthy_nodes(self):
        return [node for node in self.nodes if not node.is_under_fault]

    def next_variant(self, fault):
        """0, 1, 2 and so on, so that a fault can use each of its variants in rotation."""
        return next(self._variants[fault])

    def _note(self, node, what):
        self.problems.append(f"worker {node.process.pid} {what}: see {node.process.log.name}")
