"""Work under unique keys: debounced, replaced after a cancel, and going on page after page."""

import time

from django.db import transaction

from django_cron_jobs.models import Job

# Each has its own way of keeping its holder busy, so that requests meet it in every state.
DEBOUNCED = {"slow": {"seconds": 0.7}, "retries": {"failures": 1}, "snoozes": {"snoozes": True}}
PAGES = 4
ATTEMPTS = 8


def request(version):
    """Ask for each key's work. Returns the version that each key must come to serve."""
    for key, behaviour in DEBOUNCED.items():
        with transaction.atomic():
            _enqueue(key, version, behaviour, debounce=0.05 * (version % 2))
            time.sleep(0.02)  # Workers get time to end the holder while this is uncommitted.
    with transaction.atomic():
        Job.objects.filter(name="chaos", unique_key="replaced").cancel()
        _enqueue("replaced", version, {"seconds": 1})
    _enqueue(f"pages of {version}", 1, {"pages": PAGES, "failures": version % 2})
    return dict.fromkeys([*DEBOUNCED, "replaced"], version) | {f"pages of {version}": PAGES}


def next_page(payload):
    """Called by the handler, before it may fail."""
    _enqueue(payload["key"], payload["version"] + 1, {"pages": payload["pages"]})


def _enqueue(key, version, behaviour, **options):
    payload = behaviour | {"key": key, "version": version, "serial": f"{key} {version}"}
    Job.objects.enqueue(
        "chaos", payload, unique_key=key, max_attempts=ATTEMPTS, priority=1, **options
    )
