"""Skipping the jobs whose `start_within` runs out while no claim reaches them."""

from datetime import datetime, timedelta

from django.db.models import FloatField
from django.db.models.expressions import RawSQL

from ..core import registry
from ..core.runs import Verdict
from ..core.states import Status
from ..db.bulk import BATCH_SIZE
from ..db.dialects import dialect_of
from ..models import Job
from ..models.transitions.claimable import pending_lanes


def expire_batch(now: datetime) -> list[Verdict]:
    never_begun = Job.objects.filter(status=Status.PENDING, attempts=0, never_expires=None)
    due = dialect_of(never_begun.db).epoch_seconds.format("run_at")
    with_their_own = never_begun.alias(deadline=RawSQL(f"{due} + start_within", (), FloatField()))
    about_now = now.timestamp() + 0.002  # SQLite rounds. `expire` looks at each job exactly.
    expired = [with_their_own.filter(start_within__gt=0, deadline__lte=about_now)]

    by_code = {name: registry.resolve_options(name).start_within for name in registry.handlers}
    for queue, name in pending_lanes(never_begun) if any(by_code.values()) else ():
        if within := by_code.get(name):
            lane = never_begun.filter(queue=queue, name=name, start_within=None)
            expired.append(lane.filter(run_at__lte=now - timedelta(seconds=within)))

    ids = [pk for jobs in expired for pk in jobs.values_list("id", flat=True)[:BATCH_SIZE]]
    return Job.objects.with_ids(ids[:BATCH_SIZE]).expire(now) if ids else []
