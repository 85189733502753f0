"""How far a running job has come, by its own account."""

import math
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from ..exceptions import InvalidInputError
from .text import abridged, clip

_LONGEST_MESSAGE = 200


class Meter:
    """Keeps one job's latest call as it was made. The costlier work waits until it is read."""

    def __init__(self, on_first_call: Callable[[], None] = lambda: None) -> None:
        self.latest: tuple[float, float | None, str] | None = None
        self.on_first_call = on_first_call

    def read(self) -> dict[str, Any] | None:
        if (latest := self.latest) is None:
            return None
        done, total, message = latest
        return {"done": done, "total": total, "message": clip(message, _LONGEST_MESSAGE)}


current_meter: ContextVar[Meter | None] = ContextVar("django_cron_jobs.meter", default=None)


def progress(done: float, total: float | None = None, message: str = "") -> None:
    """Say how far the running job has come. It is cheap, and outside a job it does nothing."""
    if meter := current_meter.get():
        is_first = meter.latest is None
        text = message if type(message) is str else str(message or "")
        meter.latest = (
            _number("done", done),
            None if total is None else _number("total", total),
            text,
        )
        if is_first:
            meter.on_first_call()


def progress_in_words(stored: Any) -> str:
    """Such as "3 of 10 invoices". Empty if there is none."""
    if not isinstance(stored, dict):
        return ""
    amounts = [stored.get(key) for key in ("done", "total")]
    numbers = [f"{each:,.12g}" for each in amounts if isinstance(each, int | float)]
    return f"{' of '.join(numbers)} {stored.get('message', '')}".strip()


def _number(field: str, value: Any) -> float:
    if type(value) is int and abs(value) < 2**63:
        return value
    try:
        if math.isfinite(value):
            return float(value)
    except (TypeError, ValueError, OverflowError):
        pass
    raise InvalidInputError(field, f"{abridged(value)} is not a number.")
