"""The recipe in docs/scaling-out.md, with a real Celery worker on Redis."""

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
def note(task_id, retval, **kwargs):
    with open("ran", "a") as ran:
        ran.write(f"{task_id} {retval}\\n")
"""
FIRE_TWO_TIMES_AND_TRIGGER = """
from django_cron_jobs.models import JobSchedule

schedule = JobSchedule.objects.upsert(
    "index", job_name="index.rebuild", payload={"shard": 3}, cron="@yearly",
    retry_delay=0, allow_overlap=True,
)
for _ in range(2):
    print(schedule.next_run_at)
    JobSchedule.objects.fire_due(schedule.next_run_at)
    schedule.refresh_from_db()
print(JobSchedule.objects.trigger("index").pk)
"""


@pytest.fixture
def prefix():
    prefix = f"cron-jobs-test-{secrets.token_hex(4)}"
    with redis.Redis.from_url(BROKER) as client:
        client.ping()
        yield prefix
        for key in client.scan_iter(f"{prefix}*"):
            client.delete(key)


def test_each_firing_reaches_celery_with_an_id_that_a_retry_keeps(tmp_path, prefix, start):
    settings = {
        "CELERY_BROKER_URL": BROKER,
        "CELERY_BROKER_TRANSPORT_OPTIONS": {"global_keyprefix": f"{prefix}:"},
        "CELERY_TASK_DEFAULT_QUEUE": prefix,
        "CELERY_WORKER_ENABLE_REMOTE_CONTROL": False,
    }
    recipe = files_in("docs/scaling-out.md", "reports")
    project = Project(tmp_path / "site").install("django_cron_jobs", "reports")
    project.add({f"reports/{path}": source for path, source in recipe.items()})
    project.add(
        {
            "settings.py": f"globals().update({settings})",
            "mysite/celery.py": CELERY_APP,
            "mysite/__init__.py": "from .celery import app",
        }
    )
    project.manage("migrate")
    first, second, by_hand = project.manage(
        "shell", "-v0", "--command", FIRE_TWO_TIMES_AND_TRIGGER
    ).splitlines()
    ran = project.folder / "ran"
    ran.touch()

    celery = start(project, "-m", "celery", "-A", "mysite", "worker", "--pool=solo")
    worker = start(project, "manage.py", "runjobs", "--concurrency=1")
    wait_until(lambda: ran.read_text().count("\n") >= 5, "five runs on Celery")

    assert (worker.stop(), celery.stop()) == (0, 0)
    firings = first, first, second, second, by_hand
    assert sorted(ran.read_text().splitlines()) == sorted(
        f"{uuid5(NAMESPACE_URL, f'index@{firing}')} Rebuilt shard 3" for firing in firings
    )
