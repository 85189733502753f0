"""The migrations, and what each release stored: every later version must run it."""

import json
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from functools import partial
from pathlib import Path
from unittest import mock

import pytest
from django.core.management import call_command
from django.db import connection, connections, transaction
from django.db.migrations.loader import MigrationLoader

from django_cron_jobs import JobConflict, signals
from django_cron_jobs.db.dialects import dialect_of
from django_cron_jobs.engine.jobs import rescue
from django_cron_jobs.handlers import payloads
from django_cron_jobs.models import DeadLetter, Job, JobAttempt, JobSchedule
from django_cron_jobs.monitoring import late_schedules
from django_cron_jobs.monitoring.alerts import Alerts
from django_cron_jobs.testing import TickReport, drain
from django_cron_jobs.util import clock
from tests.fleet import wait_until
from tests.schedules import at, upsert

from . import history
from .tables import APP, MODELS, exactly

FIRST, SECOND = "0001_initial", "0002_second_release"
RENAMED = {
    "hold": "blockedgroup",
    "start": "ratelimitevent",
    "turnstile": "limitlock",
    "turn": "version",
    "rule": "keying",
    "owed_since": "unmet_since",
    "timed_from": "retimed_at",
    "turn_guard": "catch_up_guard",
    "turn_job_id": "catch_up_job_id",
    "subjects": "names",
}


@pytest.fixture
def migrate(transactional_db):
    """Moves the app to a migration, or to the newest, where the test also leaves it."""

    def migrate(*target):
        call_command("migrate", APP, *target, verbosity=0)

    yield migrate
    migrate()


def our_tables():
    return {name for name in connection.introspection.table_names() if name.startswith(APP)}


def test_the_migrations_run_backwards_to_zero_and_forwards_again(migrate):
    history.write()
    migrate("zero")
    assert our_tables() == set()

    migrate()
    assert our_tables() == {model._meta.db_table for model in MODELS}
    holder = Job.objects.enqueue("echo", unique_key="once")
    assert Job.objects.enqueue("echo", unique_key="once") == holder
    assert drain() == TickReport(claimed=1, completed=1)


def test_what_the_first_release_stored_is_upgraded_whole_and_runs(migrate, time_machine):
    time_machine.move_to(history.START + timedelta(hours=2), tick=False)
    # One test in steps, because migrating is slow on MySQL.
    check_that_it_is_upgraded_whole(migrate, FIRST)
    check_that_it_has_every_state()
    check_that_its_guards_hold()
    check_that_a_redeploy_keeps_what_operators_did()
    check_that_its_jobs_finish()
    check_that_its_dead_letters_replay()
    time_machine.shift(timedelta(hours=24))
    check_that_its_schedules_fire()


def test_what_the_second_release_stored_is_upgraded_whole_and_runs(migrate, time_machine, listen):
    time_machine.move_to(history.START + timedelta(minutes=110, seconds=20), tick=False)
    check_that_it_is_upgraded_whole(migrate, SECOND)
    assert [each.name for each in late_schedules.late()] == ["late"]
    heard = listen(signals.alert_raised)
    Alerts("w").review(clock.now())
    assert [each["kind"] for each in heard] == ["lagging_queues"]  # The only one that is new.

    before = list(JobSchedule.objects.order_by("pk").values())
    history.deploy(history.DECLARED_LATER, "web-1:8:same")
    assert list(JobSchedule.objects.order_by("pk").values()) == before
    changed = history.WINDOWED | {"description": "New"}
    history.deploy(history.DECLARED_LATER | {"windowed": changed}, "web-1:9:changed")
    edited = JobSchedule.objects.get(name="windowed")
    assert (edited.description, edited.jitter, edited.start_within) == ("New", 30, 3600)
    typed = Job.objects.get(unique_key="typed")
    assert payloads.restore(typed.payload, typed.payload_types) == history.TYPED

    rescue.rescue_orphans(clock.now())
    assert Job.objects.get(unique_key="printing").history.get().output == "Page 3\n"
    with history.limited_handler():
        drain()
        waiting = Job.objects.filter(status="pending").values_list("name", "queue")
        assert set(waiting) == {("charge", "default"), ("echo", "mail"), ("echo", "forever")}
        time_machine.move_to(history.START + timedelta(hours=23), tick=False)
        drain()
        time_machine.shift(timedelta(hours=1, minutes=1))
        drain()

    waiting = Job.objects.filter(status__in=["scheduled", "pending"])
    assert [job.unique_key for job in waiting] == ["held for ever"]
    assert [each.outcome for each in typed.history.all()] == ["snoozed", "completed"]
    completed = Job.objects.filter(status="completed").order_by("id")
    books, ledger = (completed.filter(schedule_name=name) for name in ("books", "ledger"))
    assert [job.scheduled_for.day for job in books] == [29, 30, 31, 2]
    assert [job.scheduled_for.minute for job in ledger] == [46, 47, 48, 49, 50]
    assert {job.schedule_name for job in completed} >= {"once", "resting", "windowed"}


