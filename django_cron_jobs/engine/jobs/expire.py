"""Skipping the pending jobs whose `start_within` has run out before any claim reached them."""

from collections import defaultdict
from datetime import datetime, timedelta
from typing import Any

from django.db.models import FloatField, QuerySet
from django.db.models.expressions import RawSQL

from ...db import pending
from ...db.bulk import BATCH_SIZE, batches, id_in
from ...db.dialects import dialect_of
from ...db.transactions import write_transaction
from ...handlers import registry
from ...handlers.attempts import Report
from ...models import Job
from ...states import Status
from .. import events
from . import finish
from .verdicts import Verdict


def expire_batch(now: datetime) -> int:
    """Skip one batch of the expired jobs. Returns how many."""
    unstarted = Job.objects.filter(status=Status.PENDING, attempts=0, never_expires=None)
    if not (ids := _find_expired(unstarted, now)):
        return 0
    with write_transaction(unstarted.db):
        locked = unstarted.filter(id_in(ids)).select_for_update(skip_locked=True)
        verdicts = finish.apply_to_idle(locked, now, _skip_if_expired)
    return len(events.announce_verdicts(verdicts))


def _skip_if_expired(report: Report) -> Verdict | None:
    return Verdict(report, Status.SKIPPED) if report.claim.has_expired(report.finished_at) else None


def _find_expired(unstarted: QuerySet[Job], now: datetime) -> list[int]:
    dialect = dialect_of(unstarted.db)
    deadline = RawSQL(f"{dialect.epoch_seconds.format('run_at')} + start_within", (), FloatField())
    about_now = now.timestamp() + 0.002  # SQLite rounds. Each job is checked exactly afterwards.
    with_their_own = unstarted.alias(deadline=deadline).filter(start_within__gt=0)
    searches: list[QuerySet[Any]] = [with_their_own.filter(deadline__lte=about_now)]

    by_handler = {name: registry.resolve_options(name).start_within for name in registry.handlers}
    queues = defaultdict(list)
    for queue, name in pending.partitions(dialect) if any(by_handler.values()) else ():
        queues[name].append(queue)
    for name in filter(by_handler.get, queues):
        too_old = unstarted.filter(name=name, run_at__lte=now - timedelta(seconds=by_handler[name]))
        searches += [
            too_old.filter(queue__in=some, start_within=None) for some in batches(queues[name])
        ]
    ids = [pk for jobs in searches for pk in jobs.values_list("id", flat=True)[:BATCH_SIZE]]
    return ids[:BATCH_SIZE]
