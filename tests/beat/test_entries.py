"""What an entry or a row carries besides its times."""

import sys
from datetime import UTC, datetime, timedelta
from types import ModuleType

import pytest
from celery import Celery
from celery.beat import BeatLazyFunc, Scheduler
from celery.schedules import crontab
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django_celery_beat import models as beat
from django_celery_beat.schedulers import ModelEntry

from django_cron_jobs.celery import register_task
from django_cron_jobs.models import Job, JobSchedule
from django_cron_jobs.testing import drain
from tests.cli.test_subcommands import jobs

START, END = datetime(2090, 1, 1, 8, 5, tzinfo=UTC), datetime(2091, 1, 1, tzinfo=UTC)


def row(name, **columns):
    if not columns.keys() & {"crontab", "clocked", "solar"}:
        columns["interval"] = beat.IntervalSchedule.objects.create(every=2, period="hours")
    return beat.PeriodicTask.objects.create(name=name, task="shop.sync", **columns)


def clocked(name, time, **columns):
    time = beat.ClockedSchedule.objects.create(clocked_time=time)
    return row(name, clocked=time, one_off=True, **columns)


def test_a_row_keeps_its_arguments_routing_window_and_pause(imported):
    routing = {"queue": "mail", "exchange": "x", "routing_key": "k", "priority": 0}
    given = {"args": '[1, "é"]', "kwargs": '{"full": false}', "headers": '{"a": 1}'}
    row("a", **routing, **given, start_time=START, expires=END, enabled=False, description="Why")
    row("b", expire_seconds=60)

    schedules, left, _ = imported("--apply")

    assert left == {}
    assert schedules["a"] == {
        "job_name": "shop.sync",
        "cron": "@every 2h",
        "timezone": "Europe/Berlin",
        "payload": {"args": [1, "é"], "kwargs": {"full": False}, "headers": {"a": 1}}
        | routing
        | {"expires": END.isoformat()},
        "starts_at": START.isoformat(),
        "ends_at": END.isoformat(),
        "description": "Why",
        "enabled": False,
    }
    assert (schedules["b"]["payload"], schedules["b"]["start_within"]) == ({"expires": 60}, 60)
    assert JobSchedule.objects.set_enabled("a", True).next_run_at == START


def test_a_clocked_row_fires_once_at_its_time(imported):
    register_task("shop.sync")
    clocked("a", START)
    clocked("b", START + timedelta(microseconds=5))

    imported("--apply", "--enable")

    first, second = JobSchedule.objects.order_by("name")
    assert first.timetable.upcoming(datetime.now(UTC), 2) == [START]
    assert timedelta(0) <= second.next_run_at - START <= timedelta(seconds=1)


def test_a_row_that_cannot_move_is_left_and_the_rest_go_on(imported):
    row("fine")
    row("once", one_off=True)
    row("json", args="['single quotes']")
    row("types", kwargs='{"day": {"__type__": "date", "__value__": "2030-01-01"}}')
    row("expired", expires=datetime(2001, 1, 1, tzinfo=UTC))
    row("field", crontab=beat.CrontabSchedule.objects.create(minute="61"))
    row("sun", solar=beat.SolarSchedule.objects.create(event="sunset", latitude=0, longitude=0))
    clocked("past", datetime(2001, 1, 1, tzinfo=UTC))

    schedules, left, _ = imported()

    assert schedules.keys() == {"fine"}
    causes = {"once": "one-off", "json": "args cannot be read", "types": "not JSON", "sun": "sun"}
    causes |= {"expired": "passed", "field": "61", "past": "passed"}
    assert {name: causes[name] in reason for name, reason in left.items()} == dict.fromkeys(
        causes, True
    )


@pytest.mark.parametrize(
    ("more", "cause"),
    [
        ({"args": "no comma"}, "args is not a list"),
        ({"args": [BeatLazyFunc(print)]}, "not JSON"),
        ({"options": {"link": "other"}}, "'link' is not one of"),
        ({"options": {"args": [1]}}, "'args'"),
        ({"queue": "misplaced"}, "the key 'queue'"),
        ({"task": None}, "job_name"),
    ],
)
def test_an_entry_that_would_be_published_differently_is_left(imported, more, cause):
    assert cause in imported(a={"task": "t", "schedule": 60} | more)[1]["a"]


def test_beat_schedule_outranks_its_row_but_for_the_pause(imported):
    row("a", args="[1]", enabled=False)

    schedules, _, notes = imported(a={"task": "t", "schedule": 60, "args": (2,)})

    kept = [schedules["a"][key] for key in ("cron", "payload", "enabled")]
    assert kept == ["@every 1m", {"args": [2]}, False]
    assert "outranks the rows of a" in notes


