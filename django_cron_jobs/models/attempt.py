from django.db import models
from django.utils.translation import gettext_lazy as _

from .. import states
from ..db.fields import NameField, ProseField, UTCDateTimeField
from ..db.transactions import PrimaryManager
from ..util.values import MAX_NAME_LENGTH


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
    # In seconds and bytes. They are empty if the process died, or had to be killed.
    cpu_time = models.FloatField(_("CPU time"), null=True)
    peak_memory = models.BigIntegerField(_("peak memory"), null=True)

    objects = PrimaryManager()

    class Meta:
        ordering = ["id"]
        default_permissions = ()
        verbose_name = _("attempt")
        verbose_name_plural = _("attempts")

    def __str__(self) -> str:
        return f"Attempt {self.number} of job {self.job_id}"

    @property
    def duration(self) -> float | None:
        """None for a lost attempt, whose `finished_at` is only when the loss was noticed."""
        if not self.started_at or self.outcome == states.Outcome.LOST:
            return None
        return float((self.finished_at - self.started_at).total_seconds())
