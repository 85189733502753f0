"""Handlers that misbehave, each in its own way."""

import asyncio
import ctypes
import multiprocessing
import os
import resource
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor

from django.conf import settings
from django.contrib.auth.models import Group
from django.db import connection, transaction

from django_cron_jobs import Skip, current_job, job, progress
from django_cron_jobs.models import Job
from tests.fleet import is_running
from tests.sandbox import ledger

retained = []


@job("stubborn")
def stubborn():
    """Ignores SIGTERM, as does the subprocess it starts, and waits at the gate."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    earlier = [entry[key] for entry in ledger.read("started") for key in ("pid", "helper")]
    survivors = [pid for pid in earlier if is_running(pid)]
    with subprocess.Popen(["sleep", "120"]) as helper:
        ledger.write("started", helper=helper.pid, survivors=survivors)
        ledger.wait_at_gate()
        helper.kill()


@job("gated_by_attempt")
def gated_by_attempt(gate):
    attempt = current_job().attempt
    ledger.write("started")
    ledger.wait_at_gate(f"{gate}-{attempt}")
    ledger.write("finished")
    return attempt


@job("act")
def act(does="", password=""):
    """One name for quick and for odd jobs, so that the odd ones are taken for quick."""
    ledger.write("started", sees=os.environ.get("LEFT_BEHIND"))
    if does == "print":
        print("job", current_job().id, *password.split())
    elif does == "crash" and current_job().attempt == 1:
        os._exit(3)
    elif does == "set a variable":
        os.environ["LEFT_BEHIND"] = "yes"
    elif does == "wait":
        ledger.wait_at_gate()


@job("hang_async")
async def hang_async():
    await wait_for_an_answer()


async def wait_for_an_answer():
    await asyncio.Event().wait()


@job("die")
def die(how):
    ledger.write("started")
    match how:
        case "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        case "segfault":
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            ctypes.string_at(0)
        case "os._exit":
            os._exit(3)
        case "sys.exit":
            sys.exit(4)
        case "sys.exit in a task":
            return exit_in_a_task()
        case "interrupt":
            threading.Thread(target=time.sleep, args=[600]).start()
            raise KeyboardInterrupt
    return None


async def exit_in_a_task():
    async def part():
        sys.exit(5)

    await asyncio.gather(part())


@job("delegate")
def delegate():
    with multiprocessing.get_context("fork").Pool(1) as pool:  # Leaving sends it SIGTERM.
        forked = pool.map(abs, [-1, -2])
        pool.apply_async(time.sleep, [600])
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        spawned = pool.submit(abs, -3).result()
    subprocess.run(["echo", "from a subprocess"], check=True)
    with subprocess.Popen(["sleep", "120"]) as sleeper:
        sleeper.terminate()
    return [*forked, spawned, sleeper.returncode]


@job("terminate_at_once")
def terminate_at_once():
    statuses = set()
    for _ in range(10):
        process = multiprocessing.get_context("fork").Process(target=time.sleep, args=[5])
        process.start()
        process.terminate()
        process.join()
        statuses.add(process.exitcode)
    return sorted(statuses)


@job("leak")
def leak(megabytes):
    retained.append(b"x" * megabytes * 2**20)
    ledger.write("ran")


@job("add_group")
def add_group(name, leave_open=None):
    match leave_open:
        case "atomic":
            retained.append(transaction.atomic())
            retained[-1].__enter__()
        case "autocommit":
            transaction.set_autocommit(False)
        case "sql":
            connection.cursor().execute("BEGIN")
    Group.objects.create(name=name)


@job("query")
def query():
    return Job.objects.filter(pk=current_job().id).count()


@job("hold_write_lock")
def hold_write_lock(seconds):
    with transaction.atomic():
        connection.cursor().execute("UPDATE auth_group SET name = name")
        ledger.write("started")
        time.sleep(seconds)


@job("slow_sql")
def slow_sql(sql):
    with transaction.atomic(), connection.cursor() as cursor:
        Group.objects.select_for_update().get()
        ledger.write("started")
        cursor.execute(sql)


@job("awkward_error")
def awkward_error():
    print("printed \0 \N{PILE OF POO}")
    raise ValueError("raised \0 \N{PILE OF POO} \ud800")


@job("awkward_result")
def awkward_result():
    ledger.write("ran")
    return {"lock": threading.Lock()}


@job("surroundings")
def surroundings():
    return [settings.SETTINGS_MODULE, settings.FLAVOUR, os.environ["FLAVOUR"], os.getcwd()]


@job("snowman")
def snowman():
    print("\N{SNOWMAN}")
    return "\N{SNOWMAN}"


@job("upsert_group")
def upsert_group(number):
    Group.objects.update_or_create(name=f"group-{number % 10}", defaults={})
    return connection.transaction_mode


@job("succeed_awkwardly")
def succeed_awkwardly(how):
    class Unspeakable(dict):
        def items(self):
            raise RuntimeError

        __repr__ = __iter__ = items

    ledger.write("ran")
    if how == "close the driver":
        Group.objects.count()
        connection.connection.close()
    return {"huge integer": [10**5000], "unspeakable": Unspeakable(a=1)}.get(how)


@job("be_long")
def be_long(result=0, output=0, message=0):
    ledger.write("ran")
    print("é" * output)
    if message:
        raise ValueError("x" * message)
    return "x" * result


@job("count_groups")
def count_groups():
    try:
        ledger.write("started")
        Group.objects.count()
    finally:
        ledger.write("cleaned up", jobs=Job.objects.count())


@job("narrate")
def narrate():
    """Prints and reports a step for each gate that opens."""
    for step in range(3):
        print(f"<b>step</b> {step}")
        for _ in range(10_000):
            progress(step, 3, "invoices")
        ledger.wait_at_gate(f"step-{step}")


@job("query_then_wait")
def query_then_wait():
    connection.ensure_connection()
    ledger.write("started")
    ledger.wait_at_gate()


@job("burn")
def burn(seconds, megabytes=0, then=""):
    ballast, until = b"x" * (megabytes * 2**20), time.process_time() + seconds
    while time.process_time() < until:
        pass
    if then == "skip":
        raise Skip(f"Nothing in {len(ballast)} bytes")
    time.sleep(60 * (then == "hang"))
