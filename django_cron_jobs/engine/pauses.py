"""Pausing and resuming queues."""

from collections.abc import Sequence
from datetime import datetime
from typing import Self

from ..db.bulk import id_in
from ..db.dialects import dialect_of
from ..db.pending import EVERY_QUEUE
from ..db.transactions import write_transaction
from ..exceptions import InvalidInputError
from ..models import QueuePause
from ..models.job import jobs_db
from ..util import clock, logs, values

logger = logs.get_logger("jobs")


def pause(names: Sequence[str], *, everything: bool, until: datetime | None) -> list[QueuePause]:
    chosen = _chosen_queues(names, everything)
    end = None if until is None else clock.in_the_future("until", until)
    with write_transaction(jobs_db()):
        pauses = [
            QueuePause.objects.update_or_create(
                queue=queue, defaults={"since": clock.now(), "until": end}
            )[0]
            for queue in chosen
        ]
    for each in pauses:
        logger.info("Paused %s until %s", each, end or "it is resumed")
    return pauses


def resume(names: Sequence[str], *, everything: bool) -> list[QueuePause]:
    """Lift the pauses of these queues, or every pause. Returns those that were in force."""
    chosen = _chosen_queues(names, everything)
    return lift(None if everything else chosen)


def lift(queues: Sequence[str] | None) -> list[QueuePause]:
    """End the pauses whose `queue` is one of these, which may be EVERY_QUEUE. None ends all."""
    with write_transaction(jobs_db()):
        in_force = QueuePause.objects.in_force()
        lifted = [each for each in in_force if queues is None or each.queue in queues]
        QueuePause.objects.filter(id_in([each.pk for each in lifted])).update(until=clock.now())
        dialect_of(jobs_db()).notify()
    for each in lifted:
        logger.info("Resumed %s", each)
    return lifted


def _chosen_queues(names: Sequence[str], everything: bool) -> list[str]:
    if bool(names) == values.boolean("all", everything):
        raise InvalidInputError("queue", "give either the names of queues, or all.")
    return sorted({values.name("queue", name) for name in names}) or [EVERY_QUEUE]


class Pauses(list[QueuePause]):
    """Every pause, including those that have ended."""

    @classmethod
    def read(cls) -> Self:
        return cls(QueuePause.objects.all())

    def on(self, queue: str) -> QueuePause | None:
        """The pause that holds this queue now. Of two, it is the one that ends later."""
        in_force = [each for each in self._covering(queue) if each.is_in_force]
        return max(in_force, key=lambda each: (not each.until, each.until), default=None)

    def waiting_since(self, queue: str, due: datetime) -> datetime:
        """When a job's wait began. Time spent under a pause does not count as waiting."""
        now = clock.now()
        return max([due, *(min(each.until or now, now) for each in self._covering(queue))])

    def _covering(self, queue: str) -> list[QueuePause]:
        return [each for each in self if each.queue in (queue, EVERY_QUEUE)]
