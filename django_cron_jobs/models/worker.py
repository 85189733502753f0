from __future__ import annotations

import os
import secrets
import socket
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Self

from django.db import models
from django.utils.translation import gettext_lazy as _

from ..core import clock, conf, registry
from ..core.limits import Limit
from ..core.values import MAX_NAME_LENGTH
from ..db.transactions import PrimaryQuerySet
from ..scheduling.definitions import version
from .fields import ExactJSONField, NameField, UTCDateTimeField


class State(models.TextChoices):
    RUNNING = "running", _("Running")
    DRAINING = "draining", _("Shutting down")
    STOPPED = "stopped", _("Stopped")
    LOST = "lost", _("Lost")


class Stall(models.TextChoices):
    """Why a worker that is alive cannot run or record jobs."""

    RECORDING = "recording", _("the database refuses its results")
    CLAIMING = "claiming", _("the database refuses its claims")
    CHILDREN = "children", _("its child processes do not start")
    RECEIVERS = "receivers", _("its signal receivers have fallen behind")
    CONSOLE = "console", _("its log handlers or its console have fallen behind")


class WorkerQuerySet(PrimaryQuerySet["Worker"]):
    def holding_lease(self) -> Self:
        """Workers whose claims stand: they have neither left nor been declared lost."""
        return self.filter(state__in=[State.RUNNING, State.DRAINING])

    def alive(self) -> Self:
        return self.holding_lease().filter(expires_at__gt=clock.now())

    def silent(self, now: datetime) -> Self:
        return self.holding_lease().filter(expires_at__lte=now)

    def renew(self, worker: Worker, now: datetime) -> None:
        """Extend a worker's lease, and create its row if there is none."""
        worker.heartbeat_at = now
        worker.expires_at = now + timedelta(seconds=conf.settings().worker_timeout)
        if not self.filter(name=worker.name).update(
            state=worker.state,
            stall=worker.stall,
            heartbeat_at=worker.heartbeat_at,
            expires_at=worker.expires_at,
        ):
            worker.pk = None
            worker.started_at = worker.started_at or now
            worker.save(using=self.db)

    def declare_lost(self, now: datetime) -> int:
        return self.silent(now).update(state=State.LOST)

    def sign_off(self) -> int:
        return self.update(state=State.STOPPED, heartbeat_at=clock.now(), expires_at=clock.now())


class Worker(models.Model):
    """One `runjobs` process, its lease, and what its code can do."""

    State = State

    name = NameField(_("name"), max_length=MAX_NAME_LENGTH, unique=True)
    hostname = NameField(_("host"), max_length=255)
    pid = models.PositiveIntegerField(_("process"))
    state = models.CharField(_("state"), max_length=16, choices=State, default=State.RUNNING)
    stall = models.CharField(max_length=16, choices=Stall, null=True)  # noqa: DJ001
    concurrency = models.PositiveIntegerField(_("slots"))
    queues = ExactJSONField(_("queues"), default=list)  # Empty means every queue.
    # {job name: max_attempts}. Whoever rescues this worker's jobs may not have their handlers.
    handlers = ExactJSONField(default=dict)
    limits = ExactJSONField(null=True)  # {job name: Limit's arguments}
    declarations = ExactJSONField(default=dict)  # {schedule name: digest}
    started_at = UTCDateTimeField(_("started at"))
    heartbeat_at = UTCDateTimeField(_("last seen"))
    expires_at = UTCDateTimeField()

    objects = WorkerQuerySet.as_manager()

    class Meta:
        default_permissions = ()
        verbose_name = _("worker")
        verbose_name_plural = _("workers")

    def __str__(self) -> str:
        return str(self.name)

    @classmethod
    def for_this_process(cls, concurrency: int, queues: Sequence[str] = ()) -> Worker:
        hostname = socket.gethostname()
        return cls(
            name=f"{hostname[:150]}:{os.getpid()}:{secrets.token_hex(3)}",
            hostname=hostname,
            pid=os.getpid(),
            concurrency=concurrency,
            queues=list(queues),
            handlers={
                name: registry.resolve_options(name).max_attempts for name in registry.handlers
            },
            limits={name: limit.as_json() for name, limit in registry.limits().items()},
            declarations={
                name: version(each.fields) for name, each in registry.declarations.items()
            },
        )

    @property
    def named_queues(self) -> list[str]:
        return self.queues if isinstance(self.queues, list) else []

    @property
    def limits_by_job(self) -> dict[str, Limit]:
        return {name: Limit(**arguments) for name, arguments in (self.limits or {}).items()}

    def serves(self, queue: str) -> bool:
        return not self.named_queues or queue in self.named_queues

    def has_handler(self, name: str) -> bool:
        return isinstance(self.handlers, dict) and name in self.handlers

    def can_run(self, name: str, queue: str) -> bool:
        return self.has_handler(name) and self.serves(queue)
