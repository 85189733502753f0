"""Handlers that leave something behind in their process, and one that looks for it."""

import asyncio
import atexit
import ctypes
import decimal
import logging
import logging.config
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextvars import ContextVar

from asgiref.sync import async_to_sync, sync_to_async
from django.contrib.auth.models import Group
from django.core.cache import caches
from django.db import connection, transaction
from django.utils import timezone, translation

from django_cron_jobs import JobStopped, Limit, current_job, job
from django_cron_jobs.models import Job
from tests.sandbox import ledger

customer = ContextVar("customer", default="nobody")
customer.set("set while loading")
decimal.getcontext().prec = 20
client = {"is_broken": False}
kept = []
state = threading.local()
state.tenants = ["public"]
executor = ThreadPoolExecutor(1)

RESTORED = {
    "language": lambda: translation.activate("fr"),
    "zone": lambda: timezone.activate("Asia/Tokyo"),
    "context variable": lambda: customer.set("acme"),
    "decimal context": lambda: setattr(decimal.getcontext(), "prec", 3),
    "thread-local": lambda: setattr(state, "user", "ada"),
    "list in a thread-local": lambda: state.tenants.append("acme"),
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
    "the logging configuration": lambda: logging.config.dictConfig({"version": 1}),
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
        vars(state),
        *(umask, sys.argv, signal.getsignal(signal.SIGHUP) == signal.SIG_DFL, os.getpid()),
    ]


@job("cache_client")
def cache_client():
    kept.append(caches["default"])
    return kept[0] is kept[-1]


@job("leave")
def leave(what, then="return"):
    """What it leaves writes to the ledger once the gate is open."""
    gate, late = ledger.folder() / "gate", ledger.folder() / "late"

    def write_late():
        ledger.wait_at_gate()
        print("late")
        late.touch()

    script = f"until [ -e {gate} ]; do sleep 0.02; done; echo late; touch {late}"
    pid = os.getpid()
    match what:
        case "thread" | "daemon":
            threading.Thread(target=write_late, name=what, daemon=what == "daemon").start()
        case "executor":
            executor.submit(write_late)
        case "subprocess" | "session":
            kept.append(subprocess.Popen(script, shell=True, start_new_session=what == "session"))
            pid = kept[-1].pid
        case "orphan":
            detach = f"setsid sh -c '{script}' >&2 & echo $!"
            pid = int(subprocess.check_output(detach, shell=True, env={"PATH": os.defpath}))
        case "helper":  # It ends when its input is closed.
            kept.append(subprocess.Popen(["cat"], stdin=subprocess.PIPE))
    ledger.write("started", left=pid)
    match then:
        case "hang":
            time.sleep(600)
        case "crash":
            os._exit(1)
        case "raise":
            raise ConnectionError
    return os.getpid()


@job("use_async_to_sync")
def use_async_to_sync():
    async_to_sync(asyncio.sleep)(0)
    return os.getpid()


@job("late_local")
def late_local():
    from . import late_module

    found = getattr(late_module.state, "tenant", None)
    late_module.state.tenant = "acme"
    return found


@job("local_async")
async def local_async():
    found, state.tenant = getattr(state, "tenant", None), "acme"
    return [found, os.getpid()]


@job("sql")
def sql(statement):
    with connection.cursor() as cursor:
        ledger.write("started")
        cursor.execute(statement)
        row = cursor.fetchone() if cursor.description else None
    kept.append(connection.connection)
    return {"value": row and row[0], "is_first_connection": kept[0] is kept[-1]}


@job("use_orm")
def use_orm():
    with transaction.atomic():
        group, _ = Group.objects.get_or_create(name="kept")
        Group.objects.filter(name__icontains="k", pk__in=[group.pk, 0]).count()
        Job.objects.enqueue("never", unique_key="key", delay=600)
    return sql("SELECT 1")


@job("tick", limit=Limit("tick", running=1))
def tick():
    """Both it and a detached subprocess write until the gate is open."""
    attempt, folder = current_job().attempt, ledger.folder()
    script = f"until [ -e {folder}/gate ]; do echo {attempt} >>{folder}/ticks; sleep 0.02; done"
    with subprocess.Popen(script, shell=True, start_new_session=True):
        ledger.write("started")
        while not (folder / "gate").exists():
            with (folder / "ticks").open("a") as ticks:
                ticks.write(f"{attempt}\n")
            time.sleep(0.02)


job("tick_unlimited")(lambda: tick())


@job("use_process_pools")
def use_process_pools():
    with ProcessPoolExecutor(1) as futures, multiprocessing.Pool(1) as pool:
        return [futures.submit(double, 1).result(), pool.apply(double, [2])]


def double(number):
    return 2 * number


@job("interpreter_options")
def interpreter_options():
    return [
        sys.flags.optimize,
        sys._xoptions.get("flavour"),
        "ignore::UserWarning" in sys.warnoptions,
    ]


@job("log_each_level")
def log_each_level():
    for level in "debug", "info", "warning":
        getattr(logging.getLogger("shop"), level)(f"at {level}")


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
async def use_loop(leaves_a_task=False):
    """The loop stands for a module's async client, which works only in its first loop."""

    async def linger():
        try:
            await asyncio.Event().wait()
        finally:
            ledger.write("leftover cancelled")

    kept.append(asyncio.get_running_loop())
    if leaves_a_task:
        client["task"] = asyncio.create_task(linger())
        await asyncio.sleep(0)
    return [kept.count(kept[-1]), len(ledger.read("leftover cancelled"))]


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
    threading.Timer(0.3, print, ["from a thread"]).start()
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
