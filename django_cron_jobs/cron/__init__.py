"""Cron expressions in time zones: reading them, and finding the instants they name."""

from .expression import MAX_EXPRESSION_LENGTH
from .timetable import Timetable, next_run
from .zones import zone_names

__all__ = ["MAX_EXPRESSION_LENGTH", "Timetable", "next_run", "zone_names"]
