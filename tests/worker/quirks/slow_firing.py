"""No batch can fire, as when one of its keys has just been taken, and each transaction is slow."""

import time

from django.db import IntegrityError

from django_cron_jobs.engine import hooks


def refuse_or_delay(firings):
    if len(firings) > 1:
        raise IntegrityError
    time.sleep(0.1)


hooks.before_swap.append(refuse_or_delay)
