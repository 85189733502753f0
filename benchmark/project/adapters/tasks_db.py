from django.tasks import task
from django_tasks_db.models import DBTaskResult

from .. import ledger


@task
def sign(number, wait):
    ledger.sign(number, wait)


def enqueue(number, wait):
    sign.enqueue(number, wait)


def enqueue_many(numbers, wait):
    for number in numbers:
        enqueue(number, wait)


def finished():
    return DBTaskResult.objects.successful().count()


def queued():
    return [task.args_kwargs["args"][0] for task in DBTaskResult.objects.ready()]
