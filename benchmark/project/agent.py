"""Stands in for the web process. Reads `[name, arguments]` as JSON lines, and answers each.

A name is that of a function here, or in the adapter, or `module.function` in this package.
"""

import json
import random
import sys
import time
from datetime import UTC, datetime

import django
from django.apps import apps
from django.core.management import call_command
from django.db import connection, transaction
from django.utils.module_loading import import_string

from . import tables


def migrate():
    call_command("migrate", verbosity=0)
    if hasattr(adapter, "install"):
        adapter.install()


def release(count, wait=0, *queues):
    """Commit a whole backlog at once, so that warm workers meet it at its full depth."""
    with transaction.atomic():
        adapter.enqueue_many(range(count), wait, *queues)
        if connection.vendor == "postgresql":  # Elsewhere ANALYZE would commit, or is not needed.
            tables.analyze()


def trickle(count):
    """Enqueue at uneven intervals; returns the time at which each COMMIT was sent."""
    pauses = random.Random(0)
    commits = []
    for number in range(count):
        time.sleep(pauses.uniform(0.02, 0.04))
        with transaction.atomic():
            adapter.enqueue(number, 0)
            commits.append(time.time())
    return commits


def time_enqueue(first, count):
    started = time.time()
    for number in range(first, first + count):
        adapter.enqueue(number, 0)
    return started, time.time()


def time_enqueue_many(first, count):
    started = time.time()
    adapter.enqueue_many(range(first, first + count), 0)
    return started, time.time()


def time_firing(count, limit):
    adapter.add_due_schedules(count, datetime.now(UTC).replace(second=0, microsecond=0))
    tables.analyze()
    started = time.time()
    adapter.fire(started + limit)
    return time.time() - started


def find(name):
    if "." in name:
        return import_string(f"{__package__}.{name}")
    return globals().get(name) or getattr(adapter, name)


if __name__ == "__main__":
    replies, sys.stdout = sys.stdout, sys.stderr
    django.setup()
    adapter = apps.get_app_config("project").adapter
    for line in sys.stdin:
        name, arguments = json.loads(line)
        print(json.dumps(find(name)(*arguments)), file=replies, flush=True)
