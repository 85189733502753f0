"""The subcommands list, show, enable, disable, backfill, next and upcoming."""

import json
from argparse import Namespace
from datetime import datetime
from functools import partial

from django.core.exceptions import ObjectDoesNotExist
from django.utils import timezone

from ..cron import Timetable
from ..db.transactions import write_transaction
from ..engine.schedules import backfill as backfills
from ..engine.schedules.catch_up import WaitingTimes
from ..engine.schedules.runs import unsaved_run
from ..exceptions import InvalidScheduleError
from ..models import Job, JobSchedule
from ..monitoring import agenda, documents, late_schedules, lookups, stats, wait_reasons
from ..monitoring.schedule_states import State, state_of
from ..util import clock, durations
from . import arguments, jobs
from .console import Console, Exit, time_text

_RECENT_RUNS = 10


def list_all(console: Console, options: Namespace) -> None:
    schedules = list(stats.schedules().order_by("name"))
    console.document([documents.schedule(each) for each in schedules])
    if not schedules:
        console.line("There are no schedules. Those declared in code are written by migrate.")
        return
    heading = "NAME", "CRON", "ZONE", "STATE", "NEXT RUN", "LAST RESULT", "RUNS", "FAILED"
    console.table([heading, *map(_row, schedules)])


def _row(schedule: JobSchedule) -> tuple[object, ...]:
    when = schedule.cron, schedule.timezone, _state(schedule), _next_run(schedule)
    return schedule.name, *when, schedule.last_result, schedule.run_count, schedule.fail_count


def show(console: Console, options: Namespace) -> None:
    try:
        schedule = lookups.schedule(options.name)
    except ObjectDoesNotExist:
        if not options.name.strip().removeprefix("#").isdecimal():
            raise
        jobs.show(console, lookups.job(arguments.job_id(options.name)), as_json=options.json)
        return
    runs = Job.objects.filter(schedule=schedule).defer(*Job.LARGE_COLUMNS).order_by("-id")
    recent = list(runs[:_RECENT_RUNS])
    document = documents.schedule_in_full(schedule)
    regular, to_backfill, total, _ = WaitingTimes.of(schedule)
    console.document(document | {"recent_runs": documents.jobs(recent)})
    local = partial(_in_its_zone, schedule)
    console.table(
        [
            ("Schedule", schedule.name),
            ("Description", schedule.description or None),
            ("Job", schedule.job_name),
            ("Payload", json.dumps(document["payload"], ensure_ascii=False)),
            ("Cron", f"{schedule.cron} in {schedule.timezone}"),
            *_if_set(
                ("Starts at", local(schedule.starts_at)),
                ("Ends at", local(schedule.ends_at)),
                ("Jitter", schedule.jitter and durations.spell(schedule.jitter)),
                ("Calendar", schedule.calendar),
                ("On a day off", schedule.calendar and schedule.on_day_off),
            ),
            ("State", f"{_state(schedule)} {schedule.last_error}"),
            *_if_set(
                ("Paused until", local(schedule.paused_until)),
                ("Waiting times", len(regular)),
                ("Backfill", total and f"{total - len(to_backfill)} of {total} begun"),
            ),
            *(("Late", f"{each}. {each.remedy}") for each in late_schedules.explain([schedule])),
            ("Next run", _next_run(schedule)),
            ("Last success", local(schedule.last_success_at)),
            ("Runs", f"{schedule.run_count}, of which {schedule.fail_count} failed"),
        ]
    )
    if recent:
        console.line()
        rows: list[tuple[object, ...]] = [("JOB", "DUE", "STATUS", "TOOK", "ERROR")]
        for job in recent:
            took = durations.rounded(job.duration) or None
            rows.append((job.pk, local(job.first_due), job.status, took, jobs.error(job)))
        console.table(rows)


def _if_set(*rows: tuple[str, object]) -> list[tuple[str, object]]:
    return [row for row in rows if row[1]]


def set_enabled(console: Console, options: Namespace) -> None:
    until = arguments.deadline(vars(options).get("until"))
    name, enabled = lookups.schedule(options.name).name, options.subcommand == "enable"
    try:
        schedule = JobSchedule.objects.set_enabled(name, enabled, until=until)
    except InvalidScheduleError as error:
        raise Exit.REFUSED.because(f"The schedule must be corrected first. {error}") from None
    console.document(documents.schedule_in_full(schedule))
    next_run = _next_run(schedule)
    sequel = f" Its next run is on {time_text(next_run)}." if next_run else ""
    end = f" until {time_text(timezone.localtime(until))}" if until else ""
    console.line(f"{schedule.name} is {_state(schedule)}{end}.{sequel}")


