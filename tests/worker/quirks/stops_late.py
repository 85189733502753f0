"""Just as a job is about to be stopped, it ends, and its child goes on to the next."""

from django_cron_jobs.worker.pool.slot import Slot
from tests.fleet import wait_until
from tests.sandbox import ledger

stop = Slot.stop


def stop_late(slot, why):
    ledger.open_gate()
    wait_until(lambda: ledger.read("started")[-1]["job"] != slot.claim.job_id)
    stop(slot, why)


Slot.stop = stop_late
