from dj_queue.models import Job
from django.tasks import task

from .. import ledger


@task
def sign(number, wait):
    ledger.sign(number, wait)


def enqueue(number, wait):
    sign.enqueue(number, wait)


def enqueue_many(numbers, wait):
    sign.get_backend().enqueue_all([(sign, (number, wait), {}) for number in numbers])


def finished():
    return Job.objects.filter(finished_at__isnull=False).count()