def backfill(console: Console, options: Namespace) -> None:
    name, bounds = lookups.schedule(options.name).name, (options.start, options.end)
    if any([*bounds, options.dry_run]) if options.stop else not all(bounds):
        raise Exit.BAD_INPUT.because("Give either START and END, or --stop.")
    if options.stop:
        count = JobSchedule.objects.stop_catching_up(name)
        console.line(f"Stopped, with {count} time(s) not run." if count else "No time was waiting.")
    else:
        count = _begin_backfill(console, name, (*bounds, options.again), options.dry_run)
    console.document({"count": count})


def _begin_backfill(console: Console, name: str, asked: tuple[str, str, bool], dry: bool) -> int:
    schedules = JobSchedule.objects.all()
    with write_transaction(schedules.db):
        plan = backfills.plan(schedules.select_for_update(), name, *asked)
        if not dry:
            backfills.begin(plan)
    schedule, times = plan.schedule, plan.times
    console.table((_in_its_zone(schedule, each),) for each in times)
    if not times:
        why_not = (
            "" if plan.resumable else ": each due time has run or is waiting to, or there is none"
        )
        console.line(f"Nothing to run{why_not}.")
    elif dry:
        console.line(f"Without --dry-run, workers would run these {len(times)} time(s).")
    else:
        console.line(f"Workers will run these {len(times)} time(s). `jobs show` has the progress.")
    if plan.warning:
        console.note(plan.warning)
    if times and (why := wait_reasons.why_waiting(unsaved_run(schedule))):
        console.note(f"The first job has to wait: {why}.")
    return len(times)


def next_times(console: Console, options: Namespace) -> None:
    timetable = Timetable.parse(options.cron, options.timezone, options.starts_at)
    timetable = timetable.with_calendar(options.calendar, options.on_day_off)
    instants = [*map(timetable.moved, timetable.upcoming(clock.now(), options.count))]
    if not instants:
        why = "has passed or falls on a day off" if timetable.calendar else "has already passed"
        raise Exit.FAILED.because(f"Every time in {timetable.expression!r} {why}.")
    local = [instant.astimezone(timetable.zone) for instant in instants]
    times = [each.isoformat() for each in local]
    console.document({"cron": timetable.expression, "timezone": timetable.timezone, "next": times})
    in_utc = timetable.timezone == "UTC"
    console.table(zip(local) if in_utc else zip(local, instants, strict=True))


def upcoming(console: Console, options: Namespace) -> None:
    start, end = agenda.read_span(options.start, options.end, timezone.get_current_timezone())
    firings, following, unreadable = agenda.upcoming(start, end, options.limit)
    console.document(documents.upcoming(firings))
    zone = timezone.get_current_timezone()
    if firings:
        console.table([("AT", "SCHEDULE"), *((at.astimezone(zone), name) for at, name in firings)])
    else:
        span = (time_text(each.astimezone(zone)) for each in (start, end))
        console.line("No schedule fires from {} to {}.".format(*span))
    if following:
        console.note(
            f"Only the first {len(firings):,} are listed. The rest begin at "
            f"{time_text(following.at.astimezone(zone))}: see --from and --limit."
        )
    if unreadable:
        console.note(f"Left out, as invalid or for lack of a calendar: {', '.join(unreadable)}")


def _state(schedule: JobSchedule) -> str:
    state = state_of(schedule)
    if state != State.BROKEN and late_schedules.late_since(schedule):
        return "late"
    return "enabled" if state in (State.ACTIVE, State.OVERDUE, State.UNARMED) else state.value


def _next_run(schedule: JobSchedule) -> datetime | None:
    return _in_its_zone(schedule, schedule.next_run_at if schedule.is_active else None)


def _in_its_zone(schedule: JobSchedule, instant: datetime | None) -> datetime | None:
    """Convert to the schedule's zone, in which backfill reads times. A broken one has no zone."""
    timetable = schedule.timetable
    return instant.astimezone(timetable.zone) if instant and timetable else instant
