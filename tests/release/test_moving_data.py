"""`dumpdata` and `loaddata`, between SQLite and the database under test."""

import pytest
from django.core.management import call_command
from django.db import connections
from django.db.utils import ConnectionHandler

from django_cron_jobs.models import Job, JobSchedule

from . import history
from .tables import APP, MODELS, contents


@pytest.fixture
def sqlite(db, tmp_path):
    """The alias of another database, migrated and empty."""
    settings = {"ENGINE": "django.db.backends.sqlite3", "NAME": tmp_path / "other.sqlite3"}
    connections["other"] = ConnectionHandler({"default": {}, "other": settings})["other"]
    call_command("migrate", APP, database="other", verbosity=0)
    yield "other"
    connections["other"].close()
    del connections["other"]


def dump(source, file):
    call_command("dumpdata", APP, database=source, format=file.suffix[1:], output=file, verbosity=0)


def move(source, target, file):
    dump(source, file)
    call_command("loaddata", str(file), database=target, verbosity=0)


def empty_the_tables():
    for model in JobSchedule, *MODELS:  # Deleting a schedule can record a skip.
        model.objects.all().delete()


@pytest.mark.parametrize(("extension", "use_tz"), [("json", True), ("jsonl", False)])
def test_data_moves_to_sqlite_and_back_whole(sqlite, settings, tmp_path, extension, use_tz):
    settings.USE_TZ = use_tz
    history.write()
    written = contents("default")
    assert {model for model, _, _ in written} == {model.__name__ for model in MODELS}

    move("default", sqlite, tmp_path / f"there.{extension}")
    assert contents(sqlite) == written

    empty_the_tables()
    settings.USE_TZ, settings.TIME_ZONE = not use_tz, "Asia/Kolkata"
    move(sqlite, "default", tmp_path / f"back.{extension}")
    assert contents("default") == written


def test_new_jobs_are_numbered_after_the_loaded_ones(sqlite, tmp_path):
    loaded = Job.objects.using(sqlite).create(pk=Job.objects.enqueue("echo").pk + 100, name="echo")
    move(sqlite, "default", tmp_path / "jobs.json")
    assert Job.objects.enqueue("echo").pk > loaded.pk


def test_the_documented_steps_move_a_project_that_declares_schedules(db, tmp_path):
    history.write()
    file = tmp_path / "jobs.jsonl"
    call_command("jobs", "prune", "--days=36500")
    dump("default", file)
    written = contents("default")
    empty_the_tables()

    call_command("migrate", verbosity=0)
    assert JobSchedule.objects.count() == len(history.DECLARED_LATER)  # In the way of the dump's.
    JobSchedule.objects.all().delete()
    call_command("loaddata", str(file), verbosity=0)

    assert contents("default") == written
    assert JobSchedule.objects.upsert("new", job_name="echo", cron="@daily").run_count == 0
