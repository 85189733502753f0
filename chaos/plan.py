"""What a drill is going to do, drawn from its seed."""

import random
from collections import defaultdict
from datetime import UTC, datetime
from itertools import cycle, islice
from typing import NamedTuple

from . import faults
from .evidence import SIDE_QUEUE


class Size(NamedTuple):
    workers: int
    slots: int
    schedules: int
    periods: tuple[int, ...]  # In seconds. Each divides a minute.
    jobs: int
    rounds: int | None  # Each has one fault, not counting outages. None means each kind once.
    least_faults: int  # How many must take effect, not counting outages.
    outages: int
    round_seconds: float
    worker_timeout: float
    longest_absence: float  # Of a frozen worker whose job nobody takes over.
    time_limit: float = 600  # Progress or not, the drill then stops and checks what it has.


FULL = Size(
    workers=4,
    slots=2,
    schedules=200,
    periods=(2, 5, 5, 10, 10, 15, 15, 20, 30, 30),
    jobs=20_000,
    rounds=63,
    least_faults=50,
    outages=3,
    round_seconds=1.3,
    worker_timeout=3,
    longest_absence=7.5,
)
LONG = FULL._replace(jobs=250_000, rounds=270, least_faults=250, outages=9, time_limit=2400)
SHORT = Size(
    workers=2,
    slots=2,
    schedules=12,
    periods=(1, 1, 2, 3),
    jobs=400,
    rounds=None,
    least_faults=4,
    outages=1,
    round_seconds=0.3,
    worker_timeout=1.5,
    longest_absence=15,  # It has a single freeze, which must outlast a rescue on a busy machine.
)


class Work(NamedTuple):
    """A kind of job."""

    seconds: float = 0
    failures: int = 0
    max_attempts: int = 4
    timeout: float | None = None
    delay: float | None = None
    priority: int = 0
    padding: int = 0  # Characters in its payload, and again in its result.
    leftover: str | None = None
    snoozes: bool = False
    counts: bool = False  # It spends its seconds in an atomic loop.
    account: int | None = None  # Puts it under the limit.
    queue: str | None = None

    @property
    def name(self):
        return "chaos" if self.account is None else "chaos.limited"

    @property
    def payload(self):
        return {
            "seconds": self.seconds,
            "failures": self.failures,
            "padding": "x" * self.padding,
            "leftover": self.leftover,
            "snoozes": self.snoozes,
            "counts": self.counts,
            "account": self.account,
        }

    @property
    def options(self):
        return {name: getattr(self, name) for name in self._fields if name not in self.payload}


# Out of 10,000. Quick jobs in long runs are what makes a worker prefetch.
MIX = {
    Work(): 8880,
    Work(snoozes=True): 100,
    Work(queue=SIDE_QUEUE): 100,
    Work(padding=20_000): 15,
    Work(padding=1_000_000): 5,
    **{
        Work(leftover=each): 10
        for each in (
            "language",
            "environment",
            "directory",
            "transaction",
            "thread",
            "daemon",
            "subprocess",
        )
    },
    Work(delay=1): 100,
    Work(seconds=0.05): 100,
    Work(seconds=0.5): 30,
    Work(failures=1): 200,
    Work(failures=2): 60,
    Work(failures=9): 20,
    Work(max_attempts=1): 280,
    Work(max_attempts=1, seconds=0.2): 38,
    Work(max_attempts=1, failures=1): 20,
    Work(max_attempts=2, seconds=60, timeout=0.5): 2,
}

# In each round, more than the limit allows at once.
LIMITED = Work(queue=SIDE_QUEUE, account=0)
BURSTS = [
    [LIMITED._replace(seconds=0.2)] * 4,
    [LIMITED._replace(account=1)] * 8,
    [LIMITED._replace(account=1, snoozes=True), LIMITED._replace(failures=1)] * 2,
]

# Enqueued just before a fault, which hits the worker that starts it.
SLOW = Work(seconds=1.5, priority=2, counts=True)
SLOW_ONCE = SLOW._replace(max_attempts=1, counts=False)


JITTER = 0.9


class Schedule(NamedTuple):
    """Due at each second of the epoch that leaves `offset` when divided by `period`."""

    name: str
    period: int
    offset: int
    work: Work = Work()
    allow_overlap: bool = False
    missed_run_policy: str = "run-once"
    is_interval: bool = False
    jitter: float | None = None
    backfilled: int = 0  # Periods, before it was created.

    @property
    def timetable(self):
        if self.is_interval:
            return {"every": self.period, "starts_at": datetime.fromtimestamp(self.offset, UTC)}
        return {"cron": f"{self.offset}-59/{self.period} * * * * *"}


class Round(NamedTuple):
    jobs: list[Work]
    fault: faults.Fault
    target: Work | None  # Without one, the fault hits whichever job starts next.
    is_paused: bool  # The side queue.


class Plan(NamedTuple):
    size: Size
    schedules: list[Schedule]
    rounds: list[Round]


def draw(size, seed, *, on_server):
    rng = random.Random(seed)
    schedules = [draw_schedule(size, rng, number) for number in range(size.schedules)]
    injections = draw_injections(size, rng, on_server)
    jobs = rng.choices(list(MIX), list(MIX.values()), k=size.jobs)
    rounds = [
        Round(in_batches(jobs[n :: len(injections)], rng) + BURSTS[n % 3], *inject, n % 4 == 1)
        for n, inject in enumerate(injections)
    ]
    return Plan(size, schedules, rounds)


def in_batches(jobs, rng):
    """Jobs with the same options arrive together, as they would from `enqueue_many`."""
    places = defaultdict(rng.random)
    return sorted(jobs, key=lambda work: places[tuple(work.options.values())])


def draw_schedule(size, rng, number):
    period = rng.choice(size.periods)
    kinds = [Work(), Work(max_attempts=1), Work(failures=1), Work(seconds=0.3)]
    return Schedule(
        name=f"schedule-{number}",
        period=period,
        offset=rng.randrange(period),
        work=rng.choices(kinds, [84, 10, 4, 2])[0],
        allow_overlap=number % 2 == 0,
        missed_run_policy=("skip", "run-once", "run-all")[number % 3],
        is_interval=number % 4 < 2,
        jitter=JITTER if number % 5 < 2 else None,
        backfilled=8 if number % 7 in (1, 2) else 0,
    )


def draw_injections(size, rng, on_server):
    """Faults with their target jobs, in a shuffled order, and the outages at even distances."""
    kinds = faults.ON_PROCESSES + (faults.ON_CONNECTIONS if on_server else [])
    pairs = [(fault, target) for target in (SLOW, None, SLOW_ONCE) for fault in kinds]
    injections = list(islice(cycle(pairs), size.rounds or len(kinds)))
    rng.shuffle(injections)
    outages = cycle(faults.ON_SERVER if on_server else faults.ON_FILE)
    stride = len(injections) // (size.outages + 1)
    for number in range(1, size.outages + 1):
        injections.insert(number * (stride + 1) - 1, (next(outages), None))
    return injections
