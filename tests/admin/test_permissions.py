import pytest
from django.contrib.admin.models import LogEntry
from django.test import Client

from django_cron_jobs import job
from django_cron_jobs.admin import JobScheduleAdmin
from django_cron_jobs.handlers import registry
from django_cron_jobs.models import Job, JobSchedule

from .support import ROOT, dead_letters, declared, every_page, schedule

MODELS = ("jobschedule", "job", "deadletter")
VIEWS = [f"view_{model}" for model in MODELS]
GROUP = {"name": "fail", "error_type": "ValueError", "error_place": "jobs.py:1 in fail"}


@pytest.fixture
def ids(db):
    row = declared()
    schedule(cron="0 4 * * *")
    return {"schedule": row.pk, "dead": dead_letters()[0].pk, "job": Job.objects.enqueue("echo").pk}


def snapshot():
    return list(JobSchedule.objects.values()), list(Job.objects.order_by("id").values())


def client_of(operator):
    client = Client()
    client.force_login(operator.user)
    return client


@pytest.mark.parametrize(
    "path",
    [
        "jobschedule/{schedule}/run_now/",
        "jobschedule/{schedule}/disable/",
        "jobschedule/{schedule}/enable/",
        "jobschedule/{schedule}/reset/",
        "job/{job}/cancel/",
        "job/{dead}/replay/",
        "deadletter/{dead}/replay/",
        "deadletter/{dead}/resolve/",
        "deadletter/group/replay/",
        "deadletter/group/resolve/",
    ],
)
def test_an_action_needs_its_permission_a_post_and_a_token(operator_with, ids, path):
    url, model = ROOT + path.format(**ids), path.partition("/")[0]
    allowed = operator_with(f"change_{model}")
    other = operator_with(*VIEWS, *(f"change_{each}" for each in MODELS if each != model))
    JobSchedule.objects.update(enabled="enable" not in path)
    before = snapshot()

    assert "/admin/login/" in Client().post(url, GROUP).url
    assert client_of(other).post(url, GROUP).status_code == 403
    assert allowed.client.get(url, GROUP).status_code == 405
    assert allowed.client.post(url, GROUP).status_code == 403  # No CSRF token.
    assert snapshot() == before

    assert client_of(allowed).post(url, GROUP).status_code == 302
    assert LogEntry.objects.get().user == allowed.user


def test_view_permission_only_looks(operator_with, ids):
    viewer = operator_with(*VIEWS)
    before = snapshot()

    for path in every_page():
        if not path.endswith(("add/", "delete/")) and "/run/" not in path:
            targets = {
                url for _, url, _, form in viewer.open(path).buttons if form and "next" in form
            }
            assert not targets, path
    for model, action, pk in [
        ("jobschedule", "run_now", ids["schedule"]),
        ("job", "cancel", ids["job"]),
        ("deadletter", "resolve", ids["dead"]),
    ]:
        data = {"action": action, "index": 0, "_selected_action": pk}
        client_of(viewer).post(f"{ROOT}{model}/", data)

    assert snapshot() == before


def test_staff_without_permissions_see_nothing(operator_with, ids):
    client = operator_with("view_user").client

    for path in [*every_page(), "jobschedule/preview/", "job/0/change/"]:
        assert client.get(ROOT + path).status_code in (403, 404), path


def test_deleting_a_selection_asks_about_each_schedule(operator, ids, monkeypatch):
    monkeypatch.setattr(JobScheduleAdmin, "has_delete_permission", lambda _, __, obj=None: not obj)
    data = {"action": "delete_selected", "_selected_action": ids["schedule"], "post": "yes"}

    assert client_of(operator).post(f"{ROOT}jobschedule/", data).status_code == 403
    assert JobSchedule.objects.filter(pk=ids["schedule"]).exists()


def test_a_secret_among_a_handlers_defaults_is_masked(operator_with, ids):
    def sync(account, api_key="hush", url="https://me:hush@example.com", mode="full", size=3):
        pass

    job("sync")(sync)
    page = operator_with("view_jobschedule").open(f"jobschedule/{ids['schedule']}/change/")

    for shown in page.text, registry.handlers["sync"].misfit({}):
        assert "mode='full', size=3" in shown
        assert "hush" not in shown


def test_a_default_whose_keys_are_not_text_is_shown():
    job("rate")(lambda bands={1: "low"}: None)

    assert registry.handlers["rate"].usage() == "rate(bands={1: 'low'})"
