"""How fast workers get through a backlog."""

from ..contenders import (
    chancy,
    dj_queue,
    dj_queue_for,
    ours,
    ours_quietly,
    ox,
    pgqueuer,
    procrastinate,
    q2,
    tasks_db,
    vtasks,
)
from ..report import Figure, ratio


def run_backlog(trial, count, wait=0, *queues):
    """Times warm workers from the first handler's start until the last result is recorded."""
    trial.start_workers()
    trial.call("release", count, wait, *queues)
    before = trial.statements()
    recorded, entries = trial.wait_for_jobs(count)
    statements = trial.statements() - before
    seconds = recorded - min(entry.started for entry in entries)
    return {"seconds": seconds, "rate": count / seconds, "statements": statements / count}


def drain(plan):
    """Draining 20,000 empty jobs, on each database.

    The slower peers get a tenth of the jobs, and most of them run on PostgreSQL only.
    """
    for server in plan.servers:
        slower = {"postgresql": [ox()], "mysql": [ox(4, 1)]}.get(server.vendor, [])
        slower += [vtasks(), tasks_db(), procrastinate(), q2()] if server in plan.postgresql else []
        yield from drain_on(plan, server, slower)


def drain_on(plan, server, slower):
    def size(contender):
        return plan.size(2_000 if contender in slower else 20_000)

    fastest = [pgqueuer(), chancy()] if server in plan.postgresql else []
    contenders = [ours(), dj_queue_for(server), ours_quietly(), *fastest, *slower]
    results = plan.interleave(
        server, contenders, lambda trial: run_backlog(trial, size(trial.contender))
    )
    for contender, result in zip(contenders, results, strict=True):
        label = f"Drain {size(contender):,} empty jobs: {contender}"
        yield Figure(label, server, result["rate"], " jobs/s")
    us, peer, quietly, *others = results
    yield ratio("Drain rate: ours to dj-queue", server, us["rate"], peer["rate"], ("at least", 4))
    for other, result, target in zip(fastest, others, [("at least", 0.5), None], strict=False):
        yield ratio(f"Drain rate: ours to {other}", server, us["rate"], result["rate"], target)
    yield ratio("The same with no line logged per job", server, quietly["rate"], peer["rate"])
    label = "Statements per job, with BEGIN and COMMIT"
    yield Figure(f"{label}: ours", server, us["statements"], "", ("at most", 0.5))
    yield Figure(f"{label}: dj-queue", server, peer["statements"], "")


def workers(plan):
    """One, two and four workers draining one database."""
    count = plan.size(10_000)
    contenders = [ours(workers=number).called(f"{number} runjobs") for number in (1, 2, 4)]
    results = plan.interleave(plan.server, contenders, lambda trial: run_backlog(trial, count))
    for contender, result in zip(contenders, results, strict=True):
        label = f"Drain {count:,} empty jobs: {contender}"
        yield Figure(label, plan.server, result["rate"], " jobs/s")


def queues(plan):
    """500 jobs of 30 ms, in one queue and spread over 50, on each database."""
    count = plan.size(500)
    contenders = [ours().called("1"), ours().called("50")]
    for server in plan.servers:
        one, many = plan.interleave(
            server,
            contenders,
            lambda trial: run_backlog(trial, count, 0.03, int(trial.contender.variant)),
        )
        yield Figure("Statements per job of 30 ms", server, one["statements"], "")
        label = "Statements with 50 queues, to those with one"
        yield ratio(label, server, many["statements"], one["statements"], ("at most", 1.5))


def waiting(plan):
    """200 jobs that each wait 100 ms. Slots decide this, so the peers and we get 16 each."""
    count = plan.size(200)
    contenders = [
        ours().called("4 processes, the default"),
        ours(slots=16).called("16 processes"),
        dj_queue(processes=1, threads=16, prefetch=2).called("16 threads"),
    ]
    if plan.server in plan.postgresql:
        contenders.append(procrastinate(processes=1, concurrency=16).called("16 coroutines"))
    results = plan.interleave(plan.server, contenders, lambda trial: run_backlog(trial, count, 0.1))
    for contender, result in zip(contenders, results, strict=True):
        label = f"{count} jobs that wait 100 ms: {contender}"
        yield Figure(label, plan.server, result["seconds"], " s")
