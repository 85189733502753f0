"""A job's statuses, an attempt's outcomes, and the policies for missed runs."""

from django.db.models import TextChoices
from django.utils.translation import gettext_lazy as _


class Status(TextChoices):
    SCHEDULED = "scheduled", _("Scheduled")
    PENDING = "pending", _("Pending")
    PROCESSING = "processing", _("Processing")
    COMPLETED = "completed", _("Completed")
    FAILED = "failed", _("Failed")
    CANCELLED = "cancelled", _("Cancelled")
    SKIPPED = "skipped", _("Skipped")


WAITING = (Status.SCHEDULED, Status.PENDING)
ACTIVE = (*WAITING, Status.PROCESSING)
FINISHED = (Status.COMPLETED, Status.FAILED, Status.CANCELLED, Status.SKIPPED)


class Outcome(TextChoices):
    COMPLETED = "completed", _("Completed")
    FAILED = "failed", _("Failed")
    TIMEOUT = "timeout", _("Timed out")
    CRASHED = "crashed", _("Crashed")
    LOST = "lost", _("Worker lost")
    INTERRUPTED = "interrupted", _("Interrupted")
    CANCELLED = "cancelled", _("Cancelled")
    SNOOZED = "snoozed", _("Snoozed")


class MissedRunPolicy(TextChoices):
    RUN_ONCE = "run-once", _("Run once to catch up")
    SKIP = "skip", _("Skip")
    RUN_ALL = "run-all", _("Run each, oldest first")
