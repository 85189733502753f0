"""Steps and children on a job's page, in the API and in `jobs show`."""

import re

import pytest
from django.urls import reverse

from django_cron_jobs import checkpoint, gather, job, step
from django_cron_jobs.models import Job
from django_cron_jobs.monitoring import documents, saved_work
from django_cron_jobs.testing import drain
from tests.cli.test_subcommands import jobs
from tests.sandbox.jobs import echo, give_up

from .support import fresh

pytestmark = pytest.mark.django_db
SECRET = "hunter2-hunter2"


@pytest.fixture
def parent():
    @job("report", max_attempts=1)
    def report(api_key):
        step("<b>rates</b>", lambda: {"EUR": 1.25, "url": f"https://x.test/?k={api_key}"})
        step("token", lambda: "another-secret")
        checkpoint({"cursor": api_key})
        gather("send", lambda: [echo.enqueue(), give_up.enqueue(), echo.using(delay=60).enqueue()])

    row = report.using(meta={"tenant": "acme", "password": "third-secret"}).enqueue(SECRET)
    drain()
    return fresh(row)


def page(client, row, model="job"):
    return client.get(reverse(f"admin:django_cron_jobs_{model}_change", args=[row.pk])).text


def test_every_view_has_the_same_steps_and_counts_and_no_secret(admin_client, parent):
    html, printed = page(admin_client, parent), jobs("show", str(parent.pk)).out
    document = documents.job_in_full(fresh(parent))

    assert [each["name"] for each in document["steps"]] == ["<b>rates</b>", "token", "send"]
    assert (document["step"], document["run_at"], document["meta"]["tenant"]) == (
        "send",
        None,
        "acme",
    )
    counts = {status: count for status, count in document["children"].items() if count}
    assert counts == {"scheduled": 1, "completed": 1, "failed": 1}
    for text in html, printed:
        assert all(words in text for words in ("1 completed", "1 failed", "1.25", "acme"))
    for text in html, printed, str(document):
        assert not any(each in text for each in (SECRET, "another-secret", "third-secret"))
    assert "<b>rates" not in html
    assert "9999" not in printed


def test_a_checkpoint_is_shown_however_many_steps_follow_it(monkeypatch):
    monkeypatch.setattr(saved_work, "MOST_STEPS", 2)

    @job("paged")
    def paged():
        checkpoint({"page": 7})
        for name in "abc":
            step(name, int)

    row = paged.enqueue()
    drain()

    document = documents.job_in_full(fresh(row))
    assert document["state"] == {"page": 7}
    assert [each["name"] for each in document["steps"]] == ["b", "c"]


def test_a_parent_and_its_children_link_to_each_other(admin_client, parent):
    failed = parent.children.get(status="failed")
    url = f"{reverse('admin:django_cron_jobs_job_changelist')}?parent={parent.pk}&status=failed"

    assert url.replace("&", "&amp;") in page(admin_client, parent)
    assert list(admin_client.get(url).context["cl"].result_list) == [failed]
    assert f">{parent}</a>" in page(admin_client, failed)
    dashboard = admin_client.get(reverse("admin:app_list", args=["django_cron_jobs"])).text
    assert "2 of 3 children have ended" in dashboard


@pytest.mark.parametrize("way", ["admin", "command"])
def test_a_dead_letter_can_resume_or_start_over(admin_client, parent, way):
    Job.objects.reschedule()
    drain()
    html = page(admin_client, parent, "deadletter")
    assert ">Resume<" in html
    assert ">Start over<" in html

    if way == "admin":
        url = reverse("admin:django_cron_jobs_deadletter_restart", args=[parent.pk])
        question = admin_client.post(url, {"next": reverse("admin:index")}).text
        assert (fresh(parent).status, parent.steps.count()) == ("failed", 3)
        assert "does all of its work again" in question
        assert "your page did not show" not in question
        hidden = dict(re.findall(r'type="hidden" name="(.*?)" value="(.*?)"', question))
        assert "Started 1 job over" in admin_client.post(url, hidden, follow=True).text
    else:
        jobs("replay", "--restart", str(parent.pk))

    assert (fresh(parent).status, parent.steps.count()) == ("pending", 0)
