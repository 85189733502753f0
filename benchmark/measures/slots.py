"""What a slot costs, in time and in memory."""

import threading
import time
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from statistics import median

from ..contenders import ours, procrastinate
from ..report import Figure, ratio
from .footprint import MIB


def concurrency(plan):
    """400 jobs that wait 1 s, at a concurrency of 200, from the worker's start."""
    count = plan.size(400)

    def sample(trial):
        trial.call("enqueue_many", list(range(count)), 1)
        began = time.time()
        trial.start_workers(warm=False)
        return {"seconds": trial.wait_for_jobs(count)[0] - began}

    contenders = [ours(slots=count // 2), procrastinate(processes=1, concurrency=count // 2)]
    for server in plan.postgresql:
        us, peer = (each["seconds"] for each in plan.interleave(server, contenders, sample))
        label = f"{count} jobs that wait 1 s"
        yield Figure(f"{label}: ours", server, us, " s")
        yield Figure(f"{label}: procrastinate", server, peer, " s")
        yield ratio(f"{label}: ours to procrastinate", server, us, peer, ("at most", 1.5))


def slots(plan):
    """The time until 60 slots are busy, and the memory (PSS) that each adds to the worker."""
    count, server = plan.size(60), plan.server

    def sample(trial, url=None):
        check = time_command(trial, "check")
        trial.call("enqueue_long_jobs", count, url)
        began = time.time()
        trial.start_workers(warm=False)
        trial.wait_until(lambda: len(trial.ledger) == count, "every slot to be busy")
        seconds = max(entry.started for entry in trial.ledger.entries()) - began
        # Less what the supervisor would take alone, so the template and all sharing count.
        supervisor, *_ = processes = trial.processes()
        total = (
            sum(each.memory_full_info().pss for each in processes) - supervisor.memory_info().rss
        )
        return {"check": check, "seconds": seconds, "memory": total / MIB / count}

    (sleeping,) = plan.interleave(server, [ours(slots=count)], sample)
    with ThreadingHTTPServer(("127.0.0.1", 0), Silent) as web:
        threading.Thread(target=web.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{web.server_port}/README.md"
        (working,) = plan.interleave(server, [ours(slots=count)], partial(sample, url=url))
        web.shutdown()
    label = f"{count} slots busy, from the worker's start"
    yield Figure(label, server, sleeping["seconds"], " s")
    label += ", to `manage.py check`"
    yield ratio(label, server, sleeping["seconds"], sleeping["check"], ("at most", 5))
    yield Figure("A slot that sleeps", server, sleeping["memory"], " MiB", ("at most", 6))
    label = "A slot after an HTTP call and a query"
    yield Figure(label, server, working["memory"], " MiB", ("at most", 15))


def commands(plan):
    """A trivial command as a job, one after another from claim to record, and from a shell."""
    count = plan.size(50)

    def sample(trial):
        shell = median(time_command(trial, "trivial", "0") for _ in range(3))
        trial.start_workers()
        trial.call("enqueue_commands", count)
        recorded, entries = trial.wait_for_jobs(count)
        return {"shell": 1000 * shell, "job": 1000 * (recorded - entries[0].started) / count}

    (us,) = plan.interleave(plan.server, [ours(slots=1)], sample)
    label = "A trivial command in a fresh process"
    yield Figure(label, plan.server, us["job"], " ms")
    yield ratio(f"{label}, to `manage.py`", plan.server, us["job"], us["shell"], ("at most", 0.2))


def time_command(trial, *arguments):
    began = time.time()
    trial.spawn("-m", "django", *arguments).wait()
    return time.time() - began


class Silent(SimpleHTTPRequestHandler):
    def log_message(self, *arguments):
        pass
