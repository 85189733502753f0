"""Handlers that many tests share."""

import asyncio
import ctypes
import logging
import sys

from django_cron_jobs import PermanentError, RetryableError, current_job, job

from . import ledger

logger = logging.getLogger(__name__)


@job("echo")
def echo(**payload):
    return payload


@job("echo_async")
async def echo_async(**payload):
    await asyncio.sleep(0)
    return {"job": current_job().id, **payload}


@job("add", queue="maths", priority=5, max_attempts=2, retry_delay=30, timeout=60)
def add(a: int, b: int = 1):
    """Add two numbers."""
    return a + b


@job("fail")
def fail(message="boom", times=None):
    if times is None or current_job().attempt <= times:
        raise ValueError(message)


@job("give_up")
def give_up():
    raise PermanentError("no such customer")


@job("come_back")
def come_back(delay):
    raise RetryableError("rate limited", delay=delay)


@job("chatter")
def chatter(lines=1):
    for number in range(lines):
        print(f"printed {number}")
    print("to stderr", file=sys.stderr)
    logger.info("logged")


@job("note")
def note(**details):
    ledger.write("ran", **details)


@job("size_of")
def size_of(text):
    return len(text)


@job("gated")
def gated(gate="gate"):
    """Runs until the test opens its gate."""
    print("at the gate")
    ledger.write("started")
    ledger.wait_at_gate(gate)
    ledger.write("finished")


@job("hold_gil")
def hold_gil(seconds):
    """Sleeps in a C call that keeps the GIL, so that no Python code can run in its process."""
    print("about to hang", end="")
    ledger.write("started")
    ctypes.PyDLL(None).sleep(seconds)
    ledger.write("finished")
