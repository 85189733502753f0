"""The search behind the peers' settings in `contenders.py`. It runs only when named."""

from ..contenders import chancy, dj_queue, ox, pgqueuer, procrastinate, q2, tasks_db, vtasks
from ..report import Figure
from .throughput import run_backlog

CANDIDATES = [
    (dj_queue, {"processes": 1, "threads": 1, "prefetch": 256}),
    (dj_queue, {"processes": 2, "threads": 1, "prefetch": 128}),
    (dj_queue, {"processes": 2, "threads": 2, "prefetch": 64}),
    (dj_queue, {"processes": 2, "threads": 4, "prefetch": 32, "poll": 0.01}),
    (dj_queue, {"processes": 2, "threads": 4, "prefetch": 128}),
    (dj_queue, {"processes": 3, "threads": 2, "prefetch": 64}),
    (dj_queue, {"processes": 4, "threads": 1, "prefetch": 128}),
    (ox, {"processes": 2, "threads": 1}),
    (ox, {"processes": 2, "threads": 4}),
    (ox, {"processes": 3, "threads": 2}),
    (ox, {"processes": 4, "threads": 1}),
    (vtasks, {"processes": 1, "concurrency": 100}),
    (vtasks, {"processes": 2, "concurrency": 8}),
    (vtasks, {"processes": 2, "concurrency": 32}),
    (vtasks, {"processes": 2, "concurrency": 200}),
    (tasks_db, {"processes": 2}),
    (tasks_db, {"processes": 3}),
    (procrastinate, {"processes": 2, "concurrency": 8}),
    (procrastinate, {"processes": 2, "concurrency": 32}),
    (pgqueuer, {"processes": 1, "batch_size": 100}),
    (pgqueuer, {"processes": 1, "batch_size": 1000}),
    (pgqueuer, {"processes": 1, "batch_size": 2500}),
    (pgqueuer, {"processes": 2, "batch_size": 100}),
    (pgqueuer, {"processes": 2, "batch_size": 300}),
    (pgqueuer, {"processes": 2, "batch_size": 1000}),
    (chancy, {"processes": 1, "concurrency": 1000}),
    (chancy, {"processes": 2, "concurrency": 200}),
    (chancy, {"processes": 2, "concurrency": 1000}),
    (q2, {"processes": 2, "clusters": 1}),
    (q2, {"processes": 1, "clusters": 2}),
]


def tuning(plan):
    """The peers' drain rates under other settings. Not part of a complete run."""
    count = plan.size(10_000)
    for server in plan.servers:
        contenders = [
            make(**settings).called(", ".join(f"{key} {value}" for key, value in settings.items()))
            for make, settings in CANDIDATES
            if make is dj_queue
            or (make is ox and server.vendor == "mysql")
            or server in plan.postgresql
        ]
        results = plan.interleave(server, contenders, lambda trial: run_backlog(trial, count))
        for contender, result in zip(contenders, results, strict=True):
            label = f"Drain {count:,} empty jobs: {contender}"
            yield Figure(label, server, result["rate"], " jobs/s")
