"""Our code beside other versions of itself."""

from ..contenders import ours, ours_without, release
from ..report import Figure, ratio
from .promptness import from_commit, from_instant
from .throughput import run_backlog

# The special cases on the hot path, which project/without_shortcut.py can switch off.
SHORTCUTS = [
    "the one-statement claim",
    "the head start",
    "prefetching",
    "batches",
    "firing ahead",
    "the early refill",
]


def versions(plan):
    """Drain, firing and both latencies beside the previous release's. 10% counts as noise."""
    contenders, count = [ours(), release()], plan.size(10_000)
    for server in plan.servers:
        us, then = plan.interleave(server, contenders, lambda trial: hot_path(plan, trial))
        fired = plan.interleave(
            server, contenders, lambda trial: {"s": trial.call("time_firing", count, 0)}
        )
        us["Firing, s"], then["Firing, s"] = (each["s"] for each in fired)
        for name in us:
            most = 1.25 if "query" in name else 1.1
            yield Figure(f"{name}: ours", server, us[name], "")
            yield ratio(
                f"{name}: ours to the release", server, us[name], then[name], ("at most", most)
            )


def shortcuts(plan):
    """What each special case on the hot path is worth: the time without it, to that with it."""
    variants = [ours_without(name) for name in SHORTCUTS]
    server = plan.server
    us, *others = plan.interleave(server, [ours(), *variants], lambda trial: hot_path(plan, trial))
    for name in us:
        yield Figure(name, server, us[name], "")
        for variant, other in zip(variants, others, strict=True):
            yield ratio(f"{name}: {variant.variant}", server, other[name], us[name])


def hot_path(plan, trial):
    """Measures on one warm worker. Less is better in each."""
    times = {
        "Drain, ms a job": 1000 / run_backlog(trial, plan.size(5_000))["rate"],
        "Drain with a query, ms a job": drain_queries(trial, plan.size(2_000)),
        "200 jobs of 30 ms, s": run_backlog(trial, plan.size(200), 0.03)["seconds"],
    }
    if "postgresql" in trial.settings["DATABASES"]["default"]["ENGINE"]:  # The others poll.
        times["Commit to handler, p50 ms"] = from_commit(trial, plan.size(100))["p50"]
    instants = from_instant(trial, plan.size(1_000, least=60), plan.size(8, least=2))
    return times | {f"Cron instant to handler, {name} ms": ms for name, ms in instants.items()}


def drain_queries(trial, count):
    trial.call("enqueue_queries", count)
    recorded, entries = trial.wait_for_jobs(count)
    return 1000 * (recorded - min(entry.started for entry in entries)) / count
