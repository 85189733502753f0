import json
from urllib.parse import quote

import pytest
from django.contrib.admin.models import LogEntry
from django.db import connection
from django.test.utils import CaptureQueriesContext, modify_settings

from django_cron_jobs import testing
from django_cron_jobs.engine.jobs import claim as claiming
from django_cron_jobs.models import Job, JobSchedule
from tests import rows

pytestmark = pytest.mark.django_db


@pytest.fixture
def api(admin_client):
    def call(method, path, body="", status=200, content_type="application/json"):
        text = body if isinstance(body, str | bytes) else json.dumps(body)
        response = admin_client.generic(method, f"/cron/{path}", text, content_type)
        assert response.status_code == status, response.content
        assert ("error" in response.json()) == (status >= 400)
        return response.json()

    return call


def test_a_schedule_shows_its_times_and_its_counters(api):
    rows.schedule(timezone="Asia/Tokyo", payload={"api_key": "hunter2", "kind": "daily"})
    JobSchedule.objects.trigger("nightly")
    testing.drain()

    (listed,), shown = api("GET", "schedules/")["results"], api("GET", "schedules/nightly/")

    assert listed.items() <= shown.items()
    assert (shown["cron"], shown["timezone"], shown["enabled"]) == ("0 3 * * *", "Asia/Tokyo", True)
    assert shown["next_run_at"].endswith("T18:00:00Z")
    assert (shown["last_result"], shown["run_count"], shown["fail_count"]) == ("completed", 1, 0)
    assert shown["last_run_at"]
    assert shown["payload"] == {"api_key": "*" * 20, "kind": "daily"}


@pytest.mark.parametrize("name", ["reports/daily", 'a "b" <c>?#%', "résumé 🎉"])
def test_any_name_can_be_addressed(api, name):
    rows.schedule(name)

    assert api("GET", f"schedules/{quote(name)}/")["name"] == name
    assert api("POST", f"schedules/{quote(name)}/trigger/", status=202)["schedule"] == name


def test_patch_pauses_and_resumes(api):
    rows.schedule()

    for enabled in False, True:
        assert api("PATCH", "schedules/nightly/", {"enabled": enabled})["enabled"] is enabled
        assert JobSchedule.objects.get().enabled is enabled


@pytest.mark.parametrize(
    ("body", "status", "message"),
    [
        ({"enabled": "false"}, 400, "true or false"),
        ({"enabled": 0}, 400, "true or false"),
        ({"enabled": None}, 400, "true or false"),
        ("", 400, "true or false"),
        ({"enabled": False, "cron": "* * * * *"}, 400, "no field 'cron'"),
        ({"Enabled": False}, 400, "Did you mean 'enabled'?"),
        ([False], 400, "JSON object"),
        ("{enabled: false}", 400, "not JSON"),
        (b'{"enabled": "\xff"}', 400, "not JSON"),
        pytest.param("9" * 5000, 400, "not JSON", id="huge number"),
        pytest.param("[" * 16_000, 400, "The body is n", id="deep"),
        pytest.param(" " * 20_000, 413, "larger than", id="oversized"),
    ],
)
def test_a_bad_patch_is_refused_and_changes_nothing(api, body, status, message):
    rows.schedule()

    assert message in api("PATCH", "schedules/nightly/", body, status)["error"]
    assert JobSchedule.objects.get().enabled


def test_a_broken_schedule_can_be_read_but_not_enabled(api):
    rows.broken_schedule()

    assert "Invalid cron" in api("GET", "schedules/broken/")["last_error"]
    assert "corrected" in api("PATCH", "schedules/broken/", {"enabled": True}, 409)["error"]


def test_a_second_trigger_names_the_job_in_its_way(api):
    rows.schedule()

    job = api("POST", "schedules/nightly/trigger/", status=202)
    conflict = api("POST", "schedules/nightly/trigger/", status=409)

    assert job["id"] == conflict["holder"]["id"] == Job.objects.get().pk


