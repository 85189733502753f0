"""Handlers that only the workers of test_control.py have."""

import time

from django_cron_jobs import Limit, Snooze, current_job, job
from tests.sandbox import ledger

gateway = Limit("gateway", running=2, per="account")


@job("charge", limit=gateway)
def charge(account=None):
    ledger.write("began", account=account)
    ledger.wait_at_gate()
    time.sleep(0.03)
    ledger.write("ended", account=account)


@job("refund", limit=gateway)
def refund(account=None):
    charge(account)


@job("text", limit=Limit("carrier", rate="10/300ms"))
def text():
    pass


@job("hourly", limit=Limit("hourly", rate="1/h"), start_within=1)
def hourly():
    pass


@job("export", max_attempts=1)
def export(due):
    ledger.write("exported", type=type(due).__name__)
    if len(ledger.read("exported")) < 3:
        raise Snooze(0)


@job("close", retry_delay=0)
def close():
    ledger.write("closing", due=current_job().scheduled_for.timestamp())
    ledger.wait_at_gate()
    ledger.write("closed", due=current_job().scheduled_for.timestamp())
