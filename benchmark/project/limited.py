"""Handlers under limits. Only the contenders that list this in IMPORTS have them."""

from django_cron_jobs import Limit, Snooze, job
from django_cron_jobs.models import Job

from . import ledger

for limit in (
    Limit("rated", rate="50/s"),
    Limit("keyed", running=1, per="key"),
    Limit("spent", rate="1/d"),
):
    job(limit.name, limit=limit)(lambda number, key=None: ledger.sign(number))


@job("held", limit=Limit("held", rate="1/d"))
def held(number):
    """The first uses the rate up, and never counts as finished."""
    raise Snooze(86_400)


def enqueue(name, count, keys=1):
    """A key's jobs arrive together, so that most of them have to wait for one another."""
    payloads = ({"number": number, "key": number * keys // count} for number in range(count))
    Job.objects.enqueue_many(name, payloads)
