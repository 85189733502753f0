"""Durable handlers. Only the contenders that list this in IMPORTS have them."""

import time
from resource import RUSAGE_SELF, getrusage

from django.db import connection, transaction

from django_cron_jobs import each, gather, job, step
from django_cron_jobs.models import Job, JobAttempt
from django_cron_jobs.states import AFTER_ITS_CHILDREN

from . import large_tables, ledger, tables
from .adapters import cron_jobs


@job("steps")
def steps(count):
    started = time.perf_counter()
    for number in range(count):
        step(f"step {number}", int, number)
    return (time.perf_counter() - started) / count


@job("rows")
def rows():
    """Seconds for each way of walking the attempts, and the MiB that `each` has added."""
    attempts, seconds = JobAttempt.objects.all(), []
    started = time.perf_counter()
    for attempt in attempts.iterator():
        id(attempt)
    seconds.append(time.perf_counter() - started)
    before, started = getrusage(RUSAGE_SELF).ru_maxrss, time.perf_counter()
    each("rows", attempts, id)
    seconds.append(time.perf_counter() - started)
    return [*seconds, (getrusage(RUSAGE_SELF).ru_maxrss - before) / 1024]


@job("crawl")
def crawl():
    each("pages", range(10_000), lambda number: ledger.sign(number, 0.05))


def make_children(payloads):
    children = cron_jobs.sign.enqueue_many(payloads)
    if connection.vendor == "postgresql":  # As is done for the plain jobs.
        tables.analyze()
    return children


@job("parent")
def parent(count):
    payloads = [{"number": number, "wait": 0} for number in range(count)]
    children = gather("all", make_children, payloads)
    return time.time() - children.latest("finished_at").finished_at.timestamp()


def enqueue(name, payload=None):
    return Job.objects.enqueue(name, payload).pk


def result_of(pk):
    return Job.objects.filter(pk=pk).values_list("result", flat=True).get()


def add_rows(count):
    large_tables.seed(count, large_tables.finished)
    large_tables.add_attempts()
    tables.analyze(vacuum=True)


@transaction.atomic
def add_waiting_parents(count):
    parents = Job.objects.enqueue_many("parent", [{"count": 1}] * count, delay=3600)
    Job.objects.filter(name="parent").update(run_at=AFTER_ITS_CHILDREN)
    later = {"status": "scheduled", "run_at": parents[0].run_at}
    Job.objects.bulk_create(Job(name="sign", parent=one, **later) for one in parents)
