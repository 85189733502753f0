from __future__ import annotations

from datetime import datetime
from typing import Self

from django.db import models
from django.utils.translation import gettext_lazy as _

from ..cron import calendars
from ..db.fields import ExactJSONField, NameField, UTCDateTimeField
from ..db.transactions import PrimaryQuerySet
from ..handlers.limits import Limit
from ..util import clock
from ..util.values import MAX_NAME_LENGTH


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
        """Workers whose claims are valid: they have neither left nor been declared lost."""
        return self.filter(state__in=[State.RUNNING, State.DRAINING])

    def alive(self) -> Self:
        return self.holding_lease().filter(expires_at__gt=clock.now())

    def silent(self, now: datetime) -> Self:
        """Workers whose leases have run out, and that nobody has declared lost yet."""
        return self.holding_lease().filter(expires_at__lte=now)


class Worker(models.Model):
    """One `runjobs` process, its lease, and what its code can do."""

    State = State

    name = NameField(_("name"), max_length=MAX_NAME_LENGTH, unique=True)
    hostname = NameField(_("host"), max_length=255)
    pid = models.PositiveIntegerField(_("process"))
    state = models.CharField(_("state"), max_length=16, choices=State, default=State.RUNNING)
    stall = models.CharField(max_length=16, choices=Stall, null=True)  # noqa: DJ001
    concurrency = models.PositiveIntegerField(_("slots"))
    throttled_to = models.IntegerField(null=True)  # Its slots, while connections are short.
    runs_once = models.BooleanField(default=False)  # It takes only what was due as it started.
    queues = ExactJSONField(_("queues"), default=list)  # Empty means every queue.
    # {job name: max_attempts}. Whoever rescues this worker's jobs may not have their handlers.
    handlers = ExactJSONField(default=dict)
    limits = ExactJSONField(null=True)  # {job name: Limit's arguments}
    calendars = ExactJSONField(null=True)  # See `available` in cron/calendars.py.
    declarations = ExactJSONField(default=dict)  # {schedule name: its fields' digests}
    # While it and another worker declare schedules differently: `since`, and `fields` by schedule.
    disputed = ExactJSONField(null=True)
    started_at = UTCDateTimeField(_("started at"))
    heartbeat_at = UTCDateTimeField(_("last seen"))
    expires_at = UTCDateTimeField()
    prune_cursor = models.BigIntegerField(null=True)  # The job id at which its pruning stopped.

    objects = WorkerQuerySet.as_manager()

    class Meta:
        default_permissions = ()
        verbose_name = _("worker")
        verbose_name_plural = _("workers")

    def __str__(self) -> str:
        return str(self.name)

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

    def has_calendar(self, name: str) -> bool:
        return calendars.is_among(name, self.calendars if isinstance(self.calendars, list) else ())

    def can_run(self, name: str, queue: str) -> bool:
        return self.has_handler(name) and self.serves(queue)
