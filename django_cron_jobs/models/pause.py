from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime
from typing import Self

from django.db import models
from django.utils.translation import gettext_lazy as _

from ..core import clock, logs, values
from ..core.text import one_line
from ..db.dialects import Dialect, dialect_of
from ..db.transactions import PrimaryQuerySet, write_transaction
from ..exceptions import InvalidInputError
from .fields import NameField, UTCDateTimeField

logger = logs.get_logger("jobs")

EVERY_QUEUE = ""


def paused_queues_sql(dialect: Dialect) -> str:
    now = dialect.literal(clock.now())
    return f"SELECT queue FROM django_cron_jobs_queuepause WHERE until IS NULL OR until > {now}"


class PausedQueues(frozenset[str]):
    @classmethod
    def read(cls, dialect: Dialect) -> Self:
        return cls(queue for (queue,) in dialect.execute(paused_queues_sql(dialect)))

    def covers(self, queue: str) -> bool:
        return queue in self or EVERY_QUEUE in self


class Pauses(list["QueuePause"]):
    """Those that stand, and those that have ended."""

    def on(self, queue: str) -> QueuePause | None:
        """The pause that holds this queue, or of two the one that holds it longer."""
        standing = [pause for pause in self._covering(queue) if pause.stands]
        return max(standing, key=lambda pause: (not pause.until, pause.until), default=None)

    def waiting_since(self, queue: str, due: datetime) -> datetime:
        """The time that a job has spent under a pause is no wait that anybody should be told of."""
        now = clock.now()
        return max([due, *(min(pause.until or now, now) for pause in self._covering(queue))])

    def _covering(self, queue: str) -> list[QueuePause]:
        return [pause for pause in self if pause.queue in (queue, EVERY_QUEUE)]


class QueuePauseQuerySet(PrimaryQuerySet["QueuePause"]):
    def standing(self) -> Self:
        return self.filter(models.Q(until=None) | models.Q(until__gt=clock.now())).order_by("queue")

    def pause(
        self, names: Sequence[str], *, everything: bool, until: datetime | None
    ) -> list[QueuePause]:
        chosen = _chosen(names, everything)
        end = None if until is None else clock.in_the_future("until", until)
        with write_transaction(self.db):
            pauses = [
                self.update_or_create(queue=queue, defaults={"until": end})[0] for queue in chosen
            ]
        for pause in pauses:
            logger.info("Paused %s until %s", pause, end or "it is resumed")
        return pauses

    def resume(self, names: Sequence[str], *, everything: bool) -> list[QueuePause]:
        """Returns the pauses that it has lifted."""
        chosen = _chosen(names, everything)
        with write_transaction(self.db):
            lifted = [each for each in self.standing() if everything or each.queue in chosen]
            self.with_ids([pause.pk for pause in lifted]).update(until=clock.now())
            dialect_of(self.db).notify()
        for pause in lifted:
            logger.info("Resumed %s", pause)
        return lifted


class QueuePause(models.Model):
    """A queue's latest pause. It stays after its end, from which its jobs' waits count."""

    queue = NameField(_("queue"), max_length=values.MAX_NAME_LENGTH, unique=True, blank=True)
    until = UTCDateTimeField(_("until"), null=True)

    objects = QueuePauseQuerySet.as_manager()

    class Meta:
        default_permissions = ()
        permissions = [("pause_queue", "Can pause and resume queues")]
        verbose_name = _("queue pause")
        verbose_name_plural = _("queue pauses")

    def __str__(self) -> str:
        return f"queue {one_line(self.queue)}" if self.queue else "every queue"

    @property
    def stands(self) -> bool:
        return self.until is None or self.until > clock.now()


def _chosen(names: Sequence[str], everything: bool) -> list[str]:
    if bool(names) == values.boolean("all", everything):
        raise InvalidInputError("queue", "give either the names of queues, or all.")
    return sorted({values.name("queue", name) for name in names}) or [EVERY_QUEUE]
