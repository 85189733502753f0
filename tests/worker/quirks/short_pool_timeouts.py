"""Idle children exit after one second, and a child that does not answer is killed after five."""

from django_cron_jobs.worker.pool import children, slot

children.LONGEST_IDLE = 1
slot.seconds_to_respond = lambda: 5
