"""A worker that is alive and runs jobs, but fires nothing."""

from django_cron_jobs.engine import hooks

hooks.before_swap.append(list.clear)
