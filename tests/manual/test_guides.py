"""Runs the examples in the docs, exactly as they are printed there."""

import django
import pytest
from django.core import checks

from django_cron_jobs.handlers import registry
from django_cron_jobs.importers import code, crontab
from django_cron_jobs.models import Job
from django_cron_jobs.testing import drain, load_schedules

from .guides import Project, files_in

needs_tasks = pytest.mark.skipif(django.VERSION < (6, 0), reason="django.tasks came with 6.0")

FAILING_TEST = """
from django.test import TestCase
from django_cron_jobs.testing import drain
from reports.jobs import build_report

class Failing(TestCase):
    def test_fails(self):
        build_report.enqueue(kind="daily")
        self.assertEqual(drain().completed, 1)
"""
TRACEBACK = "in fetch_sales\n    raise NotImplementedError"

ON_A_SEPARATE_DATABASE = """
from django.contrib.auth.models import Group
from django.db import connections
from django.test import TestCase
from django_cron_jobs import job
from django_cron_jobs.models import Job
from django_cron_jobs.testing import drain, load_schedules, tick

@job
def add_group():
    Group.objects.create(name="staff")

class Separate(TestCase):
    databases = "__all__"

    def test_jobs_are_in_one_and_their_work_in_the_other(self):
        self.assertNotIn(Job._meta.db_table, connections["default"].introspection.table_names())
        self.assertNotIn("auth_group", connections["jobs"].introspection.table_names())
        add_group.enqueue_many([{}, {}])
        report = drain()
        self.assertEqual((report.completed, report.retried, Group.objects.count()), (1, 1, 1))

    def test_schedules_fire(self):
        (schedule,) = load_schedules()
        self.assertEqual(tick(schedule.next_run_at).scheduled, 1)
"""


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path / "site").install("django_cron_jobs", "reports")
    return project.add(files_in("docs/testing.md") | {"reports/test_failing.py": FAILING_TEST})


@pytest.mark.any_database
def test_the_testing_guide_under_djangos_runner(project):
    output = project.manage("test", "reports.tests", "reports.test_failing", status=1)

    assert "Ran 3 tests" in output
    assert "FAILED (failures=1)" in output
    assert "FAIL: test_fails" in output
    assert TRACEBACK in output
    assert "System check identified no issues" in output  # Although its SQLite is in memory.


@pytest.mark.any_database
def test_the_testing_guide_under_pytest(project):
    files = "reports/tests.py", "reports/test_nightly.py", "reports/test_failing.py"

    output = project.run("-m", "pytest", "--ds=mysite.settings", *files, status=1)

    assert "1 failed, 3 passed" in output
    assert "FAILED reports/test_failing.py" in output
    assert TRACEBACK in output


@pytest.mark.any_database
def test_the_test_kit_with_the_deploy_guides_separate_database(project):
    project.add(files_in("docs/deploy.md") | {"reports/tests.py": ON_A_SEPARATE_DATABASE})

    assert "Ran 2 tests" in project.manage("test", "reports.tests")


@pytest.fixture
def run_each_schedule(db, settings, make_app):
    def run(app, files):
        settings.INSTALLED_APPS = [*settings.INSTALLED_APPS, make_app(app, files)]
        assert checks.run_checks(tags=["cron_jobs"]) == []
        drain(max(each.next_run_at for each in load_schedules()), raise_errors=True)
        return {job.name: job for job in Job.objects.filter(status="completed")}

    return run


def test_the_commands_guide(db):
    namespace = {}
    exec(files_in("docs/management-commands.md")["reports/jobs.py"], namespace)
    namespace["clear_sessions"].enqueue(args=["--verbosity", 2])

    assert drain(raise_errors=True).completed == 1


def test_the_moving_in_guide(run_each_schedule):
    entries, printed = files_in("docs/moving-in.md").values()
    plan = crontab.read(entries, timezone="Europe/Berlin")

    assert printed.splitlines() == list(code.module(plan))[1:]
    assert run_each_schedule("reports", {"jobs.py": printed}).keys() == set(plan.job_names)


@pytest.fixture
def tasks_setting():
    namespace = {}
    exec(files_in("docs/django-tasks.md")["settings.py"], namespace)
    return namespace["TASKS"]


@needs_tasks
def test_the_tasks_guide(run_each_schedule, settings, tasks_setting):
    settings.TASKS = tasks_setting

    ran = run_each_schedule("reports", files_in("docs/django-tasks.md", "reports"))

    job = ran["reports.tasks.send_digest"]
    assert (job.result, job.queue, job.priority) == ("Sent the weekly digest", "mail", 10)


@needs_tasks
def test_handing_over_to_another_tasks_backend(db, settings, make_app, tasks_setting):
    from django.tasks import task_backends

    fleet = {"BACKEND": "django.tasks.backends.dummy.DummyBackend", "QUEUES": []}
    settings.TASKS = tasks_setting | {"fleet": fleet}
    files = files_in("docs/scaling-out.md", "newsletter")
    files["tasks.py"] = files_in("docs/django-tasks.md")["reports/tasks.py"]
    settings.INSTALLED_APPS = [*settings.INSTALLED_APPS, make_app("newsletter", files)]
    job = registry.handlers["digest.hand_over"].function.enqueue(period="daily")

    assert drain(raise_errors=True).completed == 1

    job.refresh_from_db()
    (handed_over,) = task_backends["fleet"].results
    assert (handed_over.id, handed_over.kwargs) == (job.result, {"period": "daily"})
