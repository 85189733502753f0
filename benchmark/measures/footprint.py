"""What a worker costs in statements, processor time and memory."""

import re
import subprocess
import time
from dataclasses import replace
from pathlib import Path

import psutil

from ..contenders import ours
from ..report import Figure, ratio
from ..trial import BARE_APPS, TrialError

MIB = 2**20


def idle(plan):
    """An idle worker with 10,000 schedules. Processor time is that of all its processes."""
    count, duration = plan.size(10_000), plan.size(12, least=1)

    def sample(trial):
        trial.call("add_distant_schedules", count)
        trial.start_workers()
        trial.wait_until(lambda: len(trial.processes()) == 3, "all children but one to leave")
        processes = trial.processes()

        def counters():
            seconds = sum(sum(process.cpu_times()[:2]) for process in processes)
            return trial.statements(), seconds

        statements_before, seconds_before = counters()
        time.sleep(duration)
        statements, seconds = counters()
        trial.call("enqueue", 0, 0)  # A hung worker would be cheap too.
        trial.wait_for_jobs(1)
        return {
            "statements": (statements - statements_before) / duration,
            "cpu": 100 * (seconds - seconds_before) / duration,
        }

    (us,) = plan.interleave(plan.server, [ours()], sample)
    label = f"Idle worker, {count:,} schedules"
    yield Figure(f"{label}: statements", plan.server, us["statements"], "/s", ("at most", 4))
    yield Figure(f"{label}: share of a core", plan.server, us["cpu"], "%", ("at most", 1))


def memory(plan):
    """Resident memory when idle, and its growth over 200,000 jobs.

    Growth counts from the end of a first backlog, which fills caches and the allocator's pools.
    One MiB stands for none: a leak of one pointer per job would exceed it.
    """
    backlog, backlogs, server = plan.size(20_000), 10, plan.server

    def sample(trial):
        bare = bare_django(trial)
        trial.start_workers()
        processes = trial.processes()

        def resident():
            if trial.processes() != processes:
                raise TrialError("A process was replaced, which would hide its growth.")
            return [process.memory_info().rss / MIB for process in processes]

        def run_backlog():
            trial.call("enqueue_many", list(range(backlog)), 0)
            trial.wait_for_jobs(backlog)
            return resident()

        supervisor, *children = resident()
        first, *_, last = [run_backlog() for _ in range(1 + backlogs)]
        growth = max(after - before for before, after in zip(first, last, strict=True))
        return {"bare": bare, "supervisor": supervisor, "child": max(children), "growth": growth}

    never_recycled = ours(RECYCLE_AFTER_JOBS=1_000_000)
    (us,) = plan.interleave(server, [never_recycled], sample)
    yield Figure("Memory of a bare `django.setup()`, with the driver", server, us["bare"], " MiB")
    for role in ("supervisor", "child"):
        label = f"Memory of an idle {role} to a bare `django.setup()`"
        yield ratio(label, server, us[role], us["bare"], ("at most", 1.2))
    label = f"Most that a process grew over {backlog * backlogs:,} jobs"
    yield Figure(label, server, us["growth"], " MiB", ("under", 1))


def payloads(plan):
    """The supervisor's peak under a 2 GB cap, with 500 jobs of 1 MiB in each of four queues."""
    each, queues = plan.size(500), "abcd"

    def sample(trial):
        trial.start_workers(warm=False)
        trial.wait_until(lambda: len(trial.processes()) >= 3, "a child")
        supervisor, *_ = trial.processes()
        supervisor.rlimit(psutil.RLIMIT_AS, (2 * 10**9, 2 * 10**9))
        idle = supervisor.memory_info().rss / MIB
        trial.call("enqueue_heavy", each, queues)
        trial.wait_for_jobs(each * len(queues))
        status = Path(f"/proc/{supervisor.pid}/status").read_text()
        return {"growth": int(re.search(r"VmHWM:\s+(\d+)", status)[1]) / 1024 - idle}

    command = "runjobs " + " ".join(f"--queue {queue}" for queue in queues)
    (us,) = plan.interleave(plan.server, [replace(ours(), workers=(command,))], sample)
    label = "The supervisor's peak over its idle size, with large payloads"
    yield Figure(label, plan.server, us["growth"], " MiB", ("at most", 150))


def bare_django(trial):
    """The same project without our app. It loads the driver, as any model of its own would."""
    process = trial.spawn(
        "-c",
        "import django.db; django.setup(); django.db.connection.ops; print(flush=True); input()",
        settings={"INSTALLED_APPS": BARE_APPS},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    )
    if not process.stdout.readline():
        raise TrialError("django.setup() failed.")
    return psutil.Process(process.pid).memory_info().rss / MIB
