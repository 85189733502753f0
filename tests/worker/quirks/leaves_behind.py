"""A project that leaves what the setting LEAVES names open or running as it loads."""

import atexit
import logging
import os
import queue
import random
import socket
import tempfile
import warnings
from contextlib import suppress
from logging.handlers import QueueHandler, QueueListener

from django.conf import settings
from django.db import connection

from django_cron_jobs import current_job, job
from tests.sandbox import ledger

dice = random.Random()
folder = tempfile.TemporaryDirectory(dir=ledger.folder())
logger = logging.getLogger("audit")

match settings.LEAVES:
    case "log file":
        logger.addHandler(logging.FileHandler(ledger.folder() / "log"))
    case "logging thread":
        listener = QueueListener(queue.Queue(), logging.FileHandler(ledger.folder() / "log"))
        logger.addHandler(QueueHandler(listener.queue))
        listener.start()
        atexit.register(listener.stop)
    case "connection":
        with warnings.catch_warnings(action="ignore"):
            connection.cursor().execute("SELECT 1")
    case "socket":
        client = socket.socket()


def open_sockets():
    links = []
    for descriptor in os.listdir("/proc/self/fd"):
        with suppress(OSError):
            links.append(os.readlink(f"/proc/self/fd/{descriptor}"))
    return [link for link in links if link.startswith("socket")]


ledger.write("loaded", sockets=open_sockets())


@job("use_what_was_left", fresh_process=True)
def use_what_was_left():
    connection.cursor().execute("SELECT 1")
    logger.warning(current_job().id)
    has_folder = os.path.isdir(folder.name)
    return {"number": dice.random(), "sockets": open_sockets(), "has_folder": has_folder}
