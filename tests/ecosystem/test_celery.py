"""`register_task` as in docs/scaling-out.md, with a real Celery worker on Redis."""

import secrets
from uuid import NAMESPACE_URL, uuid5

import pytest
import redis

from tests.manual.guides import Project, files_in

from ..fleet import wait_until

BROKER = "redis://127.0.0.1:6379/0"

CELERY_APP = """
import os
from celery import Celery, signals
from django_cron_jobs import current_job

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "mysite.settings")
app = Celery("mysite")
app.config_from_object("django.conf:settings", namespace="CELERY")
app.autodiscover_tasks()

@signals.after_task_publish.connect
def die_just_after_publishing(**kwargs):
    if current_job().scheduled_for and current_job().attempt == 1:
        os._exit(1)

@signals.task_postrun.connect
def note(task_id, task, retval, **kwargs):
    with open("ran", "a") as ran:
        ran.write(f"{task_id} {task.request.timelimit[0]} {retval}\\n")
"""
SCHEDULE = """
from django_cron_jobs.models import Job, JobSchedule

schedule = JobSchedule.objects.upsert(
    "index", job_name="reports.tasks.rebuild_index", payload={"kwargs": {"shard": 3}},
    cron="@yearly", retry_delay=0.5, allow_overlap=True,
)
"""
TRIGGER = f"{SCHEDULE}print(JobSchedule.objects.trigger('index').pk)"
FIRE_TWO_TIMES_AND_TRIGGER = f"""{SCHEDULE}
for _ in range(2):
    JobSchedule.objects.fire_due(schedule.next_run_at)
    schedule.refresh_from_db()
JobSchedule.objects.trigger("index")
for job in Job.objects.order_by("pk"):
    print(f"{{job.scheduled_for}}#{{job.pk}}")
"""


@pytest.fixture
def prefix():
    prefix = f"cron-jobs-test-{secrets.token_hex(4)}"
    with redis.Redis.from_url(BROKER) as client:
        client.ping()
        yield prefix
        for key in client.scan_iter(f"{prefix}*"):
            client.delete(key)


@pytest.fixture
def project(tmp_path, prefix):
    settings = {
        "CELERY_BROKER_URL": BROKER,
        "CELERY_BROKER_TRANSPORT_OPTIONS": {"global_keyprefix": f"{prefix}:"},
        "CELERY_WORKER_ENABLE_REMOTE_CONTROL": False,
        "LOGGING": {"version": 1, "disable_existing_loggers": False, "root": {"level": "INFO"}},
    }
    project = Project(tmp_path / "site").install("django_cron_jobs", "reports")
    example = files_in("docs/scaling-out.md", "reports")
    project.add({f"reports/{path}": source for path, source in example.items()})
    project.add(
        {
            "settings.py": f"globals().update({settings})",
            "mysite/celery.py": CELERY_APP,
            "mysite/__init__.py": "from .celery import app",
        }
    )
    project.manage("migrate")
    (project.folder / "ran").touch()
    return project


def runs_on_celery(project, start, count):
    ran = project.folder / "ran"
    celery = start(project, "-m", "celery", "-A", "mysite", "worker", "--pool=solo")
    worker = start(project, "manage.py", "runjobs", "--concurrency=1")
    wait_until(lambda: ran.read_text().count("\n") >= count, f"{count} runs on Celery")
    assert (worker.stop(), celery.stop()) == (0, 0)
    assert "root logger" not in worker.output  # Which would cost each job a new process.
    return sorted(ran.read_text().splitlines())


def run_of(firing):
    """The message has the task's own time limit only if its module was loaded to publish it."""
    return f"{uuid5(NAMESPACE_URL, f'index@{firing}')} 600 Rebuilt shard 3"


def test_each_firing_reaches_celery_with_an_id_that_a_retry_keeps(project, start):
    first, second, by_hand = project.manage(
        "shell", "-v0", "--command", FIRE_TWO_TIMES_AND_TRIGGER
    ).splitlines()

    ran = runs_on_celery(project, start, count=5)

    assert ran == sorted(map(run_of, [first, first, second, second, by_hand]))


def test_a_broker_that_is_down_loses_no_run(project, start, closed_port):
    job_id = project.manage("shell", "-v0", "--command", TRIGGER).strip()
    project.env["CELERY_BROKER_URL"] = f"redis://127.0.0.1:{closed_port}/0"
    assert "Connection refused" in project.manage("runjobs", "--once", "--concurrency=1")

    del project.env["CELERY_BROKER_URL"]

    assert runs_on_celery(project, start, count=1) == [run_of(f"None#{job_id}")]
