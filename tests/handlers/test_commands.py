import sys
from datetime import UTC, datetime, timedelta

import pytest
from django.conf import settings
from django.contrib.sessions.models import Session

from django_cron_jobs import register_command
from django_cron_jobs.handlers import registry
from django_cron_jobs.models import Job, JobSchedule
from django_cron_jobs.testing import tick
from tests.shop import APPS_WITH_SHOP


@pytest.fixture
def run(db, install_shop):
    install_shop()

    def run(payload):
        job = Job.objects.enqueue("errand", payload)
        tick()
        job.refresh_from_db()
        return job

    return run


def test_a_scheduled_command_does_its_work(db):
    register_command("clearsessions")
    Session.objects.create(session_key="old", expire_date=datetime(2020, 1, 1, tzinfo=UTC))
    schedule = JobSchedule.objects.upsert("tidy", job_name="clearsessions", cron="@daily")

    assert tick(schedule.next_run_at).completed == 1
    assert not Session.objects.exists()


@pytest.mark.parametrize(
    "args",
    [
        ["a b", "$HOME;", "--times", "2"],
        ["a b", "$HOME;", "--times", 2],
        " 'a b'  '$HOME'\\; --times=2",
    ],
)
def test_arguments_come_as_a_list_or_as_a_pasted_line_and_output_is_kept(run, args):
    job = run({"args": args})

    assert job.status == "completed"
    assert job.history.get().output == "['a b', '$HOME;', 'a b', '$HOME;']\na warning\n"


def test_exit_status_zero_is_success(run):
    assert run({"args": "--exit 0"}).status == "completed"


@pytest.mark.parametrize(
    ("args", "error"),
    [
        ("--refuse", "CommandError: the shop is shut"),
        ("--exit 3", "SystemExit: exit status 3"),
        ("--exit 'no stock'", "SystemExit: no stock"),
        ("--tmies 2", "unrecognized arguments: --tmies"),
        ("--ask once", "nobody to answer"),
        ("--ask until-answered", "nobody to answer"),
        ("--ask password", "nobody to answer"),
    ],
)
def test_a_failure_is_a_dead_letter_after_one_attempt(run, args, error):
    keyboard = sys.stdin

    job = run({"args": args})

    assert (job.status, job.attempts) == ("failed", 1)
    assert error in job.last_error
    assert sys.stdin is keyboard


def test_a_failure_points_at_the_commands_own_line(run):
    assert run({"args": "--ask once"}).error_place.startswith("commands/errand.py:")


@pytest.mark.parametrize(
    ("payload", "problem"),
    [
        ({"verbosity": 2}, 'is not like {"args": '),
        ({"args": {"times": 2}}, "not a list of words"),
        ({"args": ["--times", None]}, "None in args is not a string or a number"),
        ({"args": "--times 2 >> errand.log 2>&1"}, "'>>' in args needs a shell"),
        ({"args": '"a; b" $(date)'}, "'$' in args needs a shell"),
        ({"args": "'unclosed"}, "No closing quotation"),
    ],
)
def test_a_payload_of_the_wrong_shape_is_explained_and_runs_nothing(run, payload, problem):
    job = run(payload)

    assert problem in job.last_error
    assert job.history.get().output == ""


def test_arguments_cannot_import_anything(run, tmp_path):
    (tmp_path / "planted.py").write_text("")

    job = run({"args": ["--pythonpath", str(tmp_path), "--settings", "planted"]})

    assert job.status == "failed"
    assert "planted" not in sys.modules
    assert str(tmp_path) not in sys.path


@pytest.mark.parametrize(
    "args",
    ["--settings=staging", "now --settings staging", "--pythonpath /no", "--configuration=Staging"],
)
def test_a_command_for_other_settings_fails_for_good_without_running(run, args, monkeypatch):
    monkeypatch.setenv("DJANGO_CONFIGURATION", "Live")
    job = Job.objects.enqueue("errand", {"args": args}, max_attempts=3)

    tick()

    job.refresh_from_db()
    assert (job.status, job.attempts) == ("failed", 1)
    assert "not the worker's" in job.last_error
    assert job.history.get().output == ""


def test_a_command_may_name_the_workers_own_settings(run):
    args = ["--settings", settings.SETTINGS_MODULE or "tests.settings", "--pythonpath", sys.path[0]]

    assert run({"args": args}).status == "completed"


FOR_EACH_TENANT = """
import sys
from django.core.management import BaseCommand, CommandError, load_command_class

class Command(BaseCommand):
    def run_from_argv(self, argv):
        try:
            for tenant in "ab":
                command = load_command_class("tests.shop", argv[2])
                command.run_from_argv([argv[0], *argv[2:], tenant])
        except CommandError:
            sys.exit(1)
"""


@pytest.mark.parametrize(
    ("args", "error", "output"),
    [
        ("--times 2", "", "['a', 'a']\na warning\n['b', 'b']\na warning\n"),
        ("--refuse", "CommandError: the shop is shut", "['a']\na warning\n"),
        ("--exit 3", "SystemExit: exit status 3", "['a']\na warning\n"),
        ("--tmies", "unrecognized arguments: --tmies", ""),
    ],
)
def test_a_command_that_reads_its_own_command_line_runs_as_from_a_shell(
    run, settings, make_app, args, error, output
):
    app = make_app("tenants", {"management/commands/each.py": FOR_EACH_TENANT})
    settings.INSTALLED_APPS = [*settings.INSTALLED_APPS, app]
    job = register_command("each").enqueue(args=f"errand {args}")

    tick()

    job.refresh_from_db()
    assert job.status == ("failed" if error else "completed")
    assert error in (job.last_error or "")
    assert job.history.get().output == output


def test_a_command_that_is_not_registered_never_runs(db):
    job = Job.objects.enqueue("clearsessions")

    report = tick(job.run_at + timedelta(days=1))

    job.refresh_from_db()
    assert (report.claimed, job.status, job.error_type) == (0, "failed", "UnknownJob")


def test_options_apply_and_the_command_can_be_enqueued(db):
    check = register_command("check", queue="ops", max_attempts=4)

    job = check.enqueue(args=["--tag", "models"])

    assert (job.name, job.queue, job.payload) == ("check", "ops", {"args": ["--tag", "models"]})
    assert registry.resolve_options("check").max_attempts == 4


def test_under_a_worker_output_is_kept_and_prompts_fail(fleet):
    said, asked, asked_secretly = (
        Job.objects.enqueue("errand", {"args": args})
        for args in ("héllo", "--ask until-answered", "--ask password")
    )

    fleet.run_once(INSTALLED_APPS=APPS_WITH_SHOP)

    assert said.history.get().output == "['héllo']\na warning\n"
    for job in asked, asked_secretly:
        job.refresh_from_db()
        assert (job.status, job.attempts, job.error_type) == ("failed", 1, "EOFError")
