"""SIGTERM comes during a claim, which returns only when the idle children have gone."""

import signal

import psutil

from django_cron_jobs.engine import hooks
from django_cron_jobs.util import conf
from tests.fleet import wait_until


def stop_and_wait(claims):
    has_template = conf.settings().start_method != "spawn"
    signal.raise_signal(signal.SIGTERM)
    wait_until(lambda: len(psutil.Process().children(recursive=True)) <= has_template)


hooks.after_claim.append(stop_and_wait)
