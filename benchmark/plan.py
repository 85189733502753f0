"""What the command line asked for, and the order in which trials run."""

import sys
import time
from collections import defaultdict
from dataclasses import dataclass

from .report import digits
from .trial import trial_of


@dataclass(frozen=True)
class Plan:
    servers: list
    repeat: int
    only: list
    scale: float

    @property
    def server(self):
        """For measures that use one database."""
        return self.servers[0]

    @property
    def postgresql(self):
        return [server for server in self.servers if server.vendor == "postgresql"][:1]

    def size(self, full, least=10):
        return max(least, round(full * self.scale))

    def includes(self, contender):
        return not self.only or contender.name in self.only

    def interleave(self, server, contenders, sample):
        """Calls `sample(trial)`, which returns named numbers, once a round for each contender.

        Returns each contender's lists of numbers, by name. The order rotates after each round.
        """
        results = [defaultdict(list) for _ in contenders]
        order = [pair for pair in zip(contenders, results, strict=True) if self.includes(pair[0])]
        for _ in range(self.repeat):
            for contender, result in order:
                started = time.monotonic()
                with trial_of(contender, server) as trial:
                    numbers = sample(trial)
                for name, number in numbers.items():
                    result[name].append(number)
                shown = ", ".join(f"{name} {digits(number)}" for name, number in numbers.items())
                took = time.monotonic() - started
                print(f"{contender} on {server}: {shown} (in {took:.0f} s)", file=sys.stderr)
            order = order[1:] + order[:1]
        return results
