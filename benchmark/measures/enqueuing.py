"""What enqueuing costs the caller. No worker runs, so the check is that every job is queued."""

from concurrent.futures import ThreadPoolExecutor

from ..contenders import ours, tasks_db
from ..report import Figure, ratio
from ..trial import check_each_once

ENQUEUERS = 8


def rate(count, *spans):
    starts, ends = zip(*spans, strict=True)
    return count / (max(ends) - min(starts))


def enqueue(plan):
    """One `enqueue` at a time, each with its own commit, and then one `enqueue_many`."""
    singles, bulk, server = plan.size(2_000), plan.size(10_000), plan.server

    def sample(trial):
        rates, total = {"single": rate(singles, trial.call("time_enqueue", 0, singles))}, singles
        if trial.contender == ours():
            rates["bulk"] = rate(bulk, trial.call("time_enqueue_many", singles, bulk))
            total += bulk
        check_each_once(trial.call("queued"), range(total))
        return rates

    us, peer = plan.interleave(server, [ours(), tasks_db()], sample)
    yield Figure("`enqueue`: ours", server, us["single"], " jobs/s")
    yield Figure("`enqueue`: django-tasks-db", server, peer["single"], " jobs/s")
    label = "`enqueue` rate: ours to django-tasks-db"
    yield ratio(label, server, us["single"], peer["single"], ("at least", 0.9))
    yield Figure(f"`enqueue_many` of {bulk:,}: ours", server, us["bulk"], " jobs/s")
    label = "`enqueue_many` rate to our `enqueue` rate"
    yield ratio(label, server, us["bulk"], us["single"], ("at least", 10))


def upserts(plan):
    """10,000 schedules are created and then retimed: by a loop over `upsert`, and at once."""
    count, server = plan.size(10_000), plan.server
    steps = {"Create": 3, "Retime": 4}

    def sample(trial):
        return {
            f"{step} {way}": trial.call("time_upserts", count, way, hour, way == "many")
            for way in ("loop", "many")
            for step, hour in steps.items()
        }

    [us] = plan.interleave(server, [ours()], sample)
    for step in steps:
        many, loop = us[f"{step} many"], us[f"{step} loop"]
        yield Figure(f"{step} {count:,} with `upsert_many`", server, many, " s")
        yield ratio(f"{step}: to a loop over `upsert`", server, many, loop, ("at most", 0.1))


def notify(plan):
    """What PostgreSQL's NOTIFY costs concurrent enqueuers, which it makes commit one at a time."""
    each = plan.size(400)
    total = each * ENQUEUERS

    def sample(trial):
        agents = [trial.start_agent() for _ in range(ENQUEUERS)]
        for agent in agents:
            agent.call("finished")  # Started and connected, before any clock runs.

        def enqueue_share(agent, first):
            return agent.call("time_enqueue", first, each)

        with ThreadPoolExecutor(ENQUEUERS) as threads:
            spans = list(threads.map(enqueue_share, agents, range(0, total, each)))
        check_each_once(trial.call("queued"), range(total))
        return {"rate": rate(total, *spans)}

    contenders = [ours().called("with NOTIFY"), ours(NOTIFY=False).called("without NOTIFY")]
    label = f"`enqueue` from {ENQUEUERS} processes"
    for server in plan.postgresql:
        results = plan.interleave(server, contenders, sample)
        for contender, result in zip(contenders, results, strict=True):
            yield Figure(f"{label}: {contender}", server, result["rate"], " jobs/s")
        on, off = results
        yield ratio(f"{label}: rate with NOTIFY to rate without", server, on["rate"], off["rate"])