@pytest.mark.parametrize(
    ("body", "content_type"),
    [
        ({"payload": {"kind": "weekly"}}, "application/json"),
        ("kind=weekly", "application/x-www-form-urlencoded"),
        ("a=1&" * 2000, "application/x-www-form-urlencoded"),
        ("--", "multipart/form-data"),
    ],
    ids=range(4),
)
def test_a_trigger_refuses_a_body_that_it_would_ignore(api, body, content_type):
    rows.schedule()

    api("POST", "schedules/nightly/trigger/", body, 400, content_type)

    assert not Job.objects.exists()


def test_jobs_can_be_filtered(api):
    rows.schedule("kept")
    rows.schedule("deleted")
    kept, orphan = JobSchedule.objects.trigger("kept"), JobSchedule.objects.trigger("deleted")
    JobSchedule.objects.remove("deleted")
    failed, maths = rows.dead_letter(), Job.objects.enqueue("add", {"a": 1})

    for query, expected in {
        "": [maths, failed, orphan, kept],
        "status=&name=": [maths, failed, orphan, kept],
        "status=%20FAILED": [failed],
        "name=echo&status=pending": [orphan, kept],
        "queue=maths": [maths],
        "schedule=kept": [kept],
        "schedule=deleted": [orphan],
    }.items():
        found = api("GET", f"jobs/?{query}")["results"]
        assert [each["id"] for each in found] == [job.pk for job in expected], query


@pytest.mark.parametrize("query", ["name=echo", "queue=default", "status=pending"])
def test_paging_neither_repeats_nor_skips_while_jobs_arrive(api, query):
    jobs = [job for _ in range(2) for job in Job.objects.enqueue_many("echo", [{}] * 3)]
    rows.dead_letter(queue="other")
    pages, following = [], f"/cron/jobs/?{query}&limit=2"

    while following:
        page = api("GET", following.removeprefix("/cron/"))
        pages.append([each["id"] for each in page["results"]])
        following = page["next"]
        Job.objects.enqueue("echo")

    assert pages == [[jobs[n].pk, jobs[n - 1].pk] for n in (5, 3, 1)]


@pytest.mark.parametrize("path", ["schedules/", "jobs/", "dlq/"])
def test_a_list_takes_as_many_queries_for_ten_rows_as_for_one(api, path, django_assert_num_queries):
    for number in range(10):
        rows.schedule(f"schedule-{number}")
        rows.dead_letter()
    with CaptureQueriesContext(connection) as for_one:
        api("GET", f"{path}?limit=1")

    with django_assert_num_queries(len(for_one)):
        assert len(api("GET", path)["results"]) == 10


def test_a_job_shows_its_attempts_and_hides_its_secrets(api):
    failing = Job.objects.enqueue("fail", max_attempts=2, retry_delay=0)
    secretive = Job.objects.enqueue("echo", {"users": [{"password": "hunter2"}]})
    testing.drain()

    history = api("GET", f"jobs/{failing.pk}/")["history"]
    shown = api("GET", f"jobs/{secretive.pk}/")

    assert [(each["number"], each["outcome"]) for each in history] == [(1, "failed"), (2, "failed")]
    assert "raise ValueError(message)" in history[0]["error"]
    assert shown["payload"] == shown["result"] == {"users": [{"password": "*" * 20}]}


def test_cancel_ends_a_waiting_job_flags_a_running_one_and_refuses_an_ended_one(api):
    running = Job.objects.enqueue("echo")
    claiming.claim("worker", 1)
    waiting = Job.objects.enqueue("echo")

    assert api("POST", f"jobs/{waiting.pk}/cancel/")["status"] == "cancelled"
    assert api("POST", f"jobs/{running.pk}/cancel/")["cancel_requested"]
    assert api("POST", f"jobs/{waiting.pk}/cancel/", status=409)["job"]["status"] == "cancelled"


