"""Declarations in `AppConfig.ready`, in real processes."""

import sqlite3
from contextlib import closing

import pytest
from django.core.management import call_command

from django_cron_jobs.models import JobSchedule
from tests.schedules import apps_loading, upsert

NIGHTLY = {"name": "nightly", "job_name": "echo", "cron": "0 9 * * *"}


@pytest.fixture
def empty(tmp_path):
    return {"ENGINE": "django.db.backends.sqlite3", "NAME": str(tmp_path / "empty.db")}


def quietly(fleet, *command, **options):
    process = fleet.manage(
        *command, "--verbosity=0", schedules=[NIGHTLY], env={"PYTHONWARNINGS": "error"}, **options
    )
    assert (process.finish(), process.output) == (0, "")


def names_in(database):
    with closing(sqlite3.connect(database["NAME"])) as connection:
        return connection.execute("SELECT name FROM django_cron_jobs_jobschedule").fetchall()


def test_migrate_writes_declarations_only_once_their_table_exists(fleet, empty):
    quietly(fleet, "migrate", "contenttypes", database=empty)
    quietly(fleet, "migrate", "django_cron_jobs", database=empty)
    assert names_in(empty) == [("nightly",)]

    quietly(fleet, "migrate", "django_cron_jobs", "zero", database=empty)


def test_collectstatic_needs_no_database(fleet, empty, tmp_path):
    unreachable = empty | {"NAME": str(tmp_path / "no" / "such" / "folder.db")}

    quietly(fleet, "collectstatic", database=unreachable, STATIC_ROOT=str(tmp_path / "static"))

    assert (tmp_path / "static" / "admin").is_dir()


def test_a_projects_tests_leave_its_real_database_untouched(fleet, empty, tmp_path):
    (tmp_path / "test_declared.py").write_text(
        "from django.test import TestCase\n"
        "from django_cron_jobs.models import JobSchedule\n"
        "class Declared(TestCase):\n"
        "    def test_it(self):\n"
        "        self.assertEqual(JobSchedule.objects.get().name, 'nightly')\n"
    )

    tests = fleet.manage("test", str(tmp_path), database=empty, schedules=[NIGHTLY])

    assert tests.finish() == 0
    assert "Ran 1 test" in tests.output
    assert not (tmp_path / "empty.db").exists()


def test_flush_writes_no_declarations(transactional_db):
    with apps_loading():
        upsert()

    call_command("flush", interactive=False)

    assert not JobSchedule.objects.exists()


def test_times_that_have_passed_warn_and_do_not_stop_the_worker(fleet):
    worker = fleet.run_once(schedules=[NIGHTLY | {"cron": "0 0 9 * * * 2020"}])

    assert "django_cron_jobs.W001" in worker.output
    assert JobSchedule.objects.get().finished


def test_a_broken_jobs_module_fails_at_start_up_with_the_cause(fleet, tmp_path):
    (tmp_path / "shop").mkdir()
    (tmp_path / "shop" / "jobs.py").write_text("import a_missing_library\n")

    worker = fleet.start(f"--pythonpath={tmp_path}", INSTALLED_APPS=["django_cron_jobs", "shop"])

    assert worker.finish() == 1
    assert "No module named 'a_missing_library'" in worker.output
