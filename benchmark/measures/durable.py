"""What steps, loops and children cost."""

import time

from ..contenders import dbos, ours_with_durable_jobs
from ..report import Figure, ratio
from ..trial import trial_of
from .throughput import run_backlog


def durable(plan):
    """A step beside one of DBOS's, `each` beside a plain loop, and a stop in mid-loop."""
    us = ours_with_durable_jobs()
    for server in plan.postgresql:
        ours, theirs = plan.interleave(server, [us, dbos()], lambda trial: time_steps(plan, trial))
        yield Figure("A step", server, ours["ms"], " ms")
        yield ratio("To one in DBOS", server, ours["ms"], theirs["ms"], ("at most", 0.75))
        with trial_of(us, server) as trial:
            loops = time_loops(plan, trial)
        label = f"`each` over {plan.size(1000, least=2) * 1000:,} rows, to `iterator()`"
        yield ratio(label, server, loops["each"], loops["iterator"], ("at most", 1.2))
        yield Figure("The memory that it adds", server, loops["MiB"], " MiB")
        yield Figure("From SIGTERM to the exit", server, loops["stop"], " s", ("at most", 3))


def families(plan):
    """20,000 children beside as many plain jobs, and an idle worker beside 10,000 parents."""
    us, count = ours_with_durable_jobs(), plan.size(20_000)
    plain, family = plan.interleave(
        plan.server,
        [us, us.called("children")],
        lambda trial: (run_family if trial.contender.variant else run_backlog)(trial, count),
    )
    label = f"Draining {count:,} children, to as many plain jobs"
    yield ratio(label, plan.server, family["seconds"], plain["seconds"], ("at most", 1.15))
    yield Figure(
        "From the last child to the parent", plan.server, family["resume"], " s", ("under", 1)
    )
    none, many = plan.interleave(plan.server, [us, us.called("parents")], lambda t: idle(plan, t))
    label = "An idle worker's statements beside waiting parents, to beside none"
    yield ratio(label, plan.server, many["statements"], none["statements"], ("at most", 1.1))


def run(trial, name, payload=None):
    trial.start_workers()
    pk = trial.call("durable.enqueue", name, payload)
    trial.wait_until(lambda: trial.call("durable.result_of", pk) is not None, name)
    return trial.call("durable.result_of", pk)


def time_steps(plan, trial):
    count = plan.size(2000)
    is_ours = trial.contender.name == "ours"
    return {
        "ms": 1000
        * (run(trial, "steps", {"count": count}) if is_ours else trial.call("time_steps", count))
    }


def time_loops(plan, trial):
    trial.start_workers()
    trial.call("durable.add_rows", plan.size(1000, least=2) * 1000)
    rounds = zip(*(run(trial, "rows") for _ in range(plan.repeat)), strict=True)
    figures = dict(zip(("iterator", "each", "MiB"), rounds, strict=True))
    trial.call("durable.enqueue", "crawl")
    trial.wait_until(lambda: len(trial.ledger), "the loop to begin")
    started = time.monotonic()
    trial.workers[0].terminate()
    trial.workers[0].wait()
    return figures | {"stop": [time.monotonic() - started]}


def run_family(trial, count):
    trial.start_workers()
    pk = trial.call("durable.enqueue", "parent", {"count": count})
    trial.jobs_added += 1
    recorded, entries = trial.wait_for_jobs(count)
    resume = trial.call("durable.result_of", pk)  # The wait for it is not part of the drain.
    return {"seconds": recorded - resume - min(each.started for each in entries), "resume": resume}


def idle(plan, trial):
    trial.start_workers()
    if trial.contender.variant:
        trial.call("durable.add_waiting_parents", plan.size(10_000))
    time.sleep(2)
    before = trial.statements()
    time.sleep(plan.size(10, least=1))
    return {"statements": trial.statements() - before}
