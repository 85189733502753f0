"""A job's statuses, an attempt's outcomes, and the policies for missed runs and days off."""

from datetime import UTC, datetime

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


# The `run_at` of a job whose children decide what happens next. No caller can give so late a time.
AFTER_ITS_CHILDREN = datetime(9999, 12, 30, tzinfo=UTC)


class StepKind(TextChoices):
    STEP = "step"
    EACH = "each"
    SLEEP = "sleep"
    GATHER = "gather"
    # A job has at most one row of either of these kinds, and its name is empty.
    CHECKPOINT = "checkpoint"
    ATOMIC = "atomic"


class Outcome(TextChoices):
    COMPLETED = "completed", _("Completed")
    FAILED = "failed", _("Failed")
    TIMEOUT = "timeout", _("Timed out")
    CRASHED = "crashed", _("Crashed")
    LOST = "lost", _("Worker lost")
    INTERRUPTED = "interrupted", _("Interrupted")
    CANCELLED = "cancelled", _("Cancelled")
    SNOOZED = "snoozed", _("Snoozed")
    SKIPPED = "skipped", _("Skipped")


SUCCESSFUL = (Outcome.COMPLETED, Outcome.SKIPPED)  # The handler did all that there was to do.


class MissedRunPolicy(TextChoices):
    RUN_ONCE = "run-once", _("Run once to catch up")
    SKIP = "skip", _("Skip")
    RUN_ALL = "run-all", _("Run each, oldest first")


class OnDayOff(TextChoices):
    SKIP = "skip", _("Skip the run")
    NEXT = "next", _("Run on the next working day")
    PREVIOUS = "previous", _("Run on the previous working day")
