"""Asking before an action is applied to a state that the operator's page did not show.

A page records the `state_of` each row in its snapshot. Before it writes, an action calls
`require_seen`. If that raises, the admin shows what the state is now, and offers to send the same
form again with a snapshot that has it.
"""

from collections.abc import Iterable
from datetime import datetime
from typing import Any, NamedTuple

from django.http import HttpRequest
from django.utils.html import format_html
from django.utils.translation import gettext as _

from ..models import Job, JobSchedule, QueuePause
from . import display
from .jobs.explanations import pause_in_words
from .snapshot import Snapshot

Row = JobSchedule | QueuePause | Job


class State(NamedTuple):
    key: str
    value: Any  # None while nobody has stopped or dealt with the row.


class NotSeen(Exception):
    def __init__(self, rows: list[Row], consequence: str, button: str) -> None:
        super().__init__(consequence)
        self.rows, self.consequence, self.button = rows, consequence, button


def state_of(row: Row) -> State:
    if isinstance(row, JobSchedule):
        return State(f"schedule {row.pk}", None if row.enabled else paused(row.paused_until))
    if isinstance(row, QueuePause):
        return State(f"queue {row.queue}", [row.since, row.until] if row.is_in_force else None)
    return State(f"job {row.pk}", "resolved" if row.resolved_at else None)


def paused(until: datetime | None) -> list[Any]:
    """The state of a schedule that is paused until then, or with no end."""
    return ["paused", until and until.timestamp()]


def record(snapshot: Snapshot, rows: Iterable[Row]) -> Snapshot:
    return snapshot.showing(**dict(map(state_of, rows)))


def unseen(request: HttpRequest, rows: Iterable[Row], *, is_replaced: bool = False) -> list[Row]:
    """The rows whose state differs from what the page showed.

    A row that the page did not show passes, unless the action replaces any pause that it has.
    """
    snapshot = Snapshot.read(request.POST)

    def is_unseen(key: str, value: Any) -> bool:
        if key in snapshot.digests:
            return not snapshot.showed(key, value)
        return is_replaced and value is not None

    return [row for row in rows if is_unseen(*state_of(row))]


def require_seen(
    request: HttpRequest,
    rows: Iterable[Row],
    consequence: str,
    button: str,
    *,
    is_replaced: bool = False,
) -> None:
    if found := unseen(request, rows, is_replaced=is_replaced):
        raise NotSeen(found, consequence, button)


def in_words(row: Row) -> str:
    if isinstance(row, QueuePause):
        return pause_in_words(row)
    if isinstance(row, Job):
        return format_html(_("{} has been resolved.") if row.resolved_at else _("{} is open."), row)
    wording = _("“{name}” is enabled.") if row.enabled else _("“{name}” is disabled, with no end.")
    if row.paused_until:
        wording = _("“{name}” is paused until {time}.")
    return format_html(wording, name=row, time=display.time(row.paused_until, display.zone_of(row)))