def test_due_times_from_before_the_upgrade_make_nothing_late(migrate, time_machine):
    time_machine.move_to(at("08:00"), tick=False)
    upsert(missed_run_policy="skip")
    migrate(FIRST)
    time_machine.move_to(at("12:00", day=20), tick=False)
    migrate()

    assert late_schedules.late() == []
    assert drain() == TickReport(scheduled=1)
    assert late_schedules.late() == []
    time_machine.move_to(at("09:01", day=22), tick=False)
    assert [each.since for each in late_schedules.late()] == [at("09:00", day=21)]


def test_the_upgrade_does_not_rewrite_the_jobs_table(migrate):
    history.write()
    migrate(SECOND)
    before = storage_of_jobs()

    migrate()

    assert storage_of_jobs() == before


def test_the_upgrade_writes_only_to_the_database_that_it_migrates(migrate, settings):
    migrate(SECOND)
    then = MigrationLoader(connection).project_state((APP, SECOND)).apps
    then.get_model(APP, "Alert").objects.create(kind="dead_letters", subjects=[], version=1)
    settings.DATABASE_ROUTERS = [mock.Mock(["db_for_write"], db_for_write=lambda *_, **__: "other")]

    try:
        migrate("0004_data")
    finally:
        settings.DATABASE_ROUTERS = []

    assert (APP, "0004_data") in MigrationLoader(connection).applied_migrations


def storage_of_jobs():
    """A number that changes whenever the table is copied."""
    table = Job._meta.db_table
    if connection.vendor == "mysql":
        listing = "innodb_sys_tables" if connection.mysql_is_mariadb else "innodb_tables"
        name = f"CONCAT(DATABASE(), '/{table}')"
        sql = f"SELECT table_id FROM information_schema.{listing} WHERE name = {name}"
    elif connection.vendor == "postgresql":
        sql = f"SELECT pg_relation_filenode('{table}')"
    else:
        sql = f"SELECT rootpage FROM sqlite_master WHERE name = '{table}'"
    [(number,)] = dialect_of(connection).execute(sql)
    return number


def test_the_indexes_can_be_built_again_after_an_interruption(migrate):
    def indexes():
        with connection.cursor() as cursor:
            return connection.introspection.get_constraints(cursor, Job._meta.db_table)

    before = indexes()
    migrate("0004_data", "--fake")

    migrate()

    assert indexes() == before


@pytest.mark.skipif(connection.vendor != "postgresql", reason="Only it builds them concurrently")
def test_jobs_can_be_enqueued_while_an_index_is_built(migrate):
    def in_a_thread(function):
        try:
            return function()
        finally:
            connections.close_all()

    def is_building():
        dialect_of(connection).execute("SELECT pg_stat_clear_snapshot()")
        waiting = "datname = current_database() AND wait_event_type = 'Lock'"
        sql = f"SELECT 1 FROM pg_stat_activity WHERE {waiting} AND query LIKE 'CREATE INDEX%'"
        return dialect_of(connection).execute(sql)

    migrate("0004_data")
    with ThreadPoolExecutor() as threads:
        with transaction.atomic():  # The build has to wait for this writer.
            Job.objects.enqueue("echo")
            building = threads.submit(in_a_thread, migrate)
            wait_until(is_building)
            threads.submit(in_a_thread, partial(Job.objects.enqueue, "echo")).result(timeout=20)
        building.result()

    assert drain().completed == 2


