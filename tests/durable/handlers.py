"""Handlers for the workers of test_under_a_worker.py."""

import os
import signal
import time

from django.contrib.auth.models import User
from django.db import transaction

from django_cron_jobs import JobStopped, Snooze, each, gather, job, progress, step
from tests.sandbox import ledger
from tests.sandbox.jobs import echo

from .support import credit


def suffer(mishap):
    ledger.write("started")
    if mishap == "kill":
        os.kill(os.getpid(), signal.SIGKILL)
    try:
        ledger.wait_at_gate()
    except JobStopped:
        if mishap != "swallow":
            raise


@job("pay", atomic=True, max_attempts=1)
def pay(mishap, is_after_commit):
    credit()
    if is_after_commit:
        transaction.on_commit(lambda: suffer(mishap))
    else:
        suffer(mishap)
    return "paid"


@job("slow_to_pay", atomic=True)
def slow_to_pay():
    User.objects.count()  # This takes the snapshot.
    progress(1)
    suffer("wait")
    credit()


@job("crawl", max_attempts=1)
def crawl(count, seconds):
    def visit(number):
        time.sleep(seconds)
        ledger.write("visited", number=number)

    return each("pages", range(count), visit)


@job("pay_everyone")
def pay_everyone(seconds):
    return each(
        "pay", User.objects.all(), lambda user: credit(user) or time.sleep(seconds), atomic=True
    )


@job("stages")
def stages(seconds):
    for name in "abcd":
        step(name, time.sleep, seconds)
    step("stuck", time.sleep, 60)


@job("family")
def family(depth):
    make = (lambda: family.enqueue_many([{"depth": depth - 1}] * 2)) if depth else echo.enqueue
    return gather("all", make).count()


@job("polls")
def polls():
    print(step("token", lambda: "hunter2-hunter2"))
    raise Snooze(0)


@job("waits_for_a_poll")
def waits_for_a_poll():
    gather("all", polls.enqueue)
