"""Importing a crontab. `lines` parses the file, and the other modules parse each shell command."""

from .lines import MAX_LENGTH, read

__all__ = ["MAX_LENGTH", "read"]
