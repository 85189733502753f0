import time
from datetime import timedelta

from celery import Celery
from django_celery_beat.models import CrontabSchedule, PeriodicTask
from django_celery_beat.schedulers import DatabaseScheduler

from .. import ledger

app = Celery()
app.config_from_object("django.conf:settings", namespace="CELERY")
sign = app.task(ledger.sign)


def add_due_schedules(count, due):
    shared = {
        "task": sign.name,
        "crontab": CrontabSchedule.objects.create(minute=due.minute, hour=due.hour),
        "last_run_at": due - timedelta(days=1),
    }
    PeriodicTask.objects.bulk_create(
        PeriodicTask(name=str(number), args=f"[{number}]", **shared) for number in range(count)
    )
    global scheduler  # Reading the schedules into memory is start-up, so it is not timed.
    scheduler = DatabaseScheduler(app)
    scheduler.populate_heap()
    scheduler.old_schedulers = dict(scheduler.schedule)


def fire(deadline):
    while time.time() < deadline and scheduler.tick() == 0:
        pass
    scheduler.sync()


def queued():
    with app.connection() as connection, connection.SimpleQueue("celery") as queue:
        return [queue.get().payload[0][0] for _ in range(len(queue))]
