import asyncio

from django_vtasks import task
from django_vtasks.db.models import QueuedTask

from .. import ledger

added = 0  # It deletes what has finished.


@task
async def sign(number, wait):
    ledger.sign(number)
    if wait:
        await asyncio.sleep(wait)


def enqueue(number, wait):
    global added
    sign.enqueue(number, wait)
    added += 1


def enqueue_many(numbers, wait):
    for number in numbers:
        enqueue(number, wait)


def finished():
    return added - QueuedTask.objects.count()
