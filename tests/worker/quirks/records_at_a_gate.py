"""No result is written until the test opens the gate "record"."""

from django_cron_jobs.models.job import JobQuerySet
from tests.sandbox import ledger

finish = JobQuerySet._finish_batch


def finish_when_let(self, reports):
    ledger.write("recording")
    ledger.wait_at_gate("record")
    return finish(self, reports)


JobQuerySet._finish_batch = finish_when_let
