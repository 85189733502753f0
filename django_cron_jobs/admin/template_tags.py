"""Tags for the admin's own templates.

The dashboard is one of them because Django gives an app's front page a template, but no view.
"""

from typing import Any

from django import template
from django.contrib.messages import get_messages
from django.db.models import Max

from ..models import Job
from ..monitoring import stats
from ..util import clock
from ..util.text import without_colours
from . import display
from .access import Access, Section
from .base import is_themed
from .dashboard.page import dashboard

register = template.Library()

register.simple_tag(is_themed, name="cron_jobs_is_themed")
register.filter("when", display.time)
register.filter("relative", display.relative)
register.filter("duration", display.duration)
register.filter("job_status", display.job_status)
register.filter("error", display.error)
register.filter("masked_json", display.masked_json)
register.filter("reveal", display.reveal, is_safe=True)
register.filter("progress", display.progress)
register.filter("without_colours", without_colours)
register.filter("link", Section.link)


def _access(context: Any) -> Access:
    return Access.of(context.request)


@register.inclusion_tag("django_cron_jobs/dashboard.html", takes_context=True)
def cron_jobs_dashboard(context: Any) -> dict[str, Any]:
    return dashboard(_access(context))


@register.inclusion_tag("django_cron_jobs/tabs.html", takes_context=True)
def cron_jobs_tabs(context: Any) -> dict[str, Any]:
    access, request = _access(context), context.request
    # A refresh must not use up the messages that are meant for another page.
    news = [] if "refresh" in request.GET else list(get_messages(request))
    return {
        "access": access,
        "current": context["opts"].model_name if "opts" in context else "dashboard",
        "unresolved": access.dead_letters.can_view and stats.count(stats.unresolved_dead_letters()),
        "follows_an_action": bool(news),
        "was_not_done": any("cron-not-done" in (each.extra_tags or "") for each in news),
        "path": request.get_full_path(),
    }


@register.inclusion_tag("django_cron_jobs/as_seen_fields.html")
def cron_jobs_as_seen(changelist: Any) -> dict[str, Any]:
    """What a list showed, so that "select all" leaves out what has arrived since."""
    newest = changelist.model._meta.concrete_model.objects.aggregate(id=Max("id"))["id"]
    failed = stats.unresolved_dead_letters().reverse().values_list("finished_at", flat=True)
    # For dead letters not the time of day, which on this host may differ from the workers'.
    is_queue = changelist.model._meta.proxy and "show" not in changelist.params
    finished_by = (is_queue and failed.first()) or clock.now()
    floor = getattr(changelist, "floor", None) or 0
    ids = getattr(changelist.paginator, "ids", None)
    if ids is None:
        ids = changelist.queryset.values_list("pk", flat=True)[: stats.MOST_COUNTED + 1]
    return {
        "listed": " ".join(map(str, ids)) if len(ids) <= stats.MOST_COUNTED else "",
        "newest_row": str(newest or 0),
        "finished_by": finished_by.isoformat(),
        "floor": str(floor),
    }


@register.inclusion_tag("django_cron_jobs/run_now_field.html")
def cron_jobs_run_now_field() -> dict[str, Any]:
    """Lets "Run now" tell a job that is newer than the page, and so a double click."""
    return {"newest_job": str(Job.objects.aggregate(id=Max("id"))["id"] or 0)}
