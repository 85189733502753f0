"""What the three model admins share: actions on what a page showed, and their record."""

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

from django.apps import apps
from django.contrib import admin, messages
from django.contrib.admin.models import CHANGE, LogEntry
from django.core.exceptions import PermissionDenied
from django.db.models import Model
from django.forms import BaseForm
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseRedirect
from django.template.response import TemplateResponse
from django.urls import URLPattern, path
from django.utils.http import url_has_allowed_host_and_scheme
from django.utils.translation import gettext as _
from django.views.decorators.http import require_POST

from ..db.bulk import id_in
from . import pages
from .access import Access, Section
from .posted import posted_id, posted_ids

if TYPE_CHECKING:
    ModelAdmin = admin.ModelAdmin[Any]
elif apps.is_installed("unfold"):  # Its templates work only with its own class.
    from unfold.admin import ModelAdmin
else:
    ModelAdmin = admin.ModelAdmin

Action = Callable[[HttpRequest, Any], None]


def is_themed() -> bool:
    return apps.is_installed("unfold") or apps.is_installed("jazzmin")


class BaseAdmin(ModelAdmin):
    # Both would count whole tables.
    show_full_result_count = False
    show_facets = admin.ShowFacets.NEVER

    # Actions that also have a URL of their own, for a button on one row, or on a group of them.
    buttons: tuple[str, ...] = ()
    group_buttons: tuple[str, ...] = ()
    views: dict[str, str] = {}  # The routes of other pages, by their methods' names less "_view".

    def get_urls(self) -> list[URLPattern]:
        views = {"not_done": "not-done/", **self.views}.items()
        routes = [
            *(self.post_route(f"<int:pk>/{name}/", name) for name in self.buttons),
            *(self.post_route(f"group/{name}/", f"{name}_group") for name in self.group_buttons),
            *(self.route(route, name, getattr(self, f"{name}_view")) for name, route in views),
            *super().get_urls(),
        ]
        for route in routes:
            route.callback = pages.wrap(route.callback, self.section)
        return routes

    def route(self, route: str, name: str, view: pages.View) -> URLPattern:
        name = f"{self.opts.app_label}_{self.opts.model_name}_{name}"
        guarded = self.admin_site.admin_view(view)
        vars(guarded)["model_admin"] = self  # As Django's own views have it.
        return path(route, guarded, name=name)

    def post_route(self, route: str, action_name: str) -> URLPattern:
        """A URL that applies an action to the row it names, or to every row if it names none."""
        action: Action = getattr(self, action_name)

        @require_POST
        def view(request: HttpRequest, **row: int) -> HttpResponse:
            rows = self.get_queryset(request).filter(**row)
            target = rows.first() if row else None
            if not self.has_change_permission(request, target):
                raise PermissionDenied
            if row and target is None:
                gone = _("Nothing was changed: that %(name)s is no longer there.")
                self.message_user(request, gone % {"name": self.opts.verbose_name}, "warning")
            else:
                action(request, self.as_seen(request, rows))
            return self.go_back(request)

        return self.route(route, action_name, view)

    def object_to_change(self, request: HttpRequest, pk: int) -> Any:
        row = self.get_object(request, str(pk))
        if not self.has_change_permission(request, row):
            raise PermissionDenied
        if row is None:
            raise Http404
        return row

    def lookup_allowed(self, lookup: str, value: Any, request: Any = None) -> bool:
        # A filter on a masked value would give it away, letter by letter.
        masked = lookup.startswith(("payload", "result", "declared", "jobs"))
        has_nul = "\x00" in "".join(value)  # PostgreSQL would raise.
        return not (masked or has_nul) and super().lookup_allowed(lookup, value, request)

    def response_action(
        self, request: HttpRequest, queryset: Any, *args: Any, **kwargs: Any
    ) -> Any:
        return super().response_action(request, self.as_seen(request, queryset), *args, **kwargs)

    def as_seen(self, request: HttpRequest, rows: Any) -> Any:
        """Leave out rows that the page did not list. Of a very long list, those that are newer."""
        if ids := posted_ids(request, "listed"):
            return rows.filter(id_in(ids))
        newest = posted_id(request, "newest_row")
        return rows if newest is None else rows.filter(pk__lte=newest)

    def not_done_view(self, request: HttpRequest) -> HttpResponse:
        text = _("Nothing was done, because your login had expired. You can try again now.")
        self.message_user(request, text, messages.WARNING, extra_tags="cron-not-done")
        return self.go_back(request)

    def go_back(self, request: HttpRequest) -> HttpResponse:
        origin = request.POST.get("next") or request.GET.get("next", "")
        if origin.startswith("/") and url_has_allowed_host_and_scheme(origin, allowed_hosts=None):
            return HttpResponseRedirect(origin)
        return HttpResponseRedirect(self.access(request).dashboard_url)

    def form_page(
        self,
        request: HttpRequest,
        title: str,
        form: BaseForm,
        button: str,
        template: str = "form",
        **more: Any,
    ) -> HttpResponse:
        """A page that asks a question or two before an action."""
        request.current_app = self.admin_site.name
        context = self.admin_site.each_context(request) | more
        context |= {"opts": self.opts, "title": title, "form": form, "button": button}
        context["back"] = self.go_back(request)["Location"]
        return TemplateResponse(request, f"django_cron_jobs/{template}.html", context)

    def access(self, request: HttpRequest) -> Access:
        return Access(self.admin_site, request)

    def section(self, request: HttpRequest) -> Section:
        return Section(self.admin_site, request, self.model)

    def record(self, request: HttpRequest, rows: Iterable[Model], message: str) -> None:
        """Put an action into each row's history, under the user's name."""
        entries: Any = LogEntry.objects
        entries.log_actions(request.user.pk, rows, CHANGE, message)

    def warn_of_each(self, request: HttpRequest, warnings: Sequence[str], limit: int = 5) -> None:
        for warning in warnings[:limit]:
            self.message_user(request, warning, messages.WARNING)
        if unlisted := len(warnings[limit:]):
            more = _("And %(count)d more of that kind.") % {"count": unlisted}
            self.message_user(request, more, messages.WARNING)
