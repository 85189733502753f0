from collections.abc import Callable
from contextlib import suppress
from datetime import tzinfo
from typing import Any

from django.contrib import admin
from django.contrib.admin.views.main import ChangeList
from django.core.exceptions import PermissionDenied
from django.http import HttpRequest, HttpResponse
from django.utils.html import format_html
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from ...cron import Timetable, calendars, zone_names
from ...cron.text import tidy
from ...db.transactions import write_transaction
from ...engine.schedules.definitions import Definition
from ...exceptions import InvalidScheduleError
from ...handlers import registry
from ...handlers.options import STORED
from ...models import JobSchedule
from ...models.job import jobs_db
from ...models.schedule import IS_ACTIVE
from ...monitoring import masked, schedule_states, trends
from ...monitoring.schedule_states import State
from ...util import clock
from .. import confirmation, display
from ..access import Access
from ..dashboard import charts
from ..jobs import explanations, search
from ..paging import UncountedList
from ..snapshot import Snapshot
from . import preview, upcoming
from .actions import ScheduleActions
from .differences import differences, edits, is_declared
from .form import ScheduleForm
from .rows import LARGE_COLUMNS, ScheduleRow

RUNS_CHARTED = 50


class StateFilter(admin.SimpleListFilter):
    title = _("state")
    parameter_name = "state"
    states: dict[str, tuple[Any, Callable[[], Any]]] = {
        "active": (State.ACTIVE.label, lambda: JobSchedule.objects.filter(IS_ACTIVE)),
        "late": (_("Late"), schedule_states.late),
        "failing": (_("Failing"), schedule_states.failing),
        "broken": (State.BROKEN.label, schedule_states.broken),
        "disabled": (State.DISABLED.label, schedule_states.disabled),
        "retired": (State.RETIRED.label, schedule_states.retired),
    }

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, Any]]:
        return [(name, label) for name, (label, _find) in self.states.items()]

    def queryset(self, request: HttpRequest, queryset: Any) -> Any:
        chosen = self.states.get(self.value() or "")
        return queryset.filter(pk__in=chosen[1]().values("pk")) if chosen else queryset


class ScheduleList(UncountedList):
    def get_results(self, request: HttpRequest) -> None:
        self.queryset = self.queryset.select_related("stats").defer(*LARGE_COLUMNS)
        super().get_results(request)
        for row in ScheduleRow.of(self.result_list, Access(self.model_admin.admin_site, request)):
            vars(row.schedule)["row"] = row


def _cell(name: str, description: Any, ordering: str | None = None) -> Any:
    def cell(self: Any, schedule: Any) -> Any:
        return getattr(schedule.row, name)()

    return admin.display(cell, description=description, ordering=ordering)


def _expressions(typed: str) -> list[str]:
    found = [text := tidy(typed.replace("\x00", ""))]
    for spelling in text, f"every {text}":
        with suppress(InvalidScheduleError):
            found.append(Timetable.parse(spelling, "UTC").expression)
    return found


def _folded(*fields: str) -> Any:
    return {"fields": list(fields), "classes": ["collapse"]}


