from collections import defaultdict
from collections.abc import Iterable

from django.db import models
from django.utils.translation import gettext_lazy as _

from ..core import states
from ..core.runs import Report
from ..core.values import MAX_NAME_LENGTH
from ..db import bulk
from ..db.transactions import PrimaryQuerySet
from .fields import NameField, ProseField, UTCDateTimeField

KEPT_SNOOZES = 10  # A job may snooze for ever.


class JobAttemptQuerySet(PrimaryQuerySet["JobAttempt"]):
    def record(self, reports: Iterable[Report]) -> None:
        rows: list[bulk.Row] = [
            {
                "job_id": report.claim.job_id,
                "number": report.claim.attempt,
                "worker": report.claim.worker,
                "due_at": report.claim.run_at,
                "started_at": report.started_at,
                "finished_at": report.finished_at,
                "outcome": report.outcome,
                "error": report.failure.details if report.failure else "",
                "error_type": report.failure.type if report.failure else "",
                "output": report.output,
            }
            for report in reports
            if report.outcome
        ]
        if rows:
            bulk.insert(self, rows)
        if snoozed := [row["job_id"] for row in rows if row["outcome"] == states.Outcome.SNOOZED]:
            self.filter(job_id__in=snoozed, outcome=states.Outcome.SNOOZED)._keep_newest()

    def _keep_newest(self) -> None:
        by_job = defaultdict(list)
        for pk, job_id in self.order_by("id").values_list("id", "job_id"):
            by_job[job_id].append(pk)
        older = [pk for ids in by_job.values() for pk in ids[:-KEPT_SNOOZES]]
        self.whole_table().with_ids(older).delete()


class JobAttempt(models.Model):
    """One execution of a job, written when it ends."""

    Outcome = states.Outcome

    job = models.ForeignKey("Job", models.CASCADE, related_name="history", verbose_name=_("job"))
    # An attempt that was refunded shares its number with the next.
    number = models.PositiveIntegerField(_("number"))
    worker = NameField(_("worker"), max_length=MAX_NAME_LENGTH)
    due_at = UTCDateTimeField(_("due at"))
    # Empty when the worker was lost before it could say whether the job had begun.
    started_at = UTCDateTimeField(_("started at"), null=True)
    finished_at = UTCDateTimeField(_("finished at"))
    outcome = models.CharField(_("outcome"), max_length=16, choices=Outcome)
    error = ProseField(_("error"), blank=True)
    error_type = ProseField(_("error type"), blank=True)
    output = ProseField(_("output"), blank=True)

    objects = JobAttemptQuerySet.as_manager()

    class Meta:
        ordering = ["id"]
        default_permissions = ()
        verbose_name = _("attempt")
        verbose_name_plural = _("attempts")

    def __str__(self) -> str:
        return f"Attempt {self.number} of job {self.job_id}"

    @property
    def duration(self) -> float | None:
        return (self.finished_at - self.started_at).total_seconds() if self.started_at else None
