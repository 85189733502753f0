"""What the three model admins share: buttons that post, and their record in the history."""

from collections.abc import Callable, Iterable, Sequence
from functools import wraps
from typing import TYPE_CHECKING, Any

from django.contrib import admin, messages
from django.contrib.admin.models import CHANGE, LogEntry
from django.core.exceptions import PermissionDenied
from django.db.models import Model
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.template.response import SimpleTemplateResponse
from django.urls import URLPattern, path
from django.utils.http import url_has_allowed_host_and_scheme
from django.utils.translation import gettext as _
from django.views.decorators.http import require_POST

from . import display
from .access import Access

if TYPE_CHECKING:
    ModelAdmin = admin.ModelAdmin[Any]
else:
    ModelAdmin = admin.ModelAdmin

Action = Callable[[HttpRequest, Any], None]


class BaseAdmin(ModelAdmin):
    # Both would count whole tables.
    show_full_result_count = False
    show_facets = admin.ShowFacets.NEVER

    # Actions that also have a URL of their own, for a button on one row.
    buttons: tuple[str, ...] = ()

    def get_urls(self) -> list[URLPattern]:
        routes = [self.post_route(f"<int:pk>/{name}/", name) for name in self.buttons]
        pages = super().get_urls()
        for page in pages:
            page.callback = _revealing(page.callback)
        return [*routes, *pages]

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
                action(request, rows)
            return self.go_back(request)

        name = f"{self.opts.app_label}_{self.opts.model_name}_{action_name}"
        return path(route, self.admin_site.admin_view(view), name=name)

    def go_back(self, request: HttpRequest) -> HttpResponse:
        origin = request.POST.get("next", "")
        if origin.startswith("/") and url_has_allowed_host_and_scheme(origin, allowed_hosts=None):
            return HttpResponseRedirect(origin)
        return HttpResponseRedirect(self.access(request).dashboard_url)

    def access(self, request: HttpRequest) -> Access:
        return Access(self.admin_site, request)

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


def _revealing(view: Callable[..., HttpResponse]) -> Callable[..., HttpResponse]:
    """For a whole page at once, since Django's own titles, lists and messages quote names too."""

    def reveal(response: SimpleTemplateResponse) -> None:
        response.content = display.reveal(response.content.decode(response.charset))

    @wraps(view)
    def revealing_view(*args: Any, **kwargs: Any) -> HttpResponse:
        response = view(*args, **kwargs)
        if isinstance(response, SimpleTemplateResponse):
            response.add_post_render_callback(reveal)
        return response

    return revealing_view
