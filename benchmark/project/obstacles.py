"""What the `cliffs` measure puts beside the work that it times."""

import time
from datetime import timedelta

from django.db import connection, transaction

from django_cron_jobs import queues
from django_cron_jobs.models import Job, JobSchedule

from . import large_tables, tables
from .adapters import cron_jobs

snapshots = []


def hold(features, count):
    """Jobs that cannot start, in front of all that follow."""
    payloads = [{"number": 0}] * count
    if "pause" in features:
        queues.pause("paused")
        Job.objects.enqueue_many(cron_jobs.NAME, payloads, queue="paused")
    if "unknown" in features:
        Job.objects.enqueue_many("stranger", payloads)
    if "limit" in features:
        Job.objects.enqueue_many("held", payloads)
        while not Job.objects.filter(name="held", status="scheduled").exists():
            time.sleep(0.05)


def age_a_snapshot(count):
    """Open a snapshot, as a dump does, and pass jobs through each status after it."""
    snapshots.append(connection.copy())
    snapshots[-1].cursor().execute(
        "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1"
        if connection.vendor == "postgresql"
        else "START TRANSACTION WITH CONSISTENT SNAPSHOT"
    )
    for _ in range(count // large_tables.SEEDS):
        with transaction.atomic():
            ended = Job.objects.enqueue_many("ended", [{}] * large_tables.SEEDS)
            for status in "processing", "cancelled":
                Job.objects.filter(pk__range=(ended[0].pk, ended[-1].pk)).update(status=status)


def time_firing(count, features):
    Job.objects.all().delete()
    JobSchedule.objects.all().delete()
    shared = {"job_name": cron_jobs.NAME, "cron": "0 3 * * *"}
    shared |= {"jitter": 600} if "jitter" in features else {}
    shared |= {"missed_run_policy": "run-all"} if "run-all" in features else {}
    made = JobSchedule.objects.upsert_many({"name": f"s{n}", **shared} for n in range(count))
    due = made[0].next_due
    tables.analyze(vacuum=True)
    started = time.perf_counter()
    assert JobSchedule.objects.fire_due(due + timedelta(minutes=10)) == count
    return time.perf_counter() - started
