"""Whether features cost more together than each does alone."""

from statistics import median

from ..contenders import ours_with_limits
from ..report import TIMES, Figure, ratio
from ..trial import trial_of
from .throughput import run_backlog

# What stands beside the drained jobs: how many held jobs, by the usual size, and its features.
DRAINS = {
    "a limit and many queues": (0, "limit", "queues"),
    "a pause and many queues": (0, "pause", "queues"),
    "an unknown handler and many queues": (0, "unknown", "queues"),
    "a limit's backlog": (10, "limit"),
    "an old snapshot and a limit": (0, "limit", "snapshot"),
    "all of these": (10, "limit", "pause", "unknown", "queues", "snapshot"),
}
FIRINGS = {"jitter": ["jitter"], "run-all": ["run-all"], "both": ["jitter", "run-all"]}


def cliffs(plan):
    """Draining and firing with features crossed, to the plain case, at two sizes.

    The usual size is 300 jobs of 30 ms, 100 queues, 3,000 held jobs, 10,000 jobs that have ended
    since the snapshot, and 1,000 schedules.
    """
    for server in plan.servers if plan.includes(ours_with_limits()) else ():
        figures = [each for factor in (1, 10) for each in cross(plan, server, factor)]
        yield from figures
        worst = max(figures, key=lambda figure: median(figure.values))
        yield Figure(f"The worst: {worst.label}", server, worst.values, TIMES, ("at most", 1.5))


def cross(plan, server, factor):
    count, size = plan.size(300 * factor), "ten times the size" if factor > 1 else "the usual size"
    drains = {"": (0,)} | DRAINS
    if server.vendor == "sqlite":
        drains = {name: each for name, each in drains.items() if "snapshot" not in each}

    def drain(trial):
        depth, *features = drains[trial.contender.variant]
        trial.start_workers()
        if "snapshot" in features:
            trial.call("obstacles.age_a_snapshot", plan.size(10 * factor, least=2) * 1000)
        trial.call("obstacles.hold", features, max(2, depth * count))
        return run_backlog(trial, count, 0.03, count // 3 if "queues" in features else 1)

    plain, *others = plan.interleave(server, list(map(ours_with_limits().called, drains)), drain)
    for name, other in zip(list(drains)[1:], others, strict=True):
        yield ratio(f"Drain beside {name}, at {size}", server, other["seconds"], plain["seconds"])

    with trial_of(ours_with_limits(), server) as trial:
        schedules, kinds = plan.size(1000 * factor), [[], *FIRINGS.values()]
        rounds = [
            [trial.call("obstacles.time_firing", schedules, each) for each in kinds]
            for _ in range(plan.repeat)
        ]
    plain, *others = zip(*rounds, strict=True)
    for name, other in zip(FIRINGS, others, strict=True):
        yield ratio(f"Firing with {name}, at {size}", server, other, plain)
