"""Handlers that leave something behind in their process, and one that looks for it."""

import asyncio
import atexit
import ctypes
import decimal
import logging
import logging.config
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar

from asgiref.sync import sync_to_async
from django.contrib.auth.models import Group
from django.core.cache import caches
from django.db import transaction
from django.utils import timezone, translation

from django_cron_jobs import JobStopped, current_job, job
from tests.sandbox import ledger

customer = ContextVar("customer", default="nobody")
customer.set("set while loading")
decimal.getcontext().prec = 20
client = {"is_broken": False}
kept = []
executor = ThreadPoolExecutor(1)

RESTORED = {
    "language": lambda: translation.activate("fr"),
    "zone": lambda: timezone.activate("Asia/Tokyo"),
    "context variable": lambda: customer.set("acme"),
    "decimal context": lambda: setattr(decimal.getcontext(), "prec", 3),
    "alarm": lambda: signal.alarm(500),
    "replaced stream": lambda: setattr(sys, "stdout", open(os.devnull, "w")),  # noqa: SIM115
}
RETIRING = {
    "the working directory": lambda: os.chdir("/"),
    "the environment": lambda: os.environ.update(FLAVOUR="plum"),
    "the umask": lambda: os.umask(0o777),
    "sys.argv": lambda: sys.argv.append("--more"),
    "a signal handler": lambda: signal.signal(signal.SIGHUP, print),
    "the standard streams": lambda: sys.stdout.close(),
    "the root logger": lambda: logging.config.dictConfig({"version": 1, "root": {"handlers": []}}),
}


@job("meddle")
def meddle(way):
    (RESTORED | RETIRING)[way]()
    return os.getpid()


@job("look_around")
def look_around():
    print("printed")
    logging.getLogger("shop").warning("logged")
    os.umask(umask := os.umask(0))
    return [
        *(translation.get_language(), timezone.get_current_timezone_name(), customer.get()),
        *(decimal.getcontext().prec, signal.alarm(0), os.getcwd(), os.environ.get("FLAVOUR")),
        *(umask, sys.argv, signal.getsignal(signal.SIGHUP) == signal.SIG_DFL, os.getpid()),
    ]


@job("cache_client")
def cache_client():
    kept.append(caches["default"])
    return kept[0] is kept[-1]


@job("leave_thread")
def leave_thread():
    def talk():
        ledger.wait_at_gate("talk")
        print("from the old thread")
        logging.getLogger("shop").warning("logged by the old thread")
        ledger.open_gate("talked")

    threading.Thread(target=talk).start()
    executor.submit(print, "first, on the executor").result()
    time.sleep(0.05)  # Until the executor's thread is idle.


@job("listen")
def listen():
    ledger.open_gate("talk")
    ledger.wait_at_gate("talked")
    executor.submit(print, "second, on the executor").result()


@job("use_client")
def use_client():
    ledger.write("ran")
    if client["is_broken"] or current_job().attempt == 1:
        client["is_broken"] = True
        raise ConnectionError


@job("always_fail")
def always_fail():
    ledger.write("ran")
    raise ConnectionError


@job("use_loop")
async def use_loop():
    """The future stands for a module's async client, which works only in its first loop."""

    async def linger():
        try:
            await asyncio.Event().wait()
        finally:
            ledger.write("leftover cancelled")

    kept.extend([asyncio.get_running_loop(), asyncio.create_task(linger())])
    await asyncio.sleep(0)
    return [kept[0] is kept[-2], len(ledger.read("leftover cancelled"))]


@job("add_group_async")
async def add_group_async(name, leave_open=False, elsewhere=False):
    def add():
        if leave_open:
            kept.append(transaction.atomic())
            kept[-1].__enter__()
        Group.objects.create(name=name)

    await sync_to_async(add, thread_sensitive=not elsewhere)()


@job("only_once_per_process", fresh_process=True)
def only_once_per_process():
    """Like Twisted's reactor under Scrapy, or Playwright's sync API."""
    assert not kept, "ReactorNotRestartable"
    kept.append(open(ledger.folder() / f"unclosed-{current_job().id}", "w"))  # noqa: SIM115
    kept[0].write("flushed at exit")
    atexit.register(print, "at exit")
    threading.Timer(0.1, print, ["from a thread"]).start()
    return os.getpid()


@job("hang_at_exit", fresh_process=True)
def hang_at_exit():
    ledger.write("ran")
    atexit.register(time.sleep, 600)
    return "done"


@job("hold_lock")
def hold_lock(then="raise"):
    try:
        ledger.write("started")
        time.sleep(600)
    except JobStopped as stop:
        ledger.write("stopped", reason=stop.reason)
        if then == "hang":
            ctypes.PyDLL(None).sleep(600)
        if then == "raise":
            raise
    finally:
        ledger.write("released")


@job("hold_lock_async")
async def hold_lock_async(in_sync_code=False):
    try:
        if in_sync_code:
            await sync_to_async(hold_lock)()
        ledger.write("started")
        await asyncio.sleep(600)
    except asyncio.CancelledError:
        await sync_to_async(ledger.write)("cancelled")
        raise


@job("orphan")
def orphan():
    subprocess.run("true & true & true &", shell=True, check=True)
    subprocess.Popen(["sleep", "120"])
    os._exit(1)
