"""No batch can fire, as when one of its keys has just been taken, and each transaction is slow."""

import time

from django.db import IntegrityError

from django_cron_jobs.models.transitions.firing import Firing

fire = Firing._fire


def slowly(self, firings, now):
    if len(firings) > 1:
        raise IntegrityError
    time.sleep(0.1)
    return fire(self, firings, now)


Firing._fire = slowly
