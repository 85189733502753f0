"""Whether the worker's regular queries stay as fast when a table grows."""

import sys
from contextlib import ExitStack
from statistics import median

from ..contenders import ours, ours_with_limits
from ..report import Figure, ratio
from ..trial import trial_of

KINDS = ("finished jobs", "pending jobs", "future jobs", "schedules")
OPERATIONS = ("claiming", "firing", "health")
CALLS = 11


def growth(plan):
    """Claiming, firing and health with 100,000 rows of one kind, and with a million.

    Both databases are built once, and timed alternately. A round gives the median of its calls.
    """
    if not plan.includes(ours()):
        return
    rows = plan.size(100, least=2) * 1000
    for kind in KINDS:
        with ExitStack() as stack:
            print(f"Building {rows:,} and {10 * rows:,} {kind}", file=sys.stderr)
            trials = [stack.enter_context(trial_of(ours(), plan.server)) for _ in range(2)]
            for trial, size in zip(trials, (rows, 10 * rows), strict=True):
                trial.call("large_tables.build", kind, size)
            for operation in OPERATIONS:
                rounds = [time_alternately(trials, operation) for _ in range(plan.repeat)]
                small, large = zip(*rounds, strict=True)
                label = f"{operation.capitalize()} with {10 * rows:,} {kind}"
                yield Figure(label, plan.server, large, " ms")
                yield ratio(f"{label}, to {rows:,}", plan.server, large, small, ("at most", 1.2))


def probe(plan):
    """A million jobs and 10,000 schedules with every feature in use, and a tenth of each."""
    rows = plan.size(100, least=2) * 1000
    for server in plan.servers if plan.includes(ours()) else ():
        contender = ours_with_limits()
        with trial_of(contender, server) as tenth, trial_of(contender, server) as whole:
            for trial, size in (tenth, rows), (whole, 10 * rows):
                trial.call("large_tables.build_in_use", size)
            for operation in *OPERATIONS, "status":
                rounds = [time_alternately([tenth, whole], operation) for _ in range(plan.repeat)]
                small, large = zip(*rounds, strict=True)
                label = f"{operation.capitalize()} with {10 * rows:,} jobs"
                yield Figure(label, server, large, " ms")
                yield ratio(f"{label}, to a tenth", server, large, small, ("at most", 1.2))


def obstructed(plan):
    """A claim behind 100,000 jobs that cannot start, and behind none.

    This worker has no handler for them, or their queue is paused, or their rate is used up.
    Limited jobs are blocked first, which is timed apart: until then each claim blocks a batch.
    """
    rows, contender = plan.size(100, least=2) * 1000, ours_with_limits()
    for server in plan.servers if plan.includes(contender) else ():
        for kind in "unknown", "paused", "limited":
            with trial_of(contender, server) as clear, trial_of(contender, server) as behind:
                seconds = behind.call("large_tables.build_obstruction", kind, rows)
                if kind == "limited":
                    yield Figure(f"Blocking {rows:,} limited jobs, once", server, [seconds], " s")
                rounds = [time_alternately([clear, behind], "claiming") for _ in range(plan.repeat)]
                without, within = zip(*rounds, strict=True)
                label = f"A claim behind {rows:,} {kind} jobs, to one behind none"
                yield ratio(label, server, within, without, ("at most", 2))


def migration(plan):
    """The migrations from the first release's schema to today's, on a million finished jobs."""
    rows = plan.size(1000, least=2) * 1000
    for server in plan.servers:
        [us] = plan.interleave(server, [ours()], lambda t: t.call("large_tables.migration", rows))
        for name, seconds in us.items():
            yield Figure(f"Migrate {rows:,} jobs: {name}", server, seconds, " s")


def time_alternately(trials, operation):
    calls = [[trial.call(f"large_tables.{operation}") for trial in trials] for _ in range(CALLS)]
    return [1000 * median(seconds) for seconds in zip(*calls, strict=True)]
