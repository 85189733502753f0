"""The Upcoming page, which draws when each schedule will run, and how many will run together."""

from collections.abc import Iterable, Iterator
from datetime import datetime, time, timedelta
from typing import Any
from urllib.parse import urlencode

from django.core.paginator import Paginator
from django.db.models import QuerySet
from django.http import QueryDict
from django.utils import timezone
from django.utils.dates import WEEKDAYS_ABBR
from django.utils.translation import gettext as _

from ...cron.zones import first_reading
from ...exceptions import InvalidInputError
from ...models import JobSchedule
from ...monitoring import agenda
from ...monitoring.agenda_columns import LONGEST_SPAN, Plan, Row
from ...util import clock
from .. import display
from ..access import Section

ROWS_PER_PAGE = 50
_TIMES_LISTED = 3
_WIDTH = 10_000  # Of each drawing, in its own units.
_HOURS_BETWEEN_TICKS = (1, 2, 3, 6, 12, 24, 48, 7 * 24)
_MOST_TICKS = 8
_EVENING, _MORNING = 18, 8


def context(query: QueryDict, schedules: QuerySet[JobSchedule], section: Section) -> dict[str, Any]:
    typed = {name: str(query.get(name, "")) for name in ("from", "to", "q")}
    zone = timezone.get_current_timezone()
    shown = {"tab": "upcoming", "typed": typed, "spans": _spans(typed), "zone": zone}
    try:
        start, end = agenda.read_span(typed["from"], typed["to"], zone)
        if end - start > LONGEST_SPAN:
            raise InvalidInputError("to", _("at most %d days can be drawn.") % LONGEST_SPAN.days)
    except InvalidInputError as error:
        return shown | {"error": str(error)}
    plan = Plan(schedules, start, end)
    page = Paginator(plan.rows, ROWS_PER_PAGE).get_page(query.get("p"))
    ticks = list(_ticks(plan))
    return shown | {
        "start": start,
        "end": end,
        "plan": plan,
        "page": page,
        "page_url": f"?{urlencode(typed)}&p=",
        "rows": [_row(plan, row, section) for row in page],
        "load": _load(plan),
        "ticks": [(f"{second / plan.seconds:.2%}", label) for second, label in ticks],
        "grid": "".join(f"M{_x(plan, second)} 0v100" for second, _label in ticks),
    }


def _spans(typed: dict[str, str]) -> list[tuple[str, str, bool]]:
    """The label and the address of each ready-made span, and whether it is the one shown."""
    is_night = not _MORNING <= timezone.localtime(clock.now()).hour < _EVENING
    spans = {
        _("24 hours"): ("", ""),
        _("Tonight"): ("" if is_night else f"{_EVENING}:00", f"{_MORNING:02}:00"),
        _("7 days"): ("", "7d"),
    }
    return [
        (label, f"?{urlencode(asked)}", asked == typed)
        for label, (start, end) in spans.items()
        for asked in [typed | {"from": start, "to": end}]
    ]


def _ticks(plan: Plan) -> Iterator[tuple[float, str]]:
    hours = next(n for n in _HOURS_BETWEEN_TICKS if plan.seconds <= _MOST_TICKS * n * 3600)
    zone, seconds = timezone.get_current_timezone(), 0.0
    wall = datetime.combine(timezone.localdate(plan.start), time())
    while seconds < plan.seconds * 0.95:  # A later label would not fit.
        seconds = (first_reading(wall, zone) - plan.start).total_seconds()
        if 0 <= seconds < plan.seconds * 0.95:
            day = f"{wall:%m-%d}" if hours > 24 else str(WEEKDAYS_ABBR[wall.weekday()])
            yield seconds, f"{wall:%H:%M}" if wall.hour else day
        wall += timedelta(hours=hours)


def _row(plan: Plan, row: Row, section: Section) -> dict[str, Any]:
    runs: dict[bool, list[tuple[float, float]]] = {False: [], True: []}
    own = plan.within_span(row.times, row.offset)
    for each in own:
        length = max(
            row.usual_duration or 0, plan.width + (each.gap or 0) if each.is_crowded else 0
        )
        runs[row.overlaps_next(each)].append((each.second, length))
    times = [_short(plan, max(each.second, 0)) for each in own[:_TIMES_LISTED]]
    if any(each.is_crowded for each in own):
        gap = display.duration(min(each.gap for each in own if each.gap))
        words = _("From %(time)s, as often as every %(gap)s") % {"time": times[0], "gap": gap}
    elif more := len(own) - len(times):
        words = _("%(times)s and %(more)d more") % {"times": ", ".join(times), "more": more}
    else:
        words = ", ".join(times)
    return {
        "link": display.link(section.page_url(row.pk), row.name),
        "name": row.name,
        "timing": row.timing,
        "runs": _path(plan, runs[False]),
        "overlaps": _path(plan, runs[True]),
        "words": words,
        "usual_duration": row.usual_duration,
    }


def _path(plan: Plan, runs: Iterable[tuple[float, float]]) -> str:
    """A box for each of these starts and lengths. Those that touch become one."""
    boxes: list[list[int]] = []
    for second, length in runs:
        left, right = _x(plan, second), _x(plan, second + length)
        if boxes and left <= boxes[-1][1]:
            boxes[-1][1] = right
        else:
            boxes.append([left, right])
    return "".join(f"M{left} 20H{right}V80H{left}z" for left, right in boxes)


def _load(plan: Plan) -> dict[str, Any]:
    load = plan.load
    peak = max(load)
    steps = (
        f"V{100 - 90 * count // (peak or 1)}H{_x(plan, (column + 1) * plan.width - plan.lead)}"
        for column, count in enumerate(load)
    )
    return {
        "path": f"M0 100{''.join(steps)}V100z",
        "peak": peak,
        "at": _short(plan, max(load.index(peak) * plan.width - plan.lead, 0)),
    }


def _x(plan: Plan, second: float) -> int:
    return round(_WIDTH * min(max(second / plan.seconds, 0), 1))


def _short(plan: Plan, second: float) -> str:
    local = timezone.localtime(plan.start + timedelta(seconds=second))
    day = f"{local:%m-%d}" if plan.seconds > 7 * 86_400 else WEEKDAYS_ABBR[local.weekday()]
    return f"{day} {local:%H:%M}"
