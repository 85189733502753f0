"""JobConflict. It has a module of its own because it is imported before models can be."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ..models import Job


class JobConflict(Exception):
    """Another active job, `job`, holds the same unique key or belongs to the same schedule."""

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.job = job

    def __str__(self) -> str:
        return f"Blocked by job {self.job.pk} ({self.job.name}), which is {self.job.status}."
