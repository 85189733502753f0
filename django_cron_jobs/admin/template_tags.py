"""Tags for the admin's own templates.

The dashboard is a tag because Django lets an app replace its index page's template, not its view.
"""

from typing import Any

from django import template
from django.contrib.messages import get_messages

from ..monitoring import stats
from ..util.text import without_colours
from . import confirmation, display
from .access import Access, Section
from .base import theme
from .dashboard.page import dashboard
from .snapshot import Snapshot

register = template.Library()

register.simple_tag(theme, name="cron_jobs_theme")
register.filter("when", display.time)
register.filter("relative", display.relative)
register.filter("duration", display.duration)
register.filter("job_status", display.job_status)
register.filter("error", display.error)
register.filter("as_json", display.as_json)
register.filter("reveal", display.reveal, is_safe=True)
register.filter("progress", display.progress)
register.filter("without_colours", without_colours)
register.filter("link", Section.link)


@register.inclusion_tag("django_cron_jobs/dashboard.html", takes_context=True)
def cron_jobs_dashboard(context: Any) -> dict[str, Any]:
    return dashboard(Access.of(context.request))


@register.inclusion_tag("django_cron_jobs/tabs.html", takes_context=True)
def cron_jobs_tabs(context: Any) -> dict[str, Any]:
    access, request = Access.of(context.request), context.request
    # Reading messages consumes them, so a background refresh leaves them for the next real page.
    messages = [] if "refresh" in request.GET else list(get_messages(request))
    return {
        "access": access,
        "current": context.get("tab") or getattr(context.get("opts"), "model_name", "dashboard"),
        "unresolved": access.dead_letters.can_view and stats.count(stats.unresolved_dead_letters()),
        "follows_an_action": bool(messages),
        "was_not_done": any("cron-not-done" in (each.extra_tags or "") for each in messages),
        "path": request.get_full_path(),
    }


@register.simple_tag
def cron_jobs_snapshot(shown: Any) -> str:
    """The page snapshot's hidden field. `shown` is a `Snapshot`, or a change list."""
    if not isinstance(shown, Snapshot):
        shown = confirmation.record(Snapshot.of_list(shown), shown.result_list)
    return str(shown.as_hidden_field())
