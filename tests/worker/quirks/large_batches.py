"""Children get full batches however slow the machine is. The ledger shows each batch."""

from django.conf import settings

from django_cron_jobs.worker.pool import batch
from django_cron_jobs.worker.pool.slot import Slot
from tests.sandbox import ledger

from . import always_prefetches  # noqa: F401

batch.BATCH_SECONDS = settings.BATCH_SECONDS
start = Slot.start


def start_and_record(slot, jobs):
    ledger.write("batch", ids=[each.claim.job_id for each in jobs])
    start(slot, jobs)


Slot.start = start_and_record
if not getattr(settings, "LEARNS_BATCH_SIZE", False):
    batch.Followers.room = property(lambda self: 63, lambda self, value: None)
