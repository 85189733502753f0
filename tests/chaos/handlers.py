"""The drill's one handler. Its payload says how it behaves."""

import os
import secrets
import time

from django_cron_jobs import current_job, job
from tests.sandbox import ledger

# Noted by the first process to load the project, so forked and spawned children both inherit it.
SUPERVISOR = int(os.environ.setdefault("CHAOS_SUPERVISOR", str(os.getpid())))


@job("chaos")
def chaos(serial=None, seconds=0, failures=0):
    execution = secrets.token_hex(8)
    ledger.write("started", execution=execution, supervisor=SUPERVISOR)
    time.sleep(seconds)
    if current_job().attempt <= failures:
        ledger.write("raised", execution=execution)
        raise ConnectionError("the other end is having a bad night too")
    ledger.write("returned", execution=execution)
    return execution  # So that a job's result names the execution that it came from.