def check_that_it_is_upgraded_whole(migrate, migration):
    dump = Path(__file__).with_name(f"dump_{migration[:4]}.jsonl")
    migrate(migration)
    models_as_they_were = MigrationLoader(connection).project_state((APP, migration)).apps
    with mock.patch("django.core.serializers.python.apps", models_as_they_were):
        call_command("loaddata", str(dump), verbosity=0)
    migrate()

    dumped = [json.loads(line) for line in dump.read_bytes().splitlines()]
    expected = as_stored_today(dumped)
    models = {model._meta.model_name: model for model in MODELS}
    assert sum(model.objects.count() for model in MODELS) == len(expected)
    for (model, pk), fields in expected.items():
        row = models[model].objects.get(pk=pk)
        for name, value in fields.items():
            field = row._meta.get_field(name)
            stored = getattr(row, field.attname)
            assert exactly(stored) == exactly(field.to_python(value)), f"{name} of {row}"


def as_stored_today(dumped):
    """Every value of a dump, by the model, primary key and field in which it must now be."""
    rows, cursor = {}, None
    for entry in dumped:
        model = entry["model"].removeprefix(f"{APP}.")
        fields = {RENAMED.get(name, name): value for name, value in entry["fields"].items()}
        fields.pop("firing_token", None)  # It meant nothing after its own transaction.
        if extra := fields.pop("declared_extra", None):
            fields["declared"] |= extra
        if model == "schedulestats" and not fields.pop("covered_as_of", None):
            fields["covered_until"] = fields["last_success_at"]
        if details := fields.pop("details", None):
            fields.update(names=details["names"], unmailed=details["unmailed"])
        elif entry["pk"] == "dead_letters":
            fields["names"] = ["echo"]  # The first release left them to be read from the jobs.
        if model == "bookmark":
            cursor = fields["job_id"]
        else:
            rows[RENAMED.get(model, model), entry["pk"]] = fields
    for (model, _), fields in rows.items():
        if model == "worker":
            fields["prune_cursor"] = cursor
    return rows


def check_that_it_has_every_state():
    assert {job.status for job in Job.objects.all()} == set(Job.Status.values)
    outcomes = {each.outcome for each in JobAttempt.objects.all()}
    assert outcomes == set(JobAttempt.Outcome.values) - {"snoozed", "skipped"}


def check_that_its_guards_hold():
    assert not Job.objects.enqueue("echo", unique_key="pending").created
    with pytest.raises(JobConflict):
        JobSchedule.objects.trigger("slow")


def check_that_a_redeploy_keeps_what_operators_did():
    before = list(JobSchedule.objects.order_by("pk").values())
    history.deploy(history.DECLARED, "web-1:8:same")
    assert list(JobSchedule.objects.order_by("pk").values()) == before

    changed = {name: each | {"description": "New"} for name, each in history.DECLARED.items()}
    history.deploy(changed, "web-1:9:changed")
    edited, paused = (JobSchedule.objects.get(name=name) for name in ("edited", "paused"))
    assert (edited.description, edited.cron, edited.max_attempts) == ("New", "0 9 * * *", 1)
    assert (paused.description, paused.enabled) == ("New", False)


def check_that_its_jobs_finish():
    running = Job.objects.get(status="processing")
    rescue.rescue_orphans(clock.now())
    assert drain() == TickReport(claimed=6, completed=6)
    assert [attempt.outcome for attempt in running.history.all()] == ["lost", "completed"]
    assert exactly(Job.objects.get(unique_key="pending").result) == exactly(history.AWKWARD)


def check_that_its_dead_letters_replay():
    assert DeadLetter.objects.unresolved().replay() == 4
    assert drain() == TickReport(claimed=4, completed=4)
    attempts = Job.objects.get(unique_key="dead").history.values_list("number", "outcome")
    assert list(attempts) == [(1, "failed"), (2, "completed")]


def check_that_its_schedules_fire():
    assert drain() == TickReport(scheduled=3, claimed=3, completed=3)
    assert {each.name: (each.run_count, each.fail_count) for each in JobSchedule.objects.all()} == {
        "nightly": (2, 0),
        "edited": (3, 1),
        "slow": (2, 0),
        "finished": (1, 0),
        "paused": (0, 0),
        "retired": (0, 0),
        "broken": (0, 0),
    }
