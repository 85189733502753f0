"""A worker that is alive and runs jobs, but fires nothing."""

from django_cron_jobs.models.transitions.firing import Firing

Firing._fire = lambda *arguments: 0
