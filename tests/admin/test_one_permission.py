"""A user with only a job's `permission` reaches that job and their own runs of it, and no more."""

import re

import pytest
from django.contrib import admin
from django.contrib.auth.models import Permission
from django.test import Client

from django_cron_jobs import job, queues, testing, urls
from django_cron_jobs.engine.jobs import by_hand
from django_cron_jobs.handlers import registry
from django_cron_jobs.models import DeadLetter, Job, JobSchedule, QueuePause, Worker
from tests.rows import ago

from .support import ROOT, dead_letters, live_worker, schedule

# Every name and value that the user must not learn has this in it.
MARK = "classified"
USERS = ["owner", "peer", "scheduler", "viewer", "nobody", "not_staff"]
# The users for whom a request succeeds. For all others it must fail, and change nothing.
TABLE = [
    ("GET", ROOT + "job/run/", "owner peer scheduler"),
    ("GET", ROOT + "job/run/form/?name=refund", "owner peer scheduler"),
    ("POST", ROOT + "job/run/form/?name=refund", "owner peer scheduler"),
    ("GET", ROOT + "job/run/form/?name=classified", "scheduler"),
    ("POST", ROOT + "job/run/form/?name=classified", "scheduler"),
    ("GET", ROOT + "job/run/form/?name=refund&like={own}", "owner"),
    ("GET", ROOT + "job/run/form/?name=refund&like={other}", ""),
    ("GET", ROOT + "job/{own}/change/", "owner viewer"),
    ("GET", ROOT + "job/{own}/change/?refresh", "owner viewer"),
    ("GET", ROOT + "job/{other}/change/", "viewer"),
    ("GET", ROOT + "job/{no_longer}/change/", "viewer"),
    ("GET", "/cron/jobs/", "owner peer scheduler viewer"),
    ("GET", "/cron/jobs/?schedule=classified", "owner peer scheduler viewer"),
    ("GET", "/cron/jobs/?status=failed", "owner peer scheduler viewer"),
    ("GET", "/cron/jobs/{own}/", "owner viewer"),
    ("GET", "/cron/jobs/{other}/", "viewer"),
    ("GET", "/cron/jobs/{no_longer}/", "viewer"),
    ("refund", "/cron/jobs/", "owner peer scheduler"),
    ("classified", "/cron/jobs/", "scheduler"),
]


@pytest.fixture
def users(staff):
    job("refund", permission="auth.view_group")(lambda order=1: None)
    job(MARK, permission="auth.add_group")(lambda: None)
    return {
        "owner": staff("view_group"),
        "peer": staff("view_group"),
        "scheduler": staff("add_jobschedule"),
        "viewer": staff("view_job"),
        "nobody": staff(),
        "not_staff": staff("view_group", is_staff=False),
    }


@pytest.fixture
def ids(users):
    live_worker(MARK)
    Worker.objects.update(expires_at=ago(-3600))  # However slowly the test runs.
    queues.pause(MARK)
    made = {
        "own": by_hand.run(registry.handlers["refund"], {}, user=users["owner"]),
        "no_longer": by_hand.run(registry.handlers[MARK], {}, user=users["owner"]),
        "other": Job.objects.enqueue("refund", {"order": MARK}),
        "dead": dead_letters(name=MARK)[0],
        "schedule": schedule(MARK),
        "pause": QueuePause.objects.get(),
    }
    return {name: row.pk for name, row in made.items()}


def state():
    return [list(model.objects.order_by("id").values()) for model in (Job, JobSchedule, QueuePause)]


def client_of(user):
    client = Client()
    client.force_login(user)
    return client


def test_each_user_reaches_only_their_own_routes(users, ids):
    clients = {name: client_of(users[name]) for name in USERS}
    for method, path, allowed in TABLE:
        for name, client in clients.items():
            before, url = state(), path.format(**ids)
            if method == "GET":
                response = client.get(url)
            elif method == "POST":
                response = client.post(url, {"job-form-token": "t"})
            else:
                response = client.post(url, {"name": method}, "application/json")
            is_let_in = response.status_code < 400 and "login" not in response.get("Location", "")

            assert is_let_in == (name in allowed.split()), (method, path, name)
            assert (state() != before) == (is_let_in and method != "GET"), (method, path, name)
            if name in ("owner", "peer") and method != MARK:
                assert MARK not in response.text, (method, path, name)


def every_route(ids):
    admins = [admin.site.get_model_admin(model) for model in (JobSchedule, Job, DeadLetter)]
    routes = [f"{ROOT}{a.opts.model_name}/{each.pattern}" for a in admins for each in a.get_urls()]
    routes += [f"/cron/{each.pattern}" for each in urls.urlpatterns if each.name]
    for route in routes:
        for pk in set(ids.values()):
            yield re.sub("<.*?>", str(pk), route.replace("<path:name>", MARK))


def test_no_other_address_shows_or_changes_anything(users, ids):
    client, before, reached = client_of(users["owner"]), state(), set()
    for url in {"/admin/", ROOT, f"{ROOT}?refresh", *every_route(ids)}:
        for method in "GET", "POST", "PATCH", "DELETE":
            response = client.generic(method, url)
            assert MARK not in response.text, (method, url)
            if response.status_code == 200:
                reached.add(url.removeprefix(ROOT))

    assert state() == before
    own = {f"job/{ids['own']}/change/", f"/cron/jobs/{ids['own']}/", "/cron/jobs/"}
    assert reached == {"/admin/", "", "?refresh", "job/run/", "/cron/health/", *own}
    assert client.get("/cron/health/").json().keys() == {"status"}
    assert "worker" not in client.get(ROOT).text.lower()


def test_the_admins_index_leads_to_the_job_and_a_failed_run_offers_no_action(operator_with):
    job("refund", permission="auth.view_group", max_attempts=1)(lambda: 1 / 0)
    support = operator_with("view_group")

    choices = support.open(support.open("/admin/").link_to("django_cron_jobs/job/$"))
    support.open(choices.link_to("name=refund")).press("Run")
    testing.drain()
    page = support.open(support.open("job/run/").link_to(r"job/\d+/change"))

    assert "ZeroDivisionError" in page.text
    assert "Run again with changes" in page.text
    assert not [label for label in ("Replay", "Resolve") if page.offers(label)]
    support.user.user_permissions.remove(Permission.objects.get(codename="view_group"))
    assert support.client.get(page.url).status_code == 403
