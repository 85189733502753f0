"""Notes in the ledger between which instants each job of the side queue was claimed."""

import time

from django_cron_jobs.models.transitions.claiming import Claiming
from tests.sandbox import ledger

from .evidence import SIDE_QUEUE


def noting(claim):
    def noted(*args, **kwargs):
        since = time.time()
        claims = claim(*args, **kwargs)
        for each in claims:
            if each.options.queue == SIDE_QUEUE:
                ledger.write("claimed", job=each.job_id, since=since)
        return claims

    return noted


Claiming.claim, Claiming.claim_at_once = noting(Claiming.claim), noting(Claiming.claim_at_once)
