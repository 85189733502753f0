from typing import Any

from django.db import models
from django.utils.translation import gettext_lazy as _

from ..db.fields import ExactJSONField, NameField, UTCDateTimeField
from ..states import StepKind
from ..util.values import MAX_NAME_LENGTH
from .base import Bookkeeping


class JobStep(Bookkeeping):
    """Work that a job has saved. The job's own process writes it: see engine/jobs/journal.py."""

    # No constraint, whose check would fail under snapshot isolation once the job's row had changed.
    job = models.ForeignKey(
        "Job", models.CASCADE, related_name="saved_work", db_constraint=False, db_index=False
    )
    name = NameField(_("name"), max_length=MAX_NAME_LENGTH)
    kind = models.CharField(max_length=16, choices=StepKind)
    result: Any = ExactJSONField(_("result"), null=True)
    result_types = ExactJSONField(null=True)  # See handlers/payloads.py.
    position: Any = ExactJSONField(null=True)  # Where a loop or a gather stands.
    ends_at = UTCDateTimeField(null=True)  # Of a sleep.
    token = models.CharField(max_length=32)  # Of the claim that last made progress here.
    started_at = UTCDateTimeField(_("started at"))
    finished_at = UTCDateTimeField(_("finished at"), null=True)

    class Meta(Bookkeeping.Meta):
        constraints = [models.UniqueConstraint(fields=["job", "name"], name="cron_jobs_step_name")]
        verbose_name = _("step")
        verbose_name_plural = _("steps")

    def __str__(self) -> str:
        return f"Step {self.name!r} of job {self.job_id}"
