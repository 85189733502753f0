"""Notes in the ledger between which instants each job of the side queue was claimed."""

import time

from django_cron_jobs.engine import hooks
from tests.sandbox import ledger

from .evidence import SIDE_QUEUE

current = {}


def note_claims(claims):
    for each in claims:
        if each.options.queue == SIDE_QUEUE:
            ledger.write("claimed", job=each.job_id, since=current["since"])


hooks.before_claim.append(lambda: current.update(since=time.time()))
hooks.after_claim.append(note_claims)
