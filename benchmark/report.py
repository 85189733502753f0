"""Figures, their targets, and the Markdown table that shows them."""

import math
import operator
from dataclasses import dataclass
from statistics import median

HEADER = "| Measure | Database | Median | Range | Target | Result |\n|---|---|--:|--:|---|---|"
TIMES = "\N{MULTIPLICATION SIGN}"
COMPARISONS = {"at least": operator.ge, "at most": operator.le, "under": operator.lt}


@dataclass(frozen=True)
class Figure:
    label: str
    server: object
    values: list  # One for each round; none if a contender was left out.
    unit: str
    target: tuple | None = None  # Such as ("at least", 2).

    def row(self, *, judged):
        spread = f"{digits(min(self.values))} to {digits(max(self.values))}"
        target = result = ""
        if self.target:
            comparison, limit = self.target
            target = f"{comparison} {limit}{self.unit}"
            met = COMPARISONS[comparison](median(self.values), limit)
            result = ("met" if met else "**missed**") if judged else "not judged"
        middle = digits(median(self.values)) + self.unit
        return f"| {self.label} | {self.server} | {middle} | {spread} | {target} | {result} |"


def ratio(label, server, above, below, target=None):
    """Divides within each round, where both sides met the machine in the same state."""
    values = [a / b for a, b in zip(above, below, strict=True)] if above and below else []
    return Figure(label, server, values, TIMES, target)


def digits(value):
    """Three significant digits, or all that a large number has, with no exponent."""
    places = max(0, 2 - math.floor(math.log10(abs(value)))) if value else 0
    return f"{value:,.{min(places, 3)}f}"


def percentile(values, percent):
    return sorted(values)[math.ceil(len(values) * percent / 100) - 1]