def test_the_dlq_lists_the_unresolved_with_its_figures(api):
    rows.dead_letter(resolved=True)
    old, new = rows.dead_letter(age=60), rows.dead_letter()

    page = api("GET", "dlq/")

    assert [each["id"] for each in page["results"]] == [new.pk, old.pk]
    assert (page["stats"]["total"], page["stats"]["unresolved"]) == (3, 2)
    assert page["stats"]["oldest_unresolved"] == page["results"][1]["finished_at"]


def test_a_dead_letter_is_replayed_or_resolved_once(api):
    first, second = rows.dead_letter(), rows.dead_letter()

    assert api("POST", f"dlq/{first.pk}/replay/")["status"] == "pending"
    assert api("POST", f"dlq/{second.pk}/resolve/")["resolved_at"]

    assert "it is pending" in api("POST", f"dlq/{first.pk}/replay/", status=409)["error"]
    assert "it is pending" in api("POST", f"dlq/{first.pk}/resolve/", status=409)["error"]
    assert "it is resolved" in api("POST", f"dlq/{second.pk}/resolve/", status=409)["error"]


def test_a_blocked_replay_names_the_holder(api):
    letter = rows.dead_letter(unique_key="k")
    holder = Job.objects.enqueue("fail", unique_key="k")

    assert api("POST", f"dlq/{letter.pk}/replay/", status=409)["holder"]["id"] == holder.pk


@pytest.mark.parametrize(
    ("method", "path", "status", "message"),
    [
        ("GET", "schedules/nigthly/", 404, "Did you mean 'nightly'?"),
        ("POST", "schedules/Nightly/trigger/", 404, "Did you mean 'nightly'?"),
        ("GET", "schedules/a%00b/", 404, "no schedule"),
        ("GET", "jobs/0/", 404, "no job 0"),
        ("POST", f"dlq/{10**30}/replay/", 404, "no job"),
        ("GET", "jobs/abc/", 404, "no such route"),
        ("POST", "jobs/1/cancel", 404, "end with a slash"),
        ("DELETE", "schedules/nightly/", 405, "GET or PATCH"),
        ("GET", "schedules/nightly/trigger/", 405, "POST"),
        ("POST", "health/", 405, "GET"),
        ("GET", "jobs/?status=faild", 400, "Did you mean 'failed'?"),
        ("GET", "jobs/?status=failed&status=pending", 400, "more than once"),
        ("GET", "jobs/?stauts=failed", 400, "Did you mean 'status'?"),
        ("GET", "jobs/?name=%00", 400, "NUL"),
        ("GET", "jobs/?limit=0", 400, "from 1 to 500"),
        ("GET", "dlq/?limit=501", 400, "from 1 to 500"),
        ("GET", "jobs/?cursor=%C2%B2", 400, "cursor"),
        ("GET", f"jobs/?status=failed&cursor=1.{10**18}", 400, "cursor"),
        ("GET", f"jobs/?cursor={10**30}", 400, "cursor"),
        pytest.param("GET", "jobs/?" + "a&" * 2000, 400, "cannot be read", id="many parameters"),
    ],
)
def test_a_mistake_gets_json_that_names_it(api, settings, method, path, status, message):
    settings.MIDDLEWARE = [*settings.MIDDLEWARE, "django.middleware.common.CommonMiddleware"]
    rows.schedule()

    assert message in api(method, path, status=status)["error"]


def test_actions_land_in_the_admins_history_and_refusals_do_not(api, admin_user):
    rows.schedule()
    letter = rows.dead_letter()

    for _ in range(2):
        api("PATCH", "schedules/nightly/", {"enabled": False})
    api("POST", f"dlq/{letter.pk}/resolve/")
    api("POST", f"dlq/{letter.pk}/resolve/", status=409)

    assert [(e.user, e.object_repr, e.change_message) for e in LogEntry.objects.order_by("id")] == [
        (admin_user, "nightly", "Disabled through the API."),
        (admin_user, str(letter), "Resolved through the API."),
    ]