def test_enable_never_resumes_what_beat_had_paused_and_beats_tables_are_only_read(imported):
    row("on", start_time=START)
    row("off", enabled=False)

    with CaptureQueriesContext(connection) as queries:
        _, _, notes = imported("--apply")
        register_task("shop.sync")
        _, left, _ = imported("--apply", "--enable")

    assert dict(JobSchedule.objects.values_list("name", "enabled")) == {"on": True, "off": False}
    assert left == {}
    assert 'register_task("shop.sync")' in notes
    verbs = {each["sql"].split()[0] for each in queries if "django_celery_beat" in each["sql"]}
    assert verbs == {"SELECT"}


def test_the_code_runs_as_pasted_and_publishes_as_beat_would(app):
    @app.task(name="shop.sync", shared=False)
    def sync(shard, full): ...

    @app.on_after_finalize.connect(weak=False)
    def add_entry(sender, **kwargs):
        sender.add_periodic_task(60, sync.s(3, full=True), name="it's", queue="own", priority=4)

    printed = jobs("import", "celery")
    assert printed.status == 0
    exec(printed.out, {})
    JobSchedule.objects.trigger("it's")
    drain(raise_errors=True)

    with app.connection() as broker, broker.SimpleQueue("own") as queue:
        message = queue.get_nowait()
        message.ack()
    assert (message.headers["task"], message.properties["priority"]) == ("shop.sync", 4)
    assert message.payload[:2] == [[3], {"full": True}]


def test_a_scheduled_task_has_the_headers_that_beat_sends(app, imported):
    entry = ModelEntry(row("nightly", queue="headers", headers='{"a": 1}'), app=app)
    Scheduler(app, lazy=True).apply_async(entry, advance=False)
    publish = register_task("shop.sync")
    imported("--apply", "--enable")

    drain(JobSchedule.objects.get().next_run_at, raise_errors=True)
    publish.enqueue(queue="headers")
    drain(raise_errors=True)

    with app.connection() as broker, broker.SimpleQueue("headers", no_ack=True) as queue:
        theirs, ours, unscheduled = (queue.get_nowait().headers for _ in range(3))
    ids = dict.fromkeys(["id", "root_id"])
    assert ours | ids == theirs | ids
    assert (ours["periodic_task_name"], ours["celery_beat_task"]) == ("nightly", True)
    assert not unscheduled.keys() & {"periodic_task_name", "celery_beat_task"}


def test_app_names_a_module_that_django_has_not_loaded(app, monkeypatch):
    module = ModuleType("elsewhere")
    module.app = Celery("other", set_as_current=False, backend="file:///tmp")
    module.app.conf.beat_schedule = {"a": {"task": "t", "schedule": 60, "kwargs": {"token": "x"}}}
    monkeypatch.setitem(sys.modules, "elsewhere", module)

    found = jobs("import", "celery", "--app", "elsewhere")

    assert 'timezone="UTC"' in found.out
    for said in "__init__.py", "a seems to hold a secret", "no task named t":
        assert said in found.err
    assert 'job_name="celery.backend_cleanup",\n    cron="0 4 * * *"' in found.out
    assert jobs("import", "celery", "--app", "nowhere").status == 2

    register_task("t")
    assert jobs("import", "celery", "--app", "elsewhere", "--apply", "--enable").status == 3
    assert not JobSchedule.objects.get(name="a").enabled


def test_what_a_row_has_no_column_for_is_not_switched_on(imported):
    row("a")
    options = {"queue": "mail", "expires": 30, "countdown": 600}
    entry = {"task": "t", "schedule": timedelta(days=1), "relative": True, "options": options}

    schedules, _, _ = imported(a=entry, b=entry)

    assert (schedules["a"]["cron"], schedules["a"]["payload"]) == ("@every 1d", {"queue": "mail"})
    assert (schedules["b"]["cron"], schedules["b"]["payload"]) == ("0 0 * * *", options)


@pytest.mark.parametrize(("late", "status"), [(3000, "completed"), (4000, "skipped")])
def test_a_missed_run_is_made_up_only_within_the_starting_deadline(app, imported, late, status):
    app.conf.beat_cron_starting_deadline = 3600
    register_task("t")
    entries = {"task": "t", "schedule": crontab(0, 9)}, {"task": "t", "schedule": 60}

    schedules, _, _ = imported("--apply", "--enable", a=entries[0], b=entries[1])
    drain(JobSchedule.objects.get(name="a").next_run_at + timedelta(seconds=late))

    assert Job.objects.get(schedule__name="a").status == status
    assert "start_within" not in schedules["b"]
