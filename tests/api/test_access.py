import re
from pathlib import Path

import pytest
from asgiref.sync import async_to_sync
from django.db import connection
from django.test import Client
from django.urls import resolve

from django_cron_jobs import queues, urls
from django_cron_jobs.models import Job, JobSchedule, QueuePause
from tests import rows

pytestmark = pytest.mark.django_db

ROUTES = [
    ("GET", "schedules/", "view_jobschedule", 200),
    ("GET", "schedules/nightly/", "view_jobschedule", 200),
    ("PATCH", "schedules/nightly/", "change_jobschedule", 200),
    ("POST", "schedules/nightly/trigger/", "change_jobschedule", 202),
    ("GET", "upcoming/", "view_jobschedule", 200),
    ("GET", "metrics/", "view_job", 200),
    ("GET", "jobs/", "view_job", 200),
    ("GET", "jobs/{job}/", "view_job", 200),
    ("POST", "jobs/{job}/cancel/", "change_job", 200),
    ("POST", "jobs/{job}/reschedule/", "change_job", 200),
    ("POST", "backfills/nightly/", "change_jobschedule", 202),
    ("DELETE", "backfills/nightly/", "change_jobschedule", 200),
    ("GET", "queues/", "view_job", 200),
    ("POST", "queues/pause/", "pause_queue", 200),
    ("POST", "queues/resume/", "pause_queue", 200),
    ("GET", "dlq/", "view_deadletter", 200),
    ("POST", "dlq/{letter}/replay/", "change_deadletter", 200),
    ("POST", "dlq/{letter}/resolve/", "change_deadletter", 200),
]
BODIES = {
    "schedules/nightly/": '{"enabled": false}',
    "backfills/nightly/": '{"start": "2021-01-01", "end": "2021-01-02", "again": true}',
    "queues/pause/": '{"all": true}',
    "queues/resume/": '{"all": true}',
}
EVERY_PERMISSION = {permission for _, _, permission, _ in ROUTES}
VIEW_ONLY = {permission for permission in EVERY_PERMISSION if permission.startswith("view_")}
TRIGGER = "/cron/schedules/nightly/trigger/"


@pytest.fixture(autouse=True)
def ids(db):
    rows.schedule()
    queues.pause("mail")
    JobSchedule.objects.backfill("nightly", "2020-01-01", "2020-01-02", again=True)
    return {"job": Job.objects.enqueue("echo").pk, "letter": rows.dead_letter().pk}


def state():
    return [list(model.objects.order_by("id").values()) for model in (Job, JobSchedule, QueuePause)]


def test_the_table_of_routes_is_complete():
    covered = {resolve(f"/cron/{path.format(job=1, letter=1)}").url_name for _, path, *_ in ROUTES}

    assert covered | {"health"} == {pattern.name for pattern in urls.urlpatterns if pattern.name}


@pytest.mark.parametrize(("method", "path", "permission", "success"), ROUTES)
def test_each_route_needs_staff_with_its_permission(
    client, staff, ids, method, path, permission, success
):
    def status_for(user):
        if user:
            client.force_login(user)
        body = BODIES.get(path, "") if method in ("POST", "PATCH") else ""
        response = client.generic(method, f"/cron/{path.format(**ids)}", body, "application/json")
        is_json = (path, response.status_code) != ("metrics/", 200)
        assert (response["Content-Type"] == "application/json") == is_json
        return response.status_code

    before = state()
    sufficient = {permission, permission.replace("view_", "change_")}

    assert status_for(None) == 401
    assert status_for(staff(is_staff=False)) == 403
    assert status_for(staff(*EVERY_PERMISSION, is_staff=False)) == 403
    assert status_for(staff(*EVERY_PERMISSION - sufficient)) == 403
    assert status_for(staff(*VIEW_ONLY)) == (200 if method == "GET" else 403)
    assert state() == before
    assert status_for(staff(*EVERY_PERMISSION - VIEW_ONLY)) == success
    assert (state() == before) == (method == "GET")


def session_user(request):
    return request.user


@pytest.mark.parametrize("authenticator", [None, f"{__name__}.session_user"])
def test_a_session_needs_a_csrf_token(admin_user, settings, authenticator):
    settings.CRON_JOBS = {"API_AUTHENTICATOR": authenticator}
    browser = Client(enforce_csrf_checks=True)
    browser.force_login(admin_user)
    token = browser.cookies["csrftoken"] = "a" * 32

    refused = browser.post(TRIGGER)

    assert (refused.status_code, "CSRF" in refused.json()["error"]) == (403, True)
    assert browser.post(TRIGGER, headers={"X-CSRFToken": token}).status_code == 202


def test_an_authenticator_that_is_broken_admits_nobody(client, settings, caplog):
    settings.CRON_JOBS = {"API_AUTHENTICATOR": "no.such.function"}

    assert client.get("/cron/jobs/").status_code == 401
    assert "no.such.function" in caplog.text


def test_login_required_middleware_redirects_nothing(client, settings):
    middleware = "django.contrib.auth.middleware.LoginRequiredMiddleware"
    settings.MIDDLEWARE = [*settings.MIDDLEWARE, middleware]

    assert client.get("/cron/health/").json() == {"status": "down"}
    assert client.get("/cron/jobs/").status_code == 401
    assert client.get("/cron/jobs/x/").status_code == 404


def test_a_conflict_is_an_answer_under_atomic_requests(admin_client, monkeypatch):
    monkeypatch.setitem(connection.settings_dict, "ATOMIC_REQUESTS", True)

    assert [admin_client.post(TRIGGER).status_code for _ in range(2)] == [202, 409]


def test_it_works_under_asgi(async_client, admin_user):
    async_client.force_login(admin_user)

    async def pause_and_probe():
        body = {"enabled": False}
        paused = await async_client.patch("/cron/schedules/nightly/", body, "application/json")
        return paused.json(), (await async_client.get("/cron/health/")).json()

    schedule, health = async_to_sync(pause_and_probe)()

    assert schedule["enabled"] is False
    assert health["reasons"][0]["code"] == "no_worker"


def test_the_documented_recipe_admits_rest_framework_tokens(fleet, tmp_path, settings):
    manual = (Path(__file__).parents[2] / "docs" / "api.md").read_text()
    recipe = re.search(r"```python\n(# myproject/auth.py\n.*?)```", manual, re.DOTALL)[1]
    (tmp_path / "recipe.py").write_text(recipe)

    # A project of its own, because the tokens need an app and a table that the suite lacks.
    project = fleet.manage(
        *("shell", "--no-imports", f"--pythonpath={tmp_path}"),
        "--command=from tests.api import token_client; token_client.main()",
        database={"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"},
        cron_jobs={"API_AUTHENTICATOR": "recipe.token_user"},
        INSTALLED_APPS=[*settings.INSTALLED_APPS, "rest_framework.authtoken"],
        ALLOWED_HOSTS=["testserver"],
    )

    assert project.finish() == 0
    assert project.output.splitlines()[-1] == "none 401, wrong 401, valid 202, inactive 401"
    assert "Traceback" not in project.output


@pytest.mark.parametrize("deed", ["replay", "resolve"])
def test_the_dead_letter_routes_show_other_jobs_only_to_who_may_view_jobs(client, staff, ids, deed):
    def shown_to(user):
        client.force_login(user)
        return client.generic("POST", f"/cron/dlq/{ids['job']}/{deed}/").json()["job"]

    assert shown_to(staff("change_deadletter")) == {"id": ids["job"], "status": "pending"}
    assert shown_to(staff("change_deadletter", "view_job"))["name"] == "echo"
