"""The previous release runs this adapter too, so it may use only public names."""

import time
from datetime import UTC, datetime, timedelta

from django.db import transaction

from django_cron_jobs import job, register_command
from django_cron_jobs.models import Job, JobSchedule

from .. import ledger

NAME = "sign"
sign = job(NAME)(ledger.sign)
trivial = register_command("trivial")


@job("long")
def long_job(number, url):
    if url:
        from urllib.request import ProxyHandler, build_opener

        build_opener(ProxyHandler({})).open(url).read()
        list(Job.objects.order_by("id")[:5])
    ledger.sign(number, 600)


@job("query")
def query(number):
    Job.objects.filter(pk=0).exists()
    ledger.sign(number)


def enqueue_queries(count):
    query.enqueue_many({"number": number} for number in range(count))


@job("heavy")
def heavy(number, text):
    ledger.sign(number, 0)


@transaction.atomic  # So that all are waiting at once.
def enqueue_heavy(each, queues):
    for number in range(each * len(queues)):
        heavy.using(queue=queues[number // each]).enqueue(number=number, text="x" * 1_048_000)


def enqueue_long_jobs(count, url):
    long_job.enqueue_many({"number": number, "url": url} for number in range(count))


def enqueue_commands(count):
    trivial.enqueue_many({"args": [number]} for number in range(count))


def enqueue(number, wait):
    sign.enqueue(number=number, wait=wait)


def enqueue_many(numbers, wait, queues=1):
    payloads = [{"number": number, "wait": wait} for number in numbers]
    for queue in range(queues):
        Job.objects.enqueue_many(
            NAME, payloads[queue::queues], queue=f"q{queue}" if queue else None
        )


def finished():
    return Job.objects.filter(status="completed").count()


def queued():
    payloads = Job.objects.filter(status="pending").values_list("payload", flat=True)
    return [payload["number"] for payload in payloads]


def fire(deadline):
    while JobSchedule.objects.fire_due():
        pass


def add_schedules(instants, cron="{0.minute} {0.hour} * * *", prefix="schedule"):
    """A schedule armed for each instant, with `cron` filled in from that instant."""
    JobSchedule.objects.bulk_create(
        JobSchedule(
            name=f"{prefix}-{number}",
            job_name=NAME,
            payload={"number": number},
            cron=cron.format(instant),
            next_run_at=instant,
        )
        for number, instant in enumerate(instants)
    )


def add_due_schedules(count, due):
    add_schedules([due] * count)


def add_distant_schedules(count):
    start = datetime.now(UTC).replace(second=0, microsecond=0) + timedelta(hours=2)
    add_schedules(start + timedelta(minutes=number % 1200) for number in range(count))


def add_minutely_schedules(count):
    """Schedule `n` fires at second `n % 60`. Returns the first instant, in epoch seconds."""
    first = int(time.time()) + 3  # Time for the worker to poll and see them.
    instants = (first + (number - first) % 60 for number in range(count))
    add_schedules((datetime.fromtimestamp(each, UTC) for each in instants), "{0.second} * * * * *")
    return first


def time_upserts(count, prefix, hour, at_once):
    schedules = [
        {"name": f"{prefix}-{n}", "job_name": NAME, "cron": f"{n % 60} {hour} * * *"}
        | {"payload": {"number": n}}
        for n in range(count)
    ]
    started = time.monotonic()
    if at_once:
        JobSchedule.objects.upsert_many(schedules)
    else:
        for each in schedules:
            JobSchedule.objects.upsert(**each)
    seconds = time.monotonic() - started
    stored = JobSchedule.objects.filter(name__startswith=prefix, cron__endswith=f" {hour} * * *")
    assert stored.count() == count
    return seconds
