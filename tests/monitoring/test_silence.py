"""Work that stops is noticed: by health, by an alert, and on the dashboard."""

from datetime import timedelta

import pytest

from django_cron_jobs import Limit, health, job, queues, signals
from django_cron_jobs.engine.jobs.claim import claim
from django_cron_jobs.engine.jobs.finish import finish
from django_cron_jobs.handlers.attempts import Report
from django_cron_jobs.models import Job, Worker
from django_cron_jobs.monitoring.alerts import Alerts
from django_cron_jobs.testing import drain
from django_cron_jobs.util import background
from django_cron_jobs.util import clock as our_clock
from tests import rows

MONTH = timedelta(days=30)


def problems(*worker_queues):
    Worker.objects.all().delete()
    rows.worker(*worker_queues)
    return {problem.kind: problem.names for problem in health.check().problems}


def review(*worker_queues):
    problems(*worker_queues)
    Alerts("worker-1").review(our_clock.now())


@pytest.fixture
def heard(listen):
    return listen(signals.alert_raised)


def limited(**rule):
    handler = job("charge", limit=Limit("gateway", **rule))(lambda account=None: None)
    handler.enqueue_many([{"account": 1}] * 3)
    return handler


@pytest.mark.parametrize("which", [{"all": True}, {}])
def test_a_pause_with_no_end_degrades_health_once_work_has_waited(clock, heard, which):
    Job.objects.enqueue("echo")
    queues.pause(*["default"] * (not which), **which)
    clock.shift(3599)
    assert problems() == {}

    clock.shift(MONTH)
    review()

    assert problems() == {"held_jobs": ["default"]}
    assert [(each["kind"], each["names"]) for each in heard] == [("held_jobs", ["default"])]
    queues.pause(*["default"] * (not which), **which, until=our_clock.now() + MONTH)
    assert problems() == {}


@pytest.mark.parametrize("rule", [{"running": 1}, {"rate": "1/d"}, {"rate": "1/90d"}])
@pytest.mark.parametrize("slots", [1, 3], ids=["not yet blocked", "blocked"])
def test_a_limit_that_passes_no_job_degrades_health(clock, rule, slots):
    limited(**rule)
    claim("worker", slots)

    clock.shift(MONTH)

    assert problems() in ({"held_jobs": ["gateway"]}, {"lagging_queues": ["default"]})


@pytest.mark.parametrize("rule", [{"running": 1}, {"rate": "1/h"}])
def test_a_limit_that_is_passing_jobs_does_not(clock, rule):
    limited(**rule)
    clock.shift(MONTH)
    [running] = claim("worker", 3)
    assert problems() == {}

    finish([Report(running, our_clock.now(), "completed", our_clock.now())])
    assert problems() == {}


def test_one_key_that_is_stuck_is_not_hidden_by_others_that_pass(clock):
    charge = limited(running=1, per="account")
    claim("worker", 3)
    clock.shift(MONTH)
    charge.enqueue_many([{"account": 2}] * 2)
    assert drain().completed == 2

    assert problems() == {"held_jobs": ["gateway"]}


@pytest.mark.parametrize(
    ("name", "queue", "kind"),
    [("echo", "mail", "unserved_queues"), ("new", "default", "unknown_jobs")],
)
def test_what_degrades_health_for_longer_than_a_deploy_raises_an_alert(
    clock, heard, name, queue, kind
):
    Job.objects.enqueue(name, queue=queue)
    for seconds in 0, 119:
        clock.shift(seconds)
        review("default")
    assert heard == []

    for _ in range(2):
        clock.shift(1)
        review("default")

    assert [each["kind"] for each in heard] == [kind]


def test_the_wait_begins_again_if_it_clears_in_between(clock, heard):
    Job.objects.enqueue("echo", queue="mail")
    for served in "default", "mail", "default":
        review(served)
        clock.shift(100)
    review("default")

    assert heard == []


def test_a_queue_that_lags_raises_one_alert_though_workers_come_and_go(clock, heard):
    Job.objects.enqueue("echo", run_at=rows.ago(7200))

    for _ in range(3):
        review()
        Worker.objects.all().delete()
        Alerts("worker-1").review(our_clock.now(), is_leaving=True)
        clock.shift(60)

    assert [(each["kind"], each["names"]) for each in heard] == [("lagging_queues", ["default"])]


@pytest.mark.parametrize("fault", ["raises", "killed"])
def test_an_alerts_signal_is_sent_again_until_it_arrives(clock, listen, monkeypatch, fault):
    paged, is_down = [], [True]

    def page(names, **arguments):
        if is_down:
            raise ConnectionError
        paged.append(names)

    listen(signals.alert_raised, page)
    rows.dead_letter("import")
    with monkeypatch.context() as patch:
        if fault == "killed":
            patch.setattr(background.receivers, "call", lambda function: None)
        review()
    is_down.clear()

    for _ in range(4):
        clock.shift(200)
        review()

    assert paged == [["import"]]


def test_expired_jobs_are_counted_on_the_dashboard_and_can_be_replayed(clock, admin_client):
    first, second = Job.objects.enqueue_many("echo", [{}] * 2, start_within=5)
    clock.shift(10)
    drain()
    root = "/admin/django_cron_jobs/"

    page = admin_client.get(root).content.decode()
    assert "2 jobs expired in the last day" in page
    assert f'href="{root}job/{first.pk}/change/"' in page

    everything = {"action": "replay", "select_across": "1", "_selected_action": [first.pk]}
    admin_client.post(f"{root}job/", everything)
    assert drain().claimed == 0
    admin_client.post(f"{root}job/{first.pk}/replay/")
    assert admin_client.post(f"/cron/dlq/{second.pk}/replay/").status_code == 200
    assert drain().completed == 2
