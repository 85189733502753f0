"""The problems that the checks have found, as the notices at the top of the dashboard."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from django.utils.html import format_html, format_html_join
from django.utils.translation import gettext as _
from django.utils.translation import ngettext

from ...models import JobSchedule, QueuePause
from ...monitoring import backlogs, late_schedules
from ...monitoring.checks import Health, Kind
from ...monitoring.health import Problem
from .. import display
from ..access import Access
from ..jobs import pausing
from ..schedules.rows import why_late


class Notice(NamedTuple):
    id: str
    headline: str
    text: str
    is_urgent: bool = False
    pause: QueuePause | None = None  # The notice offers to lift it.


def notices_of(problem: Problem, access: Access) -> Iterator[Notice]:
    """One notice for most problems, and one for each pause and each late schedule."""
    if problem.kind == "paused_queues":
        text = _("No job starts there, and enqueues and schedules go on.")
        for pause in QueuePause.objects.in_force():  # All of them, since each needs its button.
            yield Notice(f"pause-{pause.pk}", pausing.in_words(pause), text, pause=pause)
    elif problem.kind == Kind.LATE_SCHEDULES:
        yield from _late(problem, access)
    elif problem.kind == "unresolved_dead_letters":
        ago = display.relative(problem.first[0].finished_at)
        link = _link(access.dead_letters.list_url(), _("See why"))
        text = format_html(_("The oldest failed {ago}. {link}"), ago=ago, link=link)
        yield Notice(problem.kind, f"{problem.headline}.", text)
    else:
        named = [(_named(problem, each, access),) for each in problem.first]
        listed = format_html_join(", ", "{}", named + [("…",)] * problem.has_more)
        text = format_html("{}{}{}", listed, ". " if named else "", _advice(problem))
        is_urgent = problem.status == Health.DOWN or problem.check.model is JobSchedule
        yield Notice(problem.kind, problem.headline + (":" if named else "."), text, is_urgent)


def _late(problem: Problem, access: Access) -> Iterator[Notice]:
    first, more = late_schedules.first_few(problem.first), problem.count.value - len(problem.first)
    for late in first:
        headline = format_html(_("{name} is late."), name=access.schedules.link(late.schedule))
        text = why_late(late, access)
        if more and late is first[-1]:
            rest = ngettext("%d more schedule is late.", "%d more schedules are late.", more) % more
            text = format_html("{} {}", text, _link(access.schedules.list_url(state="late"), rest))
        yield Notice(f"late-{late.schedule.pk}", headline, text, is_urgent=True)


def _named(problem: Problem, item: Any, access: Access) -> str:
    if isinstance(item, JobSchedule):
        name = access.schedules.link(item)
    else:
        name = format_html("<code>{}</code>", getattr(item, "name", item))
    is_queue = isinstance(item, backlogs.Queue)
    detail = display.duration(item.lag) if is_queue else problem.check.detail(item)
    return format_html("{} ({})", name, detail) if detail else name


def _advice(problem: Problem) -> str:
    """The text between backticks is shown as code."""
    parts = enumerate(str(problem.check.advice).split("`"))
    marked = [
        (format_html("<code>{}</code>", each) if place % 2 else each,) for place, each in parts
    ]
    return format_html_join("", "{}", marked)


def _link(url: str, text: str) -> str:
    return format_html('<a href="{}">{}</a>', url, text)
