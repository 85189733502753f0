from __future__ import annotations

from typing import Self

from django.db import models
from django.utils.translation import gettext_lazy as _

from ..db.fields import NameField, UTCDateTimeField
from ..db.transactions import PrimaryQuerySet
from ..util import clock, values
from ..util.text import one_line


class QueuePauseQuerySet(PrimaryQuerySet["QueuePause"]):
    def in_force(self) -> Self:
        return self.filter(models.Q(until=None) | models.Q(until__gt=clock.now())).order_by("queue")


class QueuePause(models.Model):
    """A queue's latest pause. The row is kept afterwards, as queue lag counts from its end."""

    queue = NameField(_("queue"), max_length=values.MAX_NAME_LENGTH, unique=True, blank=True)
    until = UTCDateTimeField(_("until"), null=True)
    since = UTCDateTimeField(null=True)  # Tells this pause from an earlier one with the same end.

    objects = QueuePauseQuerySet.as_manager()

    class Meta:
        default_permissions = ()
        permissions = [("pause_queue", "Can pause and resume queues")]
        verbose_name = _("queue pause")
        verbose_name_plural = _("queue pauses")

    def __str__(self) -> str:
        return f"queue {one_line(self.queue)}" if self.queue else "every queue"

    @property
    def is_in_force(self) -> bool:
        return self.until is None or self.until > clock.now()
