"""SIGTERM comes during a claim, which returns only when the idle children have gone."""

import signal

import psutil

from django_cron_jobs.core import conf
from django_cron_jobs.models.transitions.claiming import Claiming
from tests.fleet import wait_until

claim = Claiming.claim


def claim_slowly(*arguments, **options):
    claims = claim(*arguments, **options)
    has_template = conf.settings().start_method != "spawn"
    signal.raise_signal(signal.SIGTERM)
    wait_until(lambda: len(psutil.Process().children(recursive=True)) <= has_template)
    return claims


Claiming.claim = claim_slowly
