"""What the drill does to its workers and its database.

Each is given the cluster, a victim, and an execution that the victim has just begun.
It returns once the fault is over, with whether it took effect.
"""

import signal
import sqlite3
import time
from collections.abc import Callable
from contextlib import closing, suppress
from typing import NamedTuple
from urllib.parse import urlsplit

import psutil
from django.db import OperationalError, connection, transaction

# A few bytes from each main transaction: finishing, claiming, firing and saving a step.
COMMITS = [b"jobattempt", b"attempts_before_replay", b"waiting_times", b"chaos_count"]


class Fault(NamedTuple):
    name: str
    inject: Callable
    is_outage: bool = False  # It affects every worker.
    ends_the_worker: bool = False
    silences: bool = False  # Its heartbeats stop, so others may rightly rescue its jobs.


def kill_child(cluster, victim, execution):
    children = [child for child in victim.process.children if child.pid == execution.pid]
    return send(children, signal.SIGKILL)


def kill_supervisor(cluster, victim, execution):
    victim.process.kill()
    victim.process.wait()
    cluster.start(victim)
    return True


def kill_template(cluster, victim, execution):
    """The worker must let its jobs finish, and then exit with status 1."""
    landed = send(psutil.Process(victim.process.pid).children(), signal.SIGKILL)
    cluster.await_failure(victim, "that starts the children has died")
    cluster.start(victim)
    return landed


def terminate(cluster, victim, execution):
    cluster.stop(victim)
    cluster.start(victim)
    return True


def freeze(cluster, victim, execution):
    """Stop the supervisor alone, whose children finish their jobs, or all, like a paused VM."""
    processes = [psutil.Process(victim.process.pid)]
    if cluster.next_variant(freeze) % 2:
        processes += victim.process.children
    landed = send(processes, signal.SIGSTOP)
    try:
        outlast_lease(cluster, execution)
        time.sleep(0.4)  # For a child that was not stopped to try a save beside its successor.
    finally:
        send(processes, signal.SIGCONT)
    return landed


def cut(cluster, victim, execution):
    was_connected = bool(victim.proxy.links)
    victim.proxy.cut()
    return was_connected


def lose_answer(cluster, victim, execution):
    marker = COMMITS[cluster.next_variant(lose_answer) % len(COMMITS)]
    return victim.proxy.lose_answer(after=marker).wait(10 * cluster.size.worker_timeout)


def partition(cluster, victim, execution):
    victim.proxy.freeze()
    try:
        outlast_lease(cluster, execution)
    finally:
        victim.proxy.thaw()
    return True


def slow_receivers(cluster, victim, execution):
    flag = cluster.folder / f"slow-receivers-{victim.process.pid}"
    flag.touch()
    time.sleep(1.5 * cluster.size.worker_timeout)
    flag.unlink()
    return True


def lock_table(cluster, victim, execution):
    """Lock the jobs' table, as a migration might."""
    try:
        with transaction.atomic(), connection.cursor() as cursor:
            cursor.execute(
                f"LOCK TABLE django_cron_jobs_job {'WRITE' * (connection.vendor == 'mysql')}"
            )
            time.sleep(2 * cluster.size.worker_timeout)
    except OperationalError:  # It has lost a deadlock.
        return False
    finally:
        connection.close()
    return True


def crash_server(cluster, victim, execution):
    cluster.server.crash()
    cluster.server.start()
    return True


def restart_server(cluster, victim, execution):
    cluster.server.stop()
    time.sleep(1.5 * cluster.size.worker_timeout)  # Every lease runs out.
    cluster.server.start()
    return True


def lock_file(cluster, victim, execution):
    with closing(sqlite3.connect(urlsplit(cluster.url).path, timeout=120)) as database:
        database.execute("BEGIN EXCLUSIVE")
        time.sleep(2 * cluster.size.worker_timeout)
    return True


def outlast_lease(cluster, execution):
    """Return at the worst moment for a worker to come back: when another is running its job."""
    cluster.ledger.wait_for(
        lambda other: other.job == execution.job and other.supervisor != execution.supervisor,
        since=execution.position,
        seconds=cluster.size.longest_absence,
    )


def send(processes, signum):
    reached = False
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(signum)
            reached = True
    return reached


ON_PROCESSES = [
    Fault("killed child", kill_child),
    Fault("killed supervisor", kill_supervisor, ends_the_worker=True, silences=True),
    Fault("killed template", kill_template, ends_the_worker=True),
    Fault("SIGSTOP", freeze, silences=True),
    Fault("slow receivers", slow_receivers),
    Fault("SIGTERM", terminate, ends_the_worker=True),
]
ON_CONNECTIONS = [
    Fault("cut connection", cut),
    Fault("lost answer to a commit", lose_answer),
    Fault("silent network", partition, silences=True),
]
ON_SERVER = [
    Fault("database crash", crash_server, is_outage=True),
    Fault("database restart", restart_server, is_outage=True),
    Fault("table lock", lock_table, is_outage=True),
]
ON_FILE = [Fault("locked database", lock_file, is_outage=True)]
