"""Tags for the admin's own templates.

The dashboard is one of them because Django gives an app's front page a template, but no view.
"""

from typing import Any

from django import template
from django.db.models import Max

from ..models import Job
from ..monitoring import stats
from . import display
from .access import Access, Section
from .dashboard.page import dashboard
from .schedules.recent_runs import first_due

register = template.Library()

register.filter("when", display.time)
register.filter("relative", display.relative)
register.filter("duration", display.duration)
register.filter("job_status", display.job_status)
register.filter("error", display.error)
register.filter("first_due", first_due)
register.filter("masked_json", display.masked_json)
register.filter("reveal", display.reveal, is_safe=True)
register.filter("link", Section.link)


def _access(context: Any) -> Access:
    return Access.of(context.request)


@register.inclusion_tag("django_cron_jobs/dashboard.html", takes_context=True)
def cron_jobs_dashboard(context: Any) -> dict[str, Any]:
    return dashboard(_access(context))


@register.inclusion_tag("django_cron_jobs/tabs.html", takes_context=True)
def cron_jobs_tabs(context: Any) -> dict[str, Any]:
    access = _access(context)
    return {
        "access": access,
        "current": context["opts"].model_name if "opts" in context else "dashboard",
        "unresolved": access.dead_letters.can_view and stats.count(stats.unresolved_dead_letters()),
    }


@register.inclusion_tag("django_cron_jobs/run_now_field.html")
def cron_jobs_run_now_field() -> dict[str, Any]:
    """Lets "Run now" tell a job that is newer than the page, and so a double click."""
    return {"newest_job": str(Job.objects.aggregate(id=Max("id"))["id"] or 0)}
