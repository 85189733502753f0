import asyncio

from procrastinate.contrib.django import app
from procrastinate.contrib.django.models import ProcrastinateJob

from .. import ledger


@app.task
async def sign(number, wait):  # Its fastest kind of handler: a plain one is passed to a thread.
    ledger.sign(number)
    if wait:
        await asyncio.sleep(wait)


def enqueue(number, wait):
    sign.defer(number=number, wait=wait)


def enqueue_many(numbers, wait):
    sign.batch_defer(*({"number": number, "wait": wait} for number in numbers))


def finished():
    return ProcrastinateJob.objects.filter(status="succeeded").count()
