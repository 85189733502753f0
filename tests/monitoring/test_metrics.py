import sys

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext
from prometheus_client.parser import text_string_to_metric_families

from django_cron_jobs import health, queues, testing
from django_cron_jobs.engine.jobs import claim as claiming
from django_cron_jobs.models import Job, JobSchedule
from django_cron_jobs.util import clock
from tests import rows
from tests.schedules import at, upsert

URL = "/cron/metrics/"
AWKWARD = 'a"} 1\nforged{b="\\'


def scrape(client):
    response = client.get(URL)
    assert response["Content-Type"].startswith("text/plain")
    return {
        (sample.name.removeprefix("cron_jobs_"), *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(response.content.decode())
        for sample in family.samples
    }


def test_every_figure_and_names_stay_text(clock, admin_client):
    upsert(AWKWARD)
    upsert("failing", job_name="give_up", succeed_within=60)
    upsert("paused", enabled=False)
    testing.drain(at("09:00"))
    Job.objects.enqueue_many("echo", [{}] * 3, queue=AWKWARD)
    clock.move_to(at("10:00"), tick=False)
    claiming.claim(rows.worker().name, 1)

    tomorrow = at("09:00", 14).timestamp()
    assert scrape(admin_client) == {
        ("workers",): 1,
        ("slots",): 4,
        ("running_jobs",): 1,
        ("dead_letters",): 1,
        ("queue_depth", "default"): 0,
        ("queue_depth", AWKWARD): 2,
        **{
            (f"queue_{figure}", name): 0
            for figure in ("held", "paused")
            for name in ("default", AWKWARD)
        },
        ("queue_lag_seconds", "default"): 0,
        ("queue_lag_seconds", AWKWARD): 7200,
        ("schedule_last_success_timestamp_seconds", AWKWARD): at("09:00").timestamp(),
        ("schedule_last_duration_seconds", AWKWARD): 0,
        ("schedule_last_duration_seconds", "failing"): 0,
        ("schedule_next_run_timestamp_seconds", AWKWARD): tomorrow,
        ("schedule_next_run_timestamp_seconds", "failing"): tomorrow,
        **{
            (f"schedule_{metric}", name): value
            for name, values in {
                AWKWARD: [0, 1, 0],
                "failing": [1, 1, 1],
                "paused": [0] * 3,
            }.items()
            for metric, value in zip(["late", "runs_total", "failures_total"], values, strict=True)
        },
    }


def test_the_number_of_queries_is_fixed(admin_client):
    counts = set()
    for number in range(3):
        with CaptureQueriesContext(connection) as queries:
            scrape(admin_client)
        counts.add(len(queries))
        rows.worker()
        rows.overdue_schedule(str(number), by=100_000)
        Job.objects.enqueue_many("echo", [{}] * 1100, queue=str(number))

    assert len(counts) == 1
    assert JobSchedule.objects.count() == 3


@pytest.mark.parametrize(("permission", "status"), [("view_job", 200), ("view_jobschedule", 403)])
def test_it_has_the_apis_access_rules(client, staff, permission, status):
    assert client.get(URL).status_code == 401
    client.force_login(staff(permission))
    assert client.get(URL).status_code == status


def test_without_the_extra_it_says_what_to_install(admin_client, monkeypatch):
    monkeypatch.setitem(sys.modules, "prometheus_client", None)

    response = admin_client.get(URL)

    assert response.status_code == 501
    assert "django-cron-jobs[metrics]" in response.json()["error"]


@pytest.mark.parametrize("backlog", [0, 1100])
def test_health_and_the_metrics_give_the_same_lag(admin_client, backlog, time_machine):
    time_machine.move_to(clock.now(), tick=False)
    rows.worker()
    Job.objects.enqueue("echo", queue="paused", run_at=rows.ago(9000))
    queues.pause("paused")
    Job.objects.enqueue_many("echo", [{}] * backlog, priority=20)
    for priority in range(1, 12):
        Job.objects.enqueue("echo", priority=priority)
    Job.objects.enqueue("echo", priority=0, run_at=rows.ago(7200))

    by_health = {queue.name: queue.lag for queue in health.check().queues}
    text = admin_client.get("/cron/metrics/").content.decode()

    assert by_health == {"default": 7200, "paused": 0}
    assert 'cron_jobs_queue_lag_seconds{queue="default"} 7200.0' in text
    assert 'cron_jobs_queue_lag_seconds{queue="paused"} 0.0' in text
