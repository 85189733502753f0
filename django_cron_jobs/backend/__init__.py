"""A backend for `django.tasks`. A task is a handler named by its dotted path."""

import django
from django.core.exceptions import ImproperlyConfigured

if django.VERSION < (6, 0):
    raise ImproperlyConfigured(
        "CronJobsBackend needs django.tasks, which came with Django 6.0, and this is "
        f"Django {django.get_version()}. Upgrade Django, or use django_cron_jobs.job instead."
    )

from .tasks import CronJobsBackend, discover_tasks

__all__ = ["CronJobsBackend", "discover_tasks"]
