"""What wraps every page of ours, whichever of Django's views draws it."""

from collections.abc import Callable
from functools import wraps
from typing import Any
from urllib.parse import urlencode

from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.template.response import SimpleTemplateResponse
from django.urls import reverse

from . import display
from .access import Section

View = Callable[..., HttpResponse]


def wrap(view: View, section: Callable[[HttpRequest], Section]) -> View:
    @wraps(view)
    def page(request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        here = section(request)
        if request.method == "POST" and not here.site.has_permission(request):
            # The login would come back with a GET, and say nothing of what was not done.
            origin = request.POST.get("next") or request.get_full_path()
            afterwards = f"{here.url('not_done')}?{urlencode({'next': origin})}"
            login = reverse("admin:login", current_app=here.site.name)
            return HttpResponseRedirect(f"{login}?{urlencode({'next': afterwards})}")
        response = view(request, *args, **kwargs)
        if isinstance(response, SimpleTemplateResponse):
            response.add_post_render_callback(_reveal)
        return response

    page.login_required = False  # type: ignore[attr-defined]  # The view inside asks for it.
    return page


def _reveal(response: SimpleTemplateResponse) -> None:
    """For a whole page at once, since Django's own titles, lists and messages quote names too."""
    response.content = display.reveal(response.content.decode(response.charset))
