"""Switches off the special case on the hot path that the setting WITHOUT names."""

import time
from datetime import timedelta
from types import SimpleNamespace
from unittest.mock import patch

from django.conf import settings

from django_cron_jobs.engine.jobs.claim import claim
from django_cron_jobs.worker import claimer, early_firing
from django_cron_jobs.worker.pool import batch

refill = claimer.Claimer.refill


def refill_only_when_notified(self):
    if self.was_notified:
        refill(self)


PATCHES = {
    "the one-statement claim": patch.object(claimer, "claim_in_one_statement", claim),
    "the head start": patch.object(
        claimer, "time", SimpleNamespace(monotonic=time.monotonic, sleep=lambda seconds: None)
    ),
    "prefetching": patch.object(claimer, "QUICK_SECONDS", -1),
    "batches": patch.object(batch, "_MOST_FOLLOWERS", 0),
    "firing ahead": patch.object(early_firing, "LONGEST_LEAD", timedelta(0)),
    "the early refill": patch.object(claimer.Claimer, "refill", refill_only_when_notified),
}

if shortcut := getattr(settings, "WITHOUT", None):
    PATCHES[shortcut].start()
