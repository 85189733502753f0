"""Where one user can go, and what they can do, on one admin site."""

from __future__ import annotations

from functools import cached_property
from typing import Any
from urllib.parse import urlencode

from django.contrib.admin.sites import AdminSite
from django.db.models import Model
from django.http import HttpRequest
from django.urls import reverse
from django.utils.html import format_html

from ..models import DeadLetter, Job, JobSchedule


class Section:
    """One model's pages. A site may leave a model out, and then nobody can see it there."""

    def __init__(self, site: AdminSite, request: HttpRequest, model: type[Model]) -> None:
        self.site, self.request, self.model = site, request, model

    @cached_property
    def can_view(self) -> bool:
        return self._ask("has_view_or_change_permission")

    @cached_property
    def can_change(self) -> bool:
        return self._ask("has_change_permission")

    @cached_property
    def can_add(self) -> bool:
        return self._ask("has_add_permission")

    def _ask(self, question: str) -> bool:
        return self.site.is_registered(self.model) and bool(
            getattr(self.site.get_model_admin(self.model), question)(self.request)
        )

    def url(self, view: str, *args: Any) -> str:
        name = f"admin:{self.model._meta.app_label}_{self.model._meta.model_name}_{view}"
        return reverse(name, args=args, current_app=self.site.name)

    def list_url(self, **filters: Any) -> str:
        """The filtered list, or nothing for a user who may not see it."""
        if not self.can_view:
            return ""
        return f"{self.url('changelist')}?{urlencode(filters)}".removesuffix("?")

    def page_url(self, pk: int) -> str:
        return f"{self._root}{pk}/change/" if self.can_view else ""

    @cached_property
    def _root(self) -> str:
        return self.url("changelist")  # Reversed once: a page holds hundreds of links.

    def link(self, row: Model) -> str:
        url = self.page_url(row.pk)
        return format_html('<a href="{}">{}</a>', url, row) if url else format_html("{}", row)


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

    @classmethod
    def of(cls, request: HttpRequest) -> Access:
        """For the site that is answering `request`."""
        view: Any = request.resolver_match and request.resolver_match.func
        return cls(getattr(view, "model_admin", view).admin_site, request)
