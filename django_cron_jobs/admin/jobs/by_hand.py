"""The pages under "Run a job". They are all that a user with only a job's permission may see."""

from typing import Any

from django.core.exceptions import PermissionDenied
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.utils.decorators import method_decorator
from django.utils.html import format_html
from django.utils.translation import gettext as _
from django.views.decorators.debug import sensitive_post_parameters

from ...engine.conflict import JobConflict
from ...engine.jobs import by_hand
from ...exceptions import InvalidInputError
from ...handlers.commands import CommandHandler
from ...models import Job
from ...monitoring import masked
from ..access import Access
from . import explanations
from .base import BaseJobAdmin
from .run_form import RunForm
from .search import read_id

MAX_OWN_RUNS = 10


def choices(access: Access) -> dict[str, Any]:
    """The context for the list of what a user may run, and of their latest runs."""
    if not access.runnable:
        return {}
    own = by_hand.begun_by(access.jobs.request.user).defer(*Job.LARGE_COLUMNS).order_by("-id")
    explanations.mark_states(runs := masked.jobs(own[:MAX_OWN_RUNS]))
    return {
        "choices": [(each, access.run_url(name)) for name, each in access.runnable.items()],
        "own_runs": [(job, access.jobs.url("change", job.pk)) for job in runs],
    }


class RunByHand(BaseJobAdmin):
    views = {"choose": "run/", "run": "run/form/"}

    def has_module_permission(self, request: HttpRequest) -> bool:
        return super().has_module_permission(request) or bool(self.access(request).runnable)

    def get_model_perms(self, request: HttpRequest) -> dict[str, bool]:
        """This only puts a link in the admin's index. `changelist_view` decides where it leads."""
        perms: dict[str, bool] = super().get_model_perms(request)
        return perms | {"view": perms["view"] or bool(self.access(request).runnable)}

    def changelist_view(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        access = self.access(request)
        if request.method == "GET" and not access.jobs.can_view and access.runnable:
            return HttpResponseRedirect(access.run_list_url)
        return super().changelist_view(request, *args, **kwargs)

    def may_see(self, request: HttpRequest, job: Job | None) -> bool:
        own = by_hand.begun_by(request.user).filter(pk=job.pk if job else 0)
        return super().may_see(request, job) or own.exists()

    def choose_view(self, request: HttpRequest) -> HttpResponse:
        if not (context := choices(self.access(request))):
            raise PermissionDenied
        return self.form_page(request, _("Run a job"), None, "", "run_list", tab="run", **context)

    @method_decorator(sensitive_post_parameters())
    def run_view(self, request: HttpRequest) -> HttpResponse:
        access = self.access(request)
        if not (handler := access.runnable.get(request.GET.get("name", ""))):
            raise PermissionDenied
        data = request.POST if request.method == "POST" else None
        form = RunForm(handler, self._earlier_run(request, handler.name), data)
        if form.is_valid():
            try:
                return self._open(request, form.run(request.user))
            except InvalidInputError as error:
                form.add_error(None, error.reason)
            except JobConflict:
                form.add_error(None, _("Another job with the same unique key is active."))
        context = {
            "tab": "run",
            "back": access.run_list_url,
            "lead": handler.summary(),
            "help": handler.help() if isinstance(handler, CommandHandler) else "",
        }
        title = _("Run %(name)s") % {"name": handler.name}
        return self.form_page(request, title, form, _("Run"), "run_form", **context)

    def _earlier_run(self, request: HttpRequest, name: str) -> Job | None:
        """The job whose arguments "Run again with changes" starts from."""
        if "like" not in request.GET:
            return None
        pk = read_id(request.GET["like"]) or 0
        job: Job | None = self.get_queryset(request).filter(pk=pk, name=name).first()
        is_dead = job and job.status == Job.Status.FAILED
        if not (
            self.may_see(request, job) or (is_dead and self.access(request).dead_letters.can_view)
        ):
            raise PermissionDenied
        return job

    def _open(self, request: HttpRequest, job: Job) -> HttpResponse:
        if job.created:
            self.record(request, [job], _("Ran it by hand."))
        else:
            text = format_html(_("This form has been sent already, and made {job}."), job=job)
            self.message_user(request, text, "warning")
        return HttpResponseRedirect(self.section(request).url("change", job.pk))
