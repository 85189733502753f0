"""The base of the three model admins: URLs for buttons, messages, and history entries."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from datetime import tzinfo
from functools import wraps
from typing import TYPE_CHECKING, Any
from urllib.parse import urlencode

from django.apps import apps
from django.contrib import admin, messages
from django.contrib.admin.models import CHANGE, LogEntry
from django.core.exceptions import PermissionDenied
from django.db.models import Model
from django.forms import BaseForm
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseRedirect
from django.template.response import TemplateResponse
from django.urls import URLPattern, path, reverse
from django.utils import timezone
from django.utils.cache import add_never_cache_headers
from django.utils.http import url_has_allowed_host_and_scheme
from django.utils.translation import gettext as _
from django.views.decorators.http import require_POST

from ..monitoring import masked
from . import confirmation, display, snapshot
from .access import Access, Section
from .snapshot import Snapshot

if TYPE_CHECKING:
    ModelAdmin = admin.ModelAdmin[Any]
elif apps.is_installed("unfold"):  # Unfold's templates need Unfold's ModelAdmin.
    from unfold.admin import ModelAdmin
else:
    ModelAdmin = admin.ModelAdmin

View = Callable[..., HttpResponse]

# Filtering on these columns, or on hashes of them, would let a user guess a secret.
_MAY_HOLD_SECRETS = (
    *masked.COLUMNS,
    *("payload", "declared", "jobs", "history"),
    *("guard", "active_guard", "awaited_guard", "enqueued_by", "bucket"),
)


def theme() -> str:
    """The name of the installed theme, or an empty string."""
    return next(filter(apps.is_installed, ["unfold", "jazzmin"]), "")


class BaseAdmin(ModelAdmin):
    # Django's total and its facets would each count a whole table.
    show_full_result_count = False
    show_facets = admin.ShowFacets.NEVER

    # Actions that also have a URL of their own, for a button on one row, or on a group of them.
    buttons: tuple[str, ...] = ()
    group_buttons: tuple[str, ...] = ()
    views: dict[str, str] = {}  # Extra pages: the route of each `<key>_view` method.

    def get_urls(self) -> list[URLPattern]:
        views = {"not_done": "not-done/", **self.views}.items()
        routes = [
            *(self.post_route(f"<int:pk>/{name}/", name) for name in self.buttons),
            *(self.post_route(f"group/{name}/", f"{name}_group") for name in self.group_buttons),
            *(self.route(route, name, getattr(self, f"{name}_view")) for name, route in views),
            *super().get_urls(),
        ]
        for route in routes:
            route.callback = self._wrap_page(route.callback)
        return routes

    def _wrap_page(self, view: View) -> View:
        """Handle an expired login, the time zone, confirmations and invisible characters."""

        @wraps(view)
        def page(request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
            is_staff = self.admin_site.has_permission(request)
            if request.method == "POST" and not is_staff:
                # Django's login returns with a GET, which would drop the action without a word.
                origin = request.POST.get("next") or request.get_full_path()
                warning = f"{self.section(request).url('not_done')}?{urlencode({'next': origin})}"
                login = reverse("admin:login", current_app=self.admin_site.name)
                return HttpResponseRedirect(f"{login}?{urlencode({'next': warning})}")
            zone = self.zone_for(request, **kwargs) if is_staff else None
            with timezone.override(zone) if zone else nullcontext():
                try:
                    response = view(request, *args, **kwargs)
                except confirmation.NotSeen as question:
                    response = self._ask(request, question)
                if isinstance(response, TemplateResponse):
                    response.add_post_render_callback(_reveal)
                    if zone:  # Django would render it later, in the site's zone.
                        response.render()
            return response

        vars(page)["login_required"] = False  # The wrapped view checks the login itself.
        return page

    def zone_for(self, request: HttpRequest, **captured: Any) -> tzinfo | None:
        """The zone in which a page prints and reads every time, if it is about one schedule."""
        return None

    def _ask(self, request: HttpRequest, question: confirmation.NotSeen) -> HttpResponse:
        replaced = ("csrfmiddlewaretoken", snapshot.FIELD)
        posted = [(name, each) for name, values in request.POST.lists() for each in values]
        # Only a list or a change form is sent to its own URL. A button names its page in `next`.
        view = getattr(request.resolver_match, "url_name", "")
        origin = (
            {"back": request.get_full_path()} if view.endswith(("_change", "_changelist")) else {}
        )
        response = self.form_page(
            request,
            _("Are you sure?"),
            None,
            question.button,
            "confirmation",
            lead=question.consequence,
            states=[confirmation.in_words(row) for row in question.rows],
            snapshot=confirmation.record(Snapshot.read(request.POST), question.rows),
            posted=[(name, each) for name, each in posted if name not in replaced],
            **origin,
        )
        add_never_cache_headers(response)
        return response

    def route(self, route: str, name: str, view: View) -> URLPattern:
        name = f"{self.opts.app_label}_{self.opts.model_name}_{name}"
        guarded = self.admin_site.admin_view(view)
        vars(guarded)["model_admin"] = self  # `Access.of` finds the admin site through this.
        return path(route, guarded, name=name)

    def post_route(self, route: str, action_name: str) -> URLPattern:
        """A URL that applies an action to the row it names, or to every row if it names none."""
        action = getattr(self, action_name)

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
                action(request, self.rows_shown(request, rows))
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
        is_masked = lookup.startswith(_MAY_HOLD_SECRETS)
        has_nul = "\x00" in "".join(value)  # PostgreSQL raises an error on NUL.
        return not (is_masked or has_nul) and super().lookup_allowed(lookup, value, request)

    def response_action(
        self, request: HttpRequest, queryset: Any, *args: Any, **kwargs: Any
    ) -> Any:
        return super().response_action(request, self.rows_shown(request, queryset), *args, **kwargs)

    def rows_shown(self, request: HttpRequest, rows: Any) -> Any:
        return Snapshot.read(request.POST).restrict(rows)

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
        form: BaseForm | None,
        button: str,
        template: str = "form",
        **more: Any,
    ) -> HttpResponse:
        """Render a page with a short form that an action needs filled in first."""
        request.current_app = self.admin_site.name
        context = self.admin_site.each_context(request) | more
        context |= {"opts": self.opts, "title": title, "form": form, "button": button}
        context.setdefault("back", self.go_back(request)["Location"])
        return TemplateResponse(request, f"django_cron_jobs/{template}.html", context)

    def access(self, request: HttpRequest) -> Access:
        return Access(self.admin_site, request)

    def section(self, request: HttpRequest) -> Section:
        return Section(self.admin_site, request, self.model)

    def record(self, request: HttpRequest, rows: Iterable[Model], message: str) -> None:
        """Add an entry to each row's admin history, under the user's name."""
        entries: Any = LogEntry.objects
        entries.log_actions(request.user.pk, rows, CHANGE, message)

    def warn_of_each(self, request: HttpRequest, warnings: Sequence[str], limit: int = 5) -> None:
        for warning in warnings[:limit]:
            self.message_user(request, warning, messages.WARNING)
        if unlisted := len(warnings[limit:]):
            more = _("And %(count)d more of that kind.") % {"count": unlisted}
            self.message_user(request, more, messages.WARNING)


def _reveal(response: Any) -> None:
    """Applied to the whole page, because Django's own titles and messages also quote names."""
    response.content = display.reveal(response.content.decode(response.charset))
