"""The current user's permissions on an admin site, and links to the pages they may see."""

from __future__ import annotations

from functools import cached_property
from typing import Any
from urllib.parse import urlencode

from django.contrib.admin.sites import AdminSite
from django.db.models import Model
from django.http import HttpRequest
from django.urls import reverse

from ..engine.jobs import by_hand
from ..handlers.registry import Handler
from ..models import DeadLetter, Job, JobSchedule
from . import display


class Section:
    """One model's pages. If the site has not registered the model, nobody may see them."""

    def __init__(self, site: AdminSite, request: HttpRequest, model: type[Model]) -> None:
        self.site, self.request, self.model = site, request, model

    @cached_property
    def can_view(self) -> bool:
        return self._permits("has_view_or_change_permission")

    @cached_property
    def can_change(self) -> bool:
        return self._permits("has_change_permission")

    @cached_property
    def can_add(self) -> bool:
        return self._permits("has_add_permission")

    def _permits(self, method: str) -> bool:
        return self.site.is_registered(self.model) and bool(
            getattr(self.site.get_model_admin(self.model), method)(self.request)
        )

    def url(self, view: str, *args: Any) -> str:
        name = f"admin:{self.model._meta.app_label}_{self.model._meta.model_name}_{view}"
        return reverse(name, args=args, current_app=self.site.name)

    def list_url(self, **filters: Any) -> str:
        """The URL of the filtered list, or an empty string if the user may not see it."""
        if not self.can_view:
            return ""
        return f"{self.url('changelist')}?{urlencode(filters)}".removesuffix("?")

    def page_url(self, pk: int) -> str:
        return f"{self._root}{pk}/change/" if self.can_view else ""

    @cached_property
    def _root(self) -> str:
        return self.url("changelist")  # Cached, because a page may have hundreds of links.

    def link(self, row: Model) -> str:
        return display.link(self.page_url(row.pk), row)


class Access:
    def __init__(self, site: AdminSite, request: HttpRequest) -> None:
        self.dashboard_url = reverse(
            "admin:app_list", args=[Job._meta.app_label], current_app=site.name
        )
        self.schedules = Section(site, request, JobSchedule)
        self.jobs = Section(site, request, Job)
        self.dead_letters = Section(site, request, DeadLetter)

    @cached_property
    def can_pause_queues(self) -> bool:
        return self.jobs.can_view and self.jobs.request.user.has_perm(
            "django_cron_jobs.pause_queue"
        )

    @property
    def sees_anything(self) -> bool:
        return any(each.can_view for each in (self.schedules, self.jobs, self.dead_letters))

    @cached_property
    def runnable(self) -> dict[str, Handler]:
        """The jobs that the user may run by hand, by name."""
        is_offered = self.jobs.site.is_registered(Job)
        return by_hand.permitted(self.jobs.request.user) if is_offered else {}

    @property
    def upcoming_url(self) -> str:
        return self.schedules.url("upcoming")

    @property
    def run_list_url(self) -> str:
        return self.jobs.url("choose")

    def run_url(self, name: str, **more: Any) -> str:
        """The URL of a job's form, or an empty string if the user may not run that job."""
        query = urlencode({"name": name, **more})
        return f"{self.jobs.url('run')}?{query}" if name in self.runnable else ""

    @classmethod
    def of(cls, request: HttpRequest) -> Access:
        """Find the admin site from the view that is answering `request`."""
        view: Any = request.resolver_match and request.resolver_match.func
        return cls(getattr(view, "model_admin", view).admin_site, request)