def test_actions_work_without_the_admin(api):
    api("GET", "schedules/")  # Loads the URLs, among which are the admin's.
    rows.schedule()

    with modify_settings(INSTALLED_APPS={"remove": "django.contrib.admin"}):
        api("POST", "schedules/nightly/trigger/", status=202)

    assert not LogEntry.objects.exists()


def test_queues_are_paused_and_resumed_and_a_held_job_says_why(api):
    held = Job.objects.enqueue("echo", queue="mail")
    pause = {"queue": "mail", "all": False, "until": "2099-01-01T00:00:00Z"}

    body = {"queues": ["mail"], "until": "2099-01-01T01:00+01:00"}
    assert api("POST", "queues/pause/", body) == {"pauses": [pause]}

    assert [(each["name"], each["paused"]) for each in api("GET", "queues/")["queues"]] == [
        ("mail", True)
    ]
    why = api("GET", f"jobs/{held.pk}/")["held"]
    assert (why["by"], why["queue"], why["until"]) == ("pause", "mail", pause["until"])
    assert api("POST", "queues/resume/", {"queues": ["mail"]}) == {"pauses": []}
    assert api("GET", f"jobs/{held.pk}/")["held"] is None


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ({}, "either the names of queues, or all"),
        ({"queues": "mail"}, "must be a list"),
        ({"all": "yes"}, "not True or False"),
        ({"all": True, "until": "2099-01-01 09:00"}, "needs an offset"),
        ({"all": True, "until": "2001-01-01T09:00Z"}, "in the past"),
    ],
)
def test_a_bad_pause_names_its_cause(api, body, cause):
    assert cause in api("POST", "queues/pause/", body, status=400)["error"]


def test_only_a_waiting_job_is_rescheduled(api):
    path = f"jobs/{Job.objects.enqueue('echo').pk}/reschedule/"
    assert api("POST", path, {"run_at": "2099-01-01T00:00Z"})["run_at"] == "2099-01-01T00:00:00Z"
    assert api("POST", path, {"delay": 60})["status"] == "scheduled"
    assert api("POST", path)["status"] == "pending"
    testing.drain()
    assert "it is completed" in api("POST", path, status=409)["error"]


def test_a_backfill_is_begun_followed_and_stopped(clock, api):
    rows.schedule(jitter=60)
    span = {"start": "2027-01-10", "end": "2027-01-12"}
    assert "start" in api("POST", "backfills/nightly/", {"end": "2027-01-12"}, 400)["error"]
    assert "again" in api("POST", "backfills/nightly/", span | {"again": "no"}, 400)["error"]

    assert api("POST", "backfills/nightly/", span, 202) == {"count": 3}
    testing.tick()

    assert api("GET", "schedules/nightly/")["backfill"] == {"total": 3, "remaining": 2}
    assert api("DELETE", "backfills/nightly/") == {"count": 2}
    assert api("GET", "schedules/nightly/")["backfill"] is None


def test_a_pause_can_have_an_end(clock, api):
    rows.schedule()
    pause = {"enabled": False, "until": "2027-01-14T00:00:00Z"}
    assert api("PATCH", "schedules/nightly/", pause)["paused_until"] == pause["until"]
    past = pause | {"until": "2020-01-01T00:00:00Z"}
    assert "in the past" in api("PATCH", "schedules/nightly/", past, 400)["error"]
    assert api("PATCH", "schedules/nightly/", {"enabled": True})["paused_until"] is None


def test_pausing_a_broken_schedule_is_in_its_history(admin_client):
    rows.broken_schedule()

    admin_client.patch("/cron/schedules/broken/", {"enabled": False}, "application/json")

    assert LogEntry.objects.get().change_message == "Disabled through the API."
