from django_q.brokers import get_broker
from django_q.models import OrmQ, Schedule, Success
from django_q.scheduler import scheduler
from django_q.tasks import async_task

from .. import ledger

HANDLER = f"{ledger.__name__}.sign"


def enqueue_many(numbers, wait):
    broker = get_broker()
    for number in numbers:
        async_task(HANDLER, number, wait, broker=broker)


def finished():
    return Success.objects.count()


def add_due_schedules(count, due):
    # DAILY does the same as a cron expression here, and spares it a call to croniter for each.
    Schedule.objects.bulk_create(
        Schedule(func=HANDLER, args=str(number), schedule_type=Schedule.DAILY, next_run=due)
        for number in range(count)
    )


def fire(deadline):
    scheduler()  # One transaction, which cannot be cut short.


def queued():
    return [row.task["args"][0] for row in OrmQ.objects.all()]
