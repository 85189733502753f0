"""What limits cost, and how much of what they allow is used."""

from ..contenders import ours, ours_with_limits
from ..report import Figure, ratio
from .throughput import run_backlog

RATE = 50  # A second, as in project/limited.py.


def limits(plan):
    """Unlimited jobs in a project that has limits; a backlog under a rate; and many keys."""
    for server in plan.servers:
        count = plan.size(10_000)
        without, beside = plan.interleave(
            server, [ours(), ours_with_limits()], lambda trial, n=count: run_backlog(trial, n)
        )
        label = "Drain in a project with limits, to one without"
        yield ratio(label, server, beside["seconds"], without["seconds"], ("at most", 1.1))

        [rated] = plan.interleave(server, [ours_with_limits()], lambda trial: use_rate(plan, trial))
        yield Figure(
            f"Share of {RATE}/s that is used", server, rated["used"], "%", ("at least", 90)
        )

        sizes = [ours_with_limits().called(str(plan.size(keys))) for keys in (1000, 10_000)]
        few, many = plan.interleave(server, sizes, run_keys)
        yield Figure(f"A job among {sizes[1].variant} keys", server, many["each"], " ms")
        yield ratio("To one among a tenth", server, many["each"], few["each"], ("at most", 2))


def run_limited(trial, name, count, keys=1):
    trial.start_workers()
    trial.call("limited.enqueue", name, count, keys)
    _, entries = trial.wait_for_jobs(count)
    return sorted(entry.started for entry in entries)


def use_rate(plan, trial):
    """The first window's starts are left out, since they wait for nothing."""
    starts = run_limited(trial, "rated", RATE * plan.size(8, least=2))
    return {"used": 100 * (len(starts) - RATE) / (starts[-1] - starts[RATE - 1]) / RATE}


def run_keys(trial):
    keys = int(trial.contender.variant)
    starts = run_limited(trial, "keyed", 3 * keys, keys)
    return {"each": 1000 * (starts[-1] - starts[0]) / len(starts)}
