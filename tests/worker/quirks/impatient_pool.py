"""Idle children leave after a second, and a child that does not answer has a few."""

from django_cron_jobs.worker.pool import children, slot

children.LONGEST_IDLE = 1
slot.seconds_to_respond = lambda: 5
