"""Receivers and a log handler that wait until the test opens the gate "listeners"."""

import logging

from django_cron_jobs import signals
from tests.sandbox import ledger


def listen(signal, run=None, job=None, **kwargs):
    ledger.wait_at_gate("listeners")
    ledger.write("heard", id=run.id if run else job.pk, is_firing=job is not None)


class SlowMail(logging.Handler):
    def emit(self, record):
        ledger.wait_at_gate("listeners")


signals.job_succeeded.connect(listen)
signals.schedule_fired.connect(listen)
logging.getLogger("django_cron_jobs.jobs").addHandler(SlowMail(logging.ERROR))
