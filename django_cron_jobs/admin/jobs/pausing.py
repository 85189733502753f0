"""Pausing and resuming queues. The dashboard has the buttons."""

from typing import Any

from django import forms
from django.contrib import messages
from django.core.exceptions import PermissionDenied
from django.http import HttpRequest, HttpResponse
from django.utils.decorators import method_decorator
from django.utils.html import format_html
from django.utils.translation import gettext as _
from django.views.decorators.http import require_POST

from ...db.pending import EVERY_QUEUE
from ...engine import pauses
from ...models import QueuePause
from ...monitoring import backlogs
from .. import display
from ..base import BaseAdmin
from ..fields import DeadlineField

_NAMED = "queue:"  # Keeps any name apart from the other choice.


class PauseForm(forms.Form):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        named = [(_NAMED + name, name) for name in sorted(backlogs.queue_names())]
        choices = [("", "---------"), *named, ("all", _("Every queue, future ones too"))]
        self.fields["queue"] = forms.ChoiceField(label=_("Queue"), choices=choices)
        self.fields["until"] = DeadlineField(required=False)


def in_words(pause: QueuePause) -> str:
    wording = _("The queue {queue} is paused") if pause.queue else _("Every queue is paused")
    subject = format_html(wording, queue=format_html("<code>{}</code>", pause.queue))
    if pause.until is None:
        return format_html("{}.", subject)
    wording = _("{subject} until {time} ({relative}).")
    times = {"time": display.time(pause.until), "relative": display.relative(pause.until)}
    return format_html(wording, subject=subject, **times)


class QueuePausing(BaseAdmin):
    views = {"pause_queue": "pause-queue/", "resume_queue": "resume-queue/"}

    def pause_queue_view(self, request: HttpRequest) -> HttpResponse:
        self._require_permission(request)
        form = PauseForm(
            request.POST or None, initial={"queue": _NAMED + request.GET.get("queue", "")}
        )
        if not form.is_valid():
            lead = _("Running jobs finish. The others wait, and schedules go on firing.")
            return self.form_page(request, _("Pause a queue"), form, _("Pause"), lead=lead)
        choice, until = form.cleaned_data["queue"], form.cleaned_data["until"]
        names = [] if choice == "all" else [choice.removeprefix(_NAMED)]
        [pause] = pauses.pause(names, everything=not names, until=until)
        self.record(request, [pause], _("Paused."))
        self.message_user(request, in_words(pause), messages.SUCCESS)
        return self.go_back(request)

    @method_decorator(require_POST)
    def resume_queue_view(self, request: HttpRequest) -> HttpResponse:
        self._require_permission(request)
        standing = {str(pause.pk): pause.queue for pause in QueuePause.objects.in_force()}
        if (queue := standing.get(request.POST.get("pause", ""))) is None:
            self.message_user(request, _("That pause has ended already."), messages.WARNING)
            return self.go_back(request)
        lifted = pauses.lift([queue])  # Only this one, since each has a button of its own.
        self.record(request, lifted, _("Resumed."))
        if not queue and len(standing) > 1:
            text = _("Resumed every queue that has no pause of its own.")
            self.message_user(request, text, messages.SUCCESS)
        elif not queue:
            self.message_user(request, _("Resumed every queue."), messages.SUCCESS)
        elif EVERY_QUEUE in standing.values():
            wording = _(
                "The queue “{queue}” has no pause of its own now, but every queue is paused."
            )
            self.message_user(request, format_html(wording, queue=queue), messages.WARNING)
        else:
            resumed = format_html(_("Resumed the queue “{queue}”."), queue=queue)
            self.message_user(request, resumed, messages.SUCCESS)
        return self.go_back(request)

    def _require_permission(self, request: HttpRequest) -> None:
        if not self.access(request).can_pause_queues:
            raise PermissionDenied
