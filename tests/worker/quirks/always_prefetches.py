"""Jobs are prefetched however slow the machine is, and wait for as long as a test needs."""

from datetime import timedelta

from django_cron_jobs.worker import claimer
from django_cron_jobs.worker.pool import dispatcher

claimer.QUICK_SECONDS = dispatcher.LONGEST_WAIT_FOR_A_SLOT = 600
claimer.HORIZON = timedelta(minutes=10)
