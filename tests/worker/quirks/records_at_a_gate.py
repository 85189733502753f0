"""No result is written until the test opens the gate "record"."""

from django_cron_jobs.engine import hooks
from tests.sandbox import ledger


def wait(reports):
    ledger.write("recording")
    ledger.wait_at_gate("record")


hooks.before_finish.append(wait)