class JobScheduleAdmin(ScheduleActions):
    form = ScheduleForm
    views = {"preview": "preview/", "upcoming": "upcoming/", **ScheduleActions.views}
    list_display = ["name", "timing", "next_run", "results", "controls"]
    list_filter = [StateFilter]
    list_per_page = 25
    list_max_show_all = 100
    ordering = ["name"]
    search_fields = ["name", "job_name", "description", "cron", "timezone", "calendar"]
    readonly_fields = ["handler", "next_runs"]
    fieldsets = [
        (None, {"fields": ["name", "description", "enabled"]}),
        (_("What"), {"fields": ["job_name", "handler", "payload"]}),
        (_("When"), {"fields": ["cron", "timezone", "calendar", "on_day_off", "next_runs"]}),
        (_("Start, end and jitter"), _folded("starts_at", "ends_at", "jitter")),
        (
            _("Overlaps, missed runs and lateness"),
            _folded("allow_overlap", "unique_key", "missed_run_policy", "succeed_within"),
        ),
        (_("Queue, retries and timeout"), _folded(*STORED)),
    ]

    timing = _cell("timing", _("Cron"))
    next_run = _cell("next_run", _("Next run"), "next_run_at")
    results = _cell("results", _("Recent runs"), "stats__last_run_at")
    controls = _cell("buttons", _("Actions"))

    def zone_for(self, request: HttpRequest, **captured: Any) -> tzinfo | None:
        pk = search.read_id(str(captured.get("object_id") or captured.get("pk")))
        return display.zone_among(JobSchedule.objects.filter(pk=pk)) if pk else None

    def get_changelist(self, request: HttpRequest, **kwargs: Any) -> type[ChangeList]:
        return ScheduleList

    def get_list_display(self, request: HttpRequest) -> Any:
        hidden = () if self.has_change_permission(request) else ("controls",)
        return [name for name in super().get_list_display(request) if name not in hidden]

    def get_search_results(self, request: HttpRequest, queryset: Any, search_term: str) -> Any:
        """As well as its words, a search matches the timetable that it spells, such as "90m"."""
        timed = queryset.filter(cron__in=_expressions(search_term))
        if len(search_term.split()) >= 5 and "*" in search_term:  # A lone "*" is in most crons.
            return timed, False
        words = search_term.replace("\x00", "").translate(search.CURLY_QUOTES)
        by_words, has_duplicates = super().get_search_results(request, queryset, words)
        return by_words | timed, has_duplicates

    def get_readonly_fields(self, request: HttpRequest, obj: Any = None) -> list[str]:
        fixed = ["name", "masked_payload"] if obj else []
        return [*super().get_readonly_fields(request, obj), *fixed]

    def get_fieldsets(self, request: HttpRequest, obj: Any = None) -> Any:
        is_read_only = obj and not self.has_change_permission(request, obj)
        swaps = {"payload": "masked_payload"} if is_read_only else {}
        edited = set(edits(obj) if obj else ())
        fieldsets = []
        for title, options in super().get_fieldsets(request, obj):
            fields: Any = options["fields"]
            changes = {"fields": [swaps.get(name, name) for name in fields]}
            has_window = obj and "jitter" in fields and (obj.starts_at or obj.ends_at or obj.jitter)
            if edited.intersection(fields) or has_window:
                changes["classes"] = []  # Expand a section that has an edit, a window or jitter.
            fieldsets.append((title, {**options, **changes}))
        return fieldsets

    @admin.display(description=_("Payload"))
    def masked_payload(self, schedule: JobSchedule) -> str:
        payload = registry.masked_payload(schedule.job_name, schedule.payload)
        return format_html('<pre class="cron-text">{}</pre>', display.as_json(payload))

    @admin.display(description=_("About this job"))
    def handler(self, schedule: JobSchedule) -> str:
        return preview.handlers(schedule.job_name)

    @admin.display(description=_("Next runs"))
    def next_runs(self, schedule: JobSchedule) -> str:
        runs = preview.next_runs(vars(schedule))
        markup = '<div id="cron-preview" aria-live="polite" data-name="{}" data-until="{}">{}</div>'
        until = schedule.paused_until.isoformat() if schedule.paused_until else ""
        return format_html(markup, schedule.name, until, runs)

    def preview_view(self, request: HttpRequest) -> HttpResponse:
        if not (self.has_view_or_change_permission(request) or self.has_add_permission(request)):
            raise PermissionDenied
        return HttpResponse(preview.next_runs(request.GET))

    def upcoming_view(self, request: HttpRequest) -> HttpResponse:
        if not self.has_view_or_change_permission(request):
            raise PermissionDenied
        schedules = self.get_queryset(request)
        if words := request.GET.get("q", "").strip():
            schedules, _has_duplicates = self.get_search_results(request, schedules, words)
        context = upcoming.context(request.GET, schedules, self.section(request))
        return self.form_page(request, gettext("Upcoming"), None, "", "upcoming", **context)

    def render_change_form(
        self, request: HttpRequest, context: Any, *args: Any, **kwargs: Any
    ) -> Any:
        context["zone_names"] = zone_names()
        context["calendar_names"] = calendars.names()
        if context["original"]:
            # Read again: a form with errors has written what was typed into the original.
            context |= self._overview(request, context["original"].pk)
        return super().render_change_form(request, context, *args, **kwargs)

    def _overview(self, request: HttpRequest, pk: int) -> dict[str, Any]:
        schedule = JobSchedule.objects.select_related("stats").get(pk=pk)
        access = self.access(request)
        [row] = ScheduleRow.of([schedule], access, RUNS_CHARTED)
        explanations.mark_states(masked.jobs(row.runs))
        try:
            Definition.of(schedule).timetable.next_after(clock.now())  # This reads its calendar.
        except InvalidScheduleError as error:
            fault = str(error)
        else:
            fault = schedule.last_error
        snapshot = Snapshot.of(edits=edits(schedule), has_backfill=bool(schedule.backfill_total))
        return {
            "row": row,
            "fault": fault,
            "is_declared": is_declared(schedule),
            "differences": differences(schedule),
            "snapshot": confirmation.record(snapshot, [schedule]),
            "obstacle": schedule.is_active
            and not fault
            and explanations.obstacle_to_runs(schedule),
            "durations": charts.durations(schedule, row.runs),
            "near_timeout": trends.near_timeout().filter(pk=pk).exists()
            and trends.share_of_timeout(schedule),
            "all_runs_url": access.jobs.list_url(schedule=pk),
        }

    def changeform_view(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        return self._writing(super().changeform_view, request, *args, **kwargs)

    def delete_view(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        return self._writing(super().delete_view, request, *args, **kwargs)

    def _writing(
        self, view: Callable[..., HttpResponse], request: HttpRequest, *args: Any, **kwargs: Any
    ) -> HttpResponse:
        """Take the write lock first. On SQLite, a read and then a write fails beside a worker."""
        if request.method != "POST":
            return view(request, *args, **kwargs)
        with write_transaction(jobs_db()):
            return view(request, *args, **kwargs)

    def get_deleted_objects(self, objs: Any, request: HttpRequest) -> Any:
        """List only the schedules. Django's version would read all their jobs, which are kept."""
        returns = gettext("%(name)s (declared in code, so it will come back: disable it instead)")
        names = [returns % {"name": each} if is_declared(each) else str(each) for each in objs]
        may_delete = all(self.has_delete_permission(request, each) for each in objs)
        lacking = set() if may_delete else {self.opts.verbose_name}
        return names, {self.opts.verbose_name_plural: len(names)}, lacking, []

    def render_delete_form(self, request: HttpRequest, context: Any) -> Any:
        context["is_declared"] = is_declared(context["object"])
        context["can_disable"] = self.has_change_permission(request, context["object"])
        return super().render_delete_form(request, context)
