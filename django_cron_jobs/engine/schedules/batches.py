"""Reading schedules in batches that are small enough for one transaction."""

import time
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from django.db.models import QuerySet
from django.db.models.expressions import RawSQL

from ...db.bulk import BATCH_SIZE, LARGE_AT_A_TIME, id_in
from ...db.dialects import dialect_of
from ...models import JobSchedule
from .definitions import FIELDS

T = TypeVar("T")
SLICE = 0.2  # Seconds. Between slices a worker claims, records and answers signals.
Heartbeat = Callable[[], None]  # Called between transactions, so that a worker keeps its lease.

COLUMNS = (
    *("id", "next_run_at", "jittered_from", "armed_after", "retimed_at"),
    *("handler_queue", "handler_priority"),
    *(name for name in FIELDS if name != "payload"),
)


def no_heartbeat() -> None:
    pass


def for_one_slice(items: Iterable[T]) -> Iterator[T]:
    """Yield the first item, and then more until the caller has spent SLICE on them."""
    until = time.monotonic() + SLICE
    for item in items:
        yield item
        if time.monotonic() > until:
            return


def handle_next_batch(
    schedules: QuerySet[JobSchedule], handle: Callable[[list[JobSchedule]], int]
) -> int:
    """Call `handle` with a batch, and return how many schedules it changed.

    If it changed none, because they are all locked or invalid, the next batch is tried. So this
    returns 0 only when nothing more can be done.
    """
    rest, tried = schedules, []
    while batch := first_batch(rest):
        if changed := handle(batch):
            return changed
        tried += [schedule.pk for schedule in batch]
        rest = schedules.exclude(id_in(tried))
    return 0


def first_batch(schedules: QuerySet[JobSchedule]) -> list[JobSchedule]:
    """A large payload is deferred, and a batch ends after a few of those."""
    db, batch, large = schedules.db, [], 0
    if_small = dialect_of(db).if_payload_is_small("payload")
    small_payload = RawSQL(if_small, (), JobSchedule._meta.get_field("payload"))
    for row in schedules.values(*COLUMNS, small_payload=small_payload)[:BATCH_SIZE]:
        if (payload := row.pop("small_payload")) is not None:
            row["payload"] = payload
        elif (large := large + 1) > LARGE_AT_A_TIME:
            break
        batch.append(JobSchedule.from_row(db, row))
    return batch
