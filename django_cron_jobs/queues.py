"""Pausing queues. Running jobs finish, and the rest wait."""

from datetime import datetime

__all__ = ["pause", "resume"]


def pause(*names: str, all: bool = False, until: datetime | None = None) -> None:
    """Start no job from these queues, or from any, until they are resumed or `until` comes."""
    from .engine import pauses  # This module is imported before the models can be.

    pauses.pause(names, everything=all, until=until)


def resume(*names: str, all: bool = False) -> None:
    """Lift the pauses of these queues. Only `all` lifts a pause of all, and every other with it."""
    from .engine import pauses

    pauses.resume(names, everything=all)
