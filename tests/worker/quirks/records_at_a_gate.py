"""No result is written until the test opens the gate "record"."""

from django_cron_jobs.models.transitions.jobs import JobQuerySet
from tests.sandbox import ledger

finish = JobQuerySet.finish


def finish_when_let(self, reports):
    ledger.write("recording")
    ledger.wait_at_gate("record")
    return finish(self, reports)


JobQuerySet.finish = finish_when_let
