from django.tasks import task
from django_ox import bulk
from django_ox.models import OxTask

from .. import ledger


@task
def sign(number, wait):
    ledger.sign(number, wait)


def enqueue(number, wait):
    sign.enqueue(number, wait)


def enqueue_many(numbers, wait):
    bulk.enqueue_many(sign, [((number, wait), {}) for number in numbers])


def finished():
    return OxTask.objects.filter(status="SUCCESSFUL").count()
