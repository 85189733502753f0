"""The drill's handler. Its payload says how it behaves."""

import os
import secrets
import subprocess
import threading
import time
from contextlib import contextmanager, suppress

import psutil
from django.db import Error, connection, transaction
from django.dispatch import receiver
from django.utils import translation

from django_cron_jobs import Limit, Snooze, current_job, each, job, signals
from tests.sandbox import ledger

from . import durable, keyed
from .evidence import ITEMS, MOST_RUNNING, MOST_STARTS_A_SECOND

# Noted by the first process to load the project, so forked and spawned children both inherit it.
SUPERVISOR = int(os.environ.setdefault("CHAOS_SUPERVISOR", str(os.getpid())))

LEFTOVERS = {
    "language": lambda: translation.activate("fr"),
    "environment": lambda: os.environ.update(LEFTOVER="1"),
    "directory": lambda: os.chdir("/"),
    "transaction": lambda: _open_a_transaction(),
}
# Each is given a line for the ledger, which it writes after the handler has returned.
STILL_RUNNING = {
    "thread": lambda line: threading.Timer(0.3, _append, [line]).start(),
    "daemon": lambda line: threading.Thread(target=_append, args=[line, 1], daemon=True).start(),
    "subprocess": lambda line: subprocess.run(
        ["sh", "-c", '(sleep 0.3; printf "$0\\n" "$(date +%s.%N)" >>"$1") &', line, _ledger()],
        start_new_session=True,
        check=True,
    ),
}


def _ledger():
    return ledger.folder() / "ledger"


def _append(line, after=0):
    time.sleep(after)
    with _ledger().open("a") as file:
        file.write(line % time.time() + "\n")


def _open_a_transaction():
    with suppress(Error):  # The database may be down.
        transaction.atomic().__enter__()


@contextmanager
def note_if_it_raises(execution):
    try:
        yield
    except Error:  # The database may be down.
        ledger.write("raised", execution=execution)
        raise


@receiver([signals.job_succeeded, signals.schedule_fired])
def wait_while_slowed(**kwargs):
    while (ledger.folder() / f"slow-receivers-{SUPERVISOR}").exists():
        time.sleep(0.05)


def slowly(items, seconds):
    """Under a frozen supervisor it goes on at the worst moment: once its job runs elsewhere."""
    for item in items:
        time.sleep(seconds / len(items))
        while psutil.Process(SUPERVISOR).status() == psutil.STATUS_STOPPED:
            starts = [each for each in ledger.read("started") if each["job"] == current_job().id]
            if starts[-1]["pid"] != os.getpid() and time.time() > starts[-1]["at"] + 0.15:
                break
            time.sleep(0.02)
        yield item


@job("chaos")
def chaos(
    serial=None,
    seconds=0,
    failures=0,
    padding="",
    leftover=None,
    account=None,
    snoozes=False,
    counts=False,
    **keyed_by,
):
    execution = secrets.token_hex(8)
    ledger.write("started", execution=execution, supervisor=SUPERVISOR)
    if translation.get_language() != "en-us" or "LEFTOVER" in os.environ or os.getcwd() == "/":
        ledger.write("unclean start", execution=execution)
    if keyed_by.get("version", 0) < keyed_by.get("pages", 0):
        with note_if_it_raises(execution):
            keyed.next_page(keyed_by)
    if leftover in STILL_RUNNING:
        STILL_RUNNING[leftover](
            f'{{"event": "still running", "execution": "{execution}", "at": %s}}'
        )
    elif leftover:
        LEFTOVERS[leftover]()
    if counts:
        with note_if_it_raises(execution):
            each("count", slowly(range(ITEMS), seconds), durable.count, atomic=True)
    else:
        time.sleep(seconds)
    if snoozes and not (mark := ledger.folder() / f"snoozed-{serial}").exists():
        mark.touch()
        ledger.write("snoozed", execution=execution)
        raise Snooze(0.2)
    if current_job().attempt <= failures:
        ledger.write("raised", execution=execution)
        raise ConnectionError("the other end is down")
    if connection.in_atomic_block:  # The worker is going to fail this attempt.
        ledger.write("raised", execution=execution)
        return None
    ledger.write("returned", execution=execution)
    return f"{execution} {padding}".strip()  # So that a result names the execution that it is from.


LIMIT = Limit("chaos", running=MOST_RUNNING, rate=f"{MOST_STARTS_A_SECOND}/s", per="account")


@job("chaos.limited", limit=LIMIT)
def limited(**payload):
    return chaos(**payload)
