"""What needs no Celery worker. ../test_celery.py has the rest."""

from datetime import date, timedelta

import pytest
from celery import Celery

from django_cron_jobs import Limit, job
from django_cron_jobs.celery import register_task
from django_cron_jobs.handlers import registry
from django_cron_jobs.models import Job, JobSchedule
from django_cron_jobs.testing import drain
from tests.release import promised
from tests.release.test_public_surface import find, spelled


def test_the_signature_is_as_promised():
    signatures = {name: spelled(find(name)) for name in promised.CELERY_SIGNATURES}
    assert signatures == promised.CELERY_SIGNATURES


@pytest.mark.parametrize(
    ("payload", "cause"),
    [({"shard": 3}, "'shard' is not one of"), ({"kwargs": [3]}, "kwargs is not a dict")],
)
def test_a_payload_that_is_not_for_celery_is_refused(payload, cause):
    register_task("shop.sync")

    assert cause in registry.handlers["shop.sync"].misfit(payload)


def test_without_the_projects_app_nothing_is_published(db):
    with Celery("default"):  # As Celery makes it up.
        sync = register_task("shop.sync").enqueue()
        drain()

    sync.refresh_from_db()
    assert (sync.status, sync.attempts) == ("failed", 1)
    assert "No Celery app is loaded" in sync.last_error


def test_tasks_that_another_job_publishes_have_ids_of_their_own(db):
    publish = register_task("shop.sync")
    fan_out = job("fan_out")(lambda: [publish(), publish()]).enqueue()

    with Celery("shop", broker="memory://"):
        drain()

    fan_out.refresh_from_db()
    assert len(set(fan_out.result)) == 2


def test_retries_share_a_task_id_and_a_backfill_with_again_has_a_new_one(app):
    ids = []

    @app.task(name="shop.sync", shared=False)
    def sync(): ...

    def fail_once(*args, task_id, **options):
        ids.append(task_id)
        if len(ids) == 1:
            raise ConnectionError
        return app.AsyncResult(task_id)

    sync.apply_async = fail_once
    register_task("shop.sync", retry_delay=0)
    JobSchedule.objects.upsert("sync", job_name="shop.sync", cron="@daily")
    day = (date.today() - timedelta(days=2)).isoformat()

    for again in False, True:
        assert JobSchedule.objects.backfill("sync", day, day, again=again) == 1
        drain()

    first, retry, repeated = ids
    assert first == retry != repeated
    assert set(Job.objects.values_list("status", flat=True)) == {"completed"}


def test_a_limit_is_split_by_a_keyword_of_the_task():
    limit = Limit("gateway", running=1, per="account")
    register_task("shop.sync", limit=limit)

    assert registry.key_of(limit, "shop.sync", {"kwargs": {"account": 7}}) == "7"
