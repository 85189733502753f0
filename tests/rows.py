"""Rows as workers leave them, for tests that need no worker."""

from datetime import timedelta

import django

from django_cron_jobs.engine.schedules import deploy
from django_cron_jobs.engine.workers import for_this_process, renew_lease
from django_cron_jobs.models import Job, JobSchedule, Worker
from django_cron_jobs.util import clock

ADMINS = ["ops@example.com"] if django.VERSION >= (6, 0) else [("Ops", "ops@example.com")]


def later(seconds):
    return clock.running_from(ago(-seconds))


def ago(seconds):
    return clock.now() - timedelta(seconds=seconds)


def worker(*queues, silent_for=0, **fields):
    row = for_this_process(concurrency=4, queues=queues)
    row.__dict__.update({"started_at": ago(3600)} | fields)
    renew_lease(row, ago(silent_for))
    return row


def schedule(name="nightly", **given):
    return JobSchedule.objects.upsert(name, **{"job_name": "echo", "cron": "0 3 * * *"} | given)


def overdue_schedule(name="late", by=600):
    JobSchedule.objects.filter(pk=schedule(name).pk).update(next_run_at=ago(by))


def broken_schedule(name="broken"):
    row = JobSchedule.objects.filter(pk=schedule(name).pk)
    row.update(cron="61 * * * *", next_run_at=ago(1))
    row.fire_due()


def dead_letter(name="fail", *, age=0, resolved=False, error="ValueError: boom", **options):
    job = Job.objects.enqueue(name, **options)
    Job.objects.filter(pk=job.pk).update(
        status="failed",
        attempts=1,
        finished_at=ago(age),
        last_error=error,
        resolved_at=clock.now() if resolved else None,
    )
    job.refresh_from_db()
    return job


def reconcile():
    """Follow the live workers' code to the end, as a worker does over several ticks."""
    reconciliation = deploy.plan(Worker.objects.alive())
    while reconciliation.steps:
        reconciliation.go_on()
