"""Tasks as a project has them: nothing here knows of this package."""

import asyncio
import os
import time

from django.contrib.auth.models import User
from django.dispatch import receiver
from django.tasks import task
from django.tasks.signals import task_finished, task_started

from tests.sandbox import ledger


@task
def echo(*args, **kwargs):
    return args, kwargs


@task(priority=10, queue_name="mail")
def greet(name, greeting="Hello"):
    return f"{greeting}, {name}"


@task
async def count_users():
    await asyncio.sleep(0)
    return await User.objects.acount()


@task(takes_context=True)
def introspect(context, fail_times=0):
    if context.attempt <= fail_times:
        raise ValueError(f"attempt {context.attempt}")
    result = context.task_result
    return {
        "id": result.id,
        "attempt": context.attempt,
        "status": result.status,
        "errors": len(result.errors),
        "enqueued_at": result.enqueued_at.isoformat(),
    }


@task
def load_user(pk):
    User.objects.get(pk=pk)


@task
def give(what):
    return {"object": object(), "numbered": {1: b"one"}, "nan": float("nan")}[what]


@task
def misbehave(how):
    {"hang": lambda: time.sleep(600), "crash": lambda: os._exit(9)}[how]()


@task(backend="immediate")
def bound_elsewhere():
    return os.getpid()


@receiver([task_started, task_finished])
def note_signal(sender, signal, task_result, **kwargs):
    event = "task_started" if signal is task_started else "task_finished"
    ledger.write(event, id=task_result.id, status=task_result.status, sender=sender.__name__)
