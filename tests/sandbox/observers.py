"""Stands for a project's receivers and its error tracker. Both write to the ledger."""

import logging
import traceback
from functools import partial

from django_cron_jobs import signals
from tests.sandbox import ledger

OF_JOBS = "job_started", "job_succeeded", "job_retrying", "job_failed"
for name in *OF_JOBS, "schedule_fired", "worker_started":
    receiver = partial(lambda event, **arguments: ledger.write(event), name)
    getattr(signals, name).connect(receiver, weak=False)


class Tracker(logging.Handler):
    def emit(self, record):
        if record.exc_info:
            frames = traceback.extract_tb(record.exc_info[2])
            ledger.write("tracked", error=repr(record.exc_info[1]), line=frames[-1].line)


logging.getLogger().addHandler(Tracker())
