"""Crontabs: `lines` reads what cron reads, and the rest what cron hands to the shell."""

from .lines import MAX_LENGTH, read

__all__ = ["MAX_LENGTH", "read"]
