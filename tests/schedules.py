from contextlib import contextmanager
from datetime import UTC, datetime
from unittest import mock

from django.apps import apps

from django_cron_jobs.models import Job, JobSchedule


def at(time, day=13):
    return datetime.fromisoformat(f"2027-01-{day:02} {time}").replace(tzinfo=UTC)


def upsert(name="nightly", **changes):
    return JobSchedule.objects.upsert(name, **{"job_name": "echo", "cron": "0 9 * * *"} | changes)


def stored(name="nightly"):
    return JobSchedule.objects.get(name=name)


def history():
    return list(Job.objects.order_by("id").values_list("status", "scheduled_for"))


@contextmanager
def apps_loading():
    with mock.patch.object(apps, "ready", False):
        yield
