"""A worker's row, from its first heartbeat until it signs off or is declared lost."""

import os
import secrets
import socket
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta

from ..cron import calendars
from ..handlers import registry
from ..models import Worker
from ..util import clock, conf, logs
from .schedules import definitions

logger = logs.get_logger("worker")

_MOST_DISPUTES = 20


def for_this_process(concurrency: int, queues: Sequence[str] = ()) -> Worker:
    """An unsaved row that says what this process's code can run, and what it declares."""
    hostname = socket.gethostname()
    return Worker(
        name=f"{hostname[:150]}:{os.getpid()}:{secrets.token_hex(3)}",
        hostname=hostname,
        pid=os.getpid(),
        concurrency=concurrency,
        queues=list(queues),
        handlers={name: registry.resolve_options(name).max_attempts for name in registry.handlers},
        limits={name: limit.as_json() for name, limit in registry.limits().items()},
        calendars=calendars.available(),
        declarations={
            name: definitions.field_digests(each.fields)
            for name, each in definitions.declared.items()
        },
    )


def renew_lease(worker: Worker, now: datetime) -> None:
    """Record a heartbeat, and create the worker's row if there is none."""
    worker.heartbeat_at = now
    worker.expires_at = now + timedelta(seconds=conf.settings().worker_timeout)
    if not Worker.objects.filter(name=worker.name).update(
        state=worker.state,
        stall=worker.stall,
        throttled_to=worker.throttled_to,
        disputed=worker.disputed,
        heartbeat_at=worker.heartbeat_at,
        expires_at=worker.expires_at,
    ):
        worker.pk = None
        worker.started_at = worker.started_at or now
        worker.save()


def note_disputes(worker: Worker, fields_by_schedule: Mapping[str, list[str]]) -> None:
    """The next heartbeat writes them, for health to notice a disagreement that lasts."""
    since = (worker.disputed or {}).get("since") or clock.now().isoformat()
    first = dict(sorted(fields_by_schedule.items())[:_MOST_DISPUTES])
    worker.disputed = {"since": since, "fields": first} if first else None


def declare_lost(names: Sequence[str], now: datetime) -> None:
    """End the leases of these workers, unless one has been renewed to last beyond `now`."""
    for name in names:
        if Worker.objects.silent(now).filter(name=name).update(state=Worker.State.LOST):
            logger.warning("Worker %s has stopped sending heartbeats; its jobs are rescued", name)


def sign_off(worker: Worker) -> None:
    now = clock.now()
    row = Worker.objects.filter(name=worker.name)
    row.update(state=Worker.State.STOPPED, heartbeat_at=now, expires_at=now)
