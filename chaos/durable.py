"""Durable jobs for the drill. Each write adds a row with a label, so a label must have one row."""

import os
import signal
import time
from contextlib import suppress
from functools import partial

from django.db import connection, transaction

from django_cron_jobs import InvalidInputError, current_job, each, gather, job, sleep, step
from django_cron_jobs.models import Job
from tests.sandbox import ledger

from .evidence import CHILDREN, ITEMS

MISHAPS = [f"{what} {when}" for what in ("kill", "hang") for when in ("before", "after")]
OPTIONS = {"max_attempts": 50, "priority": 1}


def create_table():
    with connection.cursor() as cursor:
        cursor.execute("CREATE TABLE chaos_count (job bigint, label varchar(20))")


def count(label, mishap=None):
    """The mishap comes once, just before or just after the commit."""
    with connection.cursor() as cursor:
        cursor.execute("INSERT INTO chaos_count VALUES (%s, %s)", [current_job().id, str(label)])
    if mishap and not (mark := ledger.folder() / f"mishap-{current_job().id}").exists():
        mark.touch()
        what, when = mishap.split()
        suffer = (
            partial(time.sleep, 60)
            if what == "hang"
            else partial(os.kill, os.getpid(), signal.SIGKILL)
        )
        suffer() if when == "before" else transaction.on_commit(suffer)


@job("durable.atomic", atomic=True, **OPTIONS)
def atomic(mishap=None):
    count("only", mishap)


@job("durable.steps", **OPTIONS)
def steps(mishap):
    step("first", count, "first", atomic=True)
    each("loop", range(ITEMS), lambda item: count(item, item == 1 and mishap), atomic=True)
    sleep("nap", 0.1)
    step("last", count, "last", atomic=True)


@job("durable.parent", **OPTIONS)
def parent():
    children = gather("children", atomic.enqueue_many, [{}] * CHILDREN)
    if children.exclude(status="completed").exists():
        count("too early")
    step("last", count, "last", atomic=True)


def request(number):
    """Enqueue one of each kind, and cancel some of the earlier ones. `replay` brings them back."""
    replay()
    if number % 2:
        Job.objects.filter(name__in=["durable.steps", "durable.parent"]).cancel()
    for handler, mishap in (atomic, MISHAPS[number % 4]), (steps, MISHAPS[(number + 1) % 4]):
        handler.using(timeout=0.4 if "hang" in mishap else None).enqueue(mishap)
    parent.enqueue()


def replay():
    """Returns how many are yet to complete."""
    unfinished = Job.objects.filter(name__startswith="durable.").exclude(status="completed")
    with suppress(InvalidInputError):  # A child is still being cancelled.
        unfinished.filter(parent=None).replay()
    return unfinished.count()
