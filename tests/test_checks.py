import sys
from types import ModuleType

import django
import pytest
from django.core import checks
from django.core.management import get_commands
from django.db import connections

from django_cron_jobs import register_command
from django_cron_jobs.handlers import registry

BACKEND = "django_cron_jobs.backend.CronJobsBackend"


def problems():
    """No test here has database access, so a check that queried would fail it."""
    found = checks.run_checks(tags=["cron_jobs"])
    assert all(message.hint for message in found)
    return {message.id.removeprefix("django_cron_jobs."): str(message) for message in found}


def only(check_id):
    assert problems().keys() == {check_id}
    return problems()[check_id]


@pytest.fixture
def load(settings):
    """Starts the project again, with these apps in front and these declarations."""
    apps = settings.INSTALLED_APPS

    def load(*extra_apps, declaring=()):
        usual = {"name": "nightly", "job_name": "echo", "cron": "@daily"}
        settings.SANDBOX_SCHEDULES = [usual | changes for changes in declaring]
        settings.INSTALLED_APPS = [*extra_apps, *apps]

    return load


def test_a_sound_project_has_no_problems(load):
    register_command("clearsessions")
    command = {"name": "tidy", "job_name": "clearsessions", "payload": {"args": "-v 2"}}

    load(declaring=[{}, {}, command])

    assert problems() == {}


@pytest.mark.parametrize(
    ("declarations", "check_id", "words"),
    [
        ([{"job_name": "ehco"}], "W002", "Did you mean 'echo'?"),
        ([{"job_name": "clearsessions"}], "W002", "Call register_command('clearsessions')"),
        ([{"job_name": "add", "payload": {"b": 2}}], "E003", "missing a required argument: 'a'"),
        ([{"job_name": "check", "payload": {"deploy": True}}], "E003", '{"args": '),
        ([{}, {"cron": "@hourly"}], "E002", "'nightly' is declared twice"),
        ([{"cron": "0 0 0 1 1 * 2020"}], "W001", "has passed"),
    ],
)
def test_a_declaration_that_cannot_work(load, declarations, check_id, words):
    register_command("check")

    load(declaring=declarations)

    assert words in only(check_id)


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ({"MAX_ATEMPTS": 1}, "Did you mean 'MAX_ATTEMPTS'?"),
        ({"TIMEOUT": "1h"}, "not a number of seconds"),
        ({"API_AUTHENTICATOR": "nowhere.allow"}, "cannot be imported"),
        ({"API_AUTHENTICATOR": "os.sep"}, "cannot be called"),
    ],
)
def test_a_bad_setting(settings, setting, words):
    settings.CRON_JOBS = setting

    assert words in only("E001")


def test_a_command_that_does_not_exist():
    register_command("clear_sessions")

    assert "Did you mean 'clearsessions'?" in only("E004")


@pytest.mark.skipif(django.VERSION >= (6, 0), reason="Only Django 5.2 lacks django.tasks")
def test_the_tasks_backend_says_which_django_it_needs(settings):
    settings.TASKS = {"default": {"BACKEND": BACKEND}}

    assert "needs Django 6.0" in only("E005")
    with pytest.raises(django.core.exceptions.ImproperlyConfigured, match=r"Django 6\.0"):
        import django_cron_jobs.backend  # noqa: F401


@pytest.mark.parametrize("name", [":memory:", "file:shop?mode=memory&cache=shared"])
def test_an_in_memory_database(monkeypatch, name):
    monkeypatch.setattr(connections["default"], "vendor", "sqlite")
    monkeypatch.setitem(connections["default"].settings_dict, "NAME", name)

    assert "in-memory" in only("W003")


@pytest.mark.parametrize(
    ("base", "expected"),
    [
        ("django.core.management import BaseCommand", {"W004"}),
        ("django_cron_jobs.management.commands.runjobs import Command", set()),
    ],
)
def test_another_apps_runjobs_is_reported_unless_it_extends_ours(load, make_app, base, expected):
    source = f"from {base} as Base\nclass Command(Base): ..."

    load(make_app("rival", {"management/commands/runjobs.py": source}))

    assert get_commands()["runjobs"] == "rival"
    assert problems().keys() == expected


def test_another_librarys_jobs_module_registers_nothing(load, make_app):
    before = set(registry.handlers)

    load(make_app("rival", {"jobs.py": "def job(f): return f\n@job\ndef theirs(): ..."}))

    assert "rival.jobs" in sys.modules
    assert (set(registry.handlers), problems()) == (before, {})


def test_a_packages_jobs_module_for_an_absent_library_is_passed_over(load, make_app):
    load(make_app("rival", {"jobs.py": "from absent_rq import job"}, folder="site-packages"))

    assert "rival.jobs was passed over" in only("W005")


@pytest.mark.parametrize(
    ("folder", "source"),
    [("project", "import absent"), ("site-packages", "import absent, django_cron_jobs")],
)
def test_a_jobs_module_that_may_hold_handlers_must_import(load, make_app, folder, source):
    with pytest.raises(ModuleNotFoundError, match="absent"):
        load(make_app("rival", {"jobs.py": source}, folder=folder))


def test_psycopg2_is_refused_only_where_it_reads_local_time(monkeypatch):
    monkeypatch.setattr(connections["default"], "Database", ModuleType("psycopg2"))
    assert not problems()

    # USE_TZ=False, or a TIME_ZONE in DATABASES, gives a connection such a zone.
    monkeypatch.setattr(connections["default"], "timezone_name", "America/Chicago")
    assert "Install psycopg 3" in only("E006")
