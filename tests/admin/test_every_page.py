"""What has to hold on all of the pages."""

import re
from datetime import UTC, datetime

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from django_cron_jobs import testing
from django_cron_jobs.handlers import payloads
from django_cron_jobs.models import Job, JobAttempt, JobSchedule, ScheduleStats, Worker

from ..fleet import database_settings
from ..worker.support import in_local_time
from .support import ROOT, dead_letters, declared, every_page, fresh, live_worker, schedule

MARKUP = """a/b "c" 'd' <blink x={0}>&amp; %s"""


def failed_run(name="nightly", **fields):
    row = declared(name, job_name="fail", max_attempts=1, **fields)
    job = JobSchedule.objects.trigger(name)
    testing.drain()
    return row, fresh(job)


def test_users_text_stays_text_and_nothing_is_inline(operator):
    live_worker(MARKUP)
    failed_run(MARKUP, payload={"message": MARKUP}, description=MARKUP, unique_key=MARKUP)
    JobSchedule.objects.update(description=MARKUP * 2, timezone=MARKUP, queue=MARKUP)
    Job.objects.update(name=MARKUP, error_type=MARKUP, error_place=MARKUP)
    JobAttempt.objects.update(output=MARKUP, worker=MARKUP, outcome="<blink>")
    Job.objects.enqueue(MARKUP, queue=MARKUP + "2")

    pages = [operator.open(path) for path in every_page()]
    pages += [
        operator.open("jobschedule/preview/?cron=<blink>"),
        operator.open().press(f"Run now: {MARKUP}"),
        operator.open().press(f"Disable: {MARKUP}"),
        operator.open("deadletter/").press(f"Replay all: {MARKUP}, {MARKUP}"),
    ]

    assert f"Disabled “{MARKUP}”" in pages[-2].text
    assert "Replayed 1 job: " in pages[-1].text
    for page in pages:
        for tag, attributes in page.elements:
            assert tag not in ("blink", "style"), page.url
            assert tag != "script" or attributes["src"].startswith("/"), page.url
            assert not [name for name in attributes if re.match("style$|on", name)], page.url


def test_every_page_links_to_the_dashboard(operator):
    failed_run()

    for path in every_page():
        page = operator.open(path)
        assert "Dashboard Schedules Upcoming Jobs Dead letters 1" in page.text, path
        assert ROOT in page.links


@pytest.mark.parametrize(
    "damage",
    [
        {
            JobSchedule: {"cron": "nope", "timezone": "../x", "payload": [1], "declared": [1]},
            Job: {"payload": "text", "schedule_id": 987_654, "finished_at": None, "queue": ""},
            JobAttempt: {"outcome": "odd", "started_at": None},
            Worker: {"queues": "text"},
        },
        {
            JobSchedule: {"missed_run_policy": "?", "declared": {"gone": 1}, "job_name": ""},
            Job: {"status": "odd", "timeout": 1e300, "max_attempts": 0},
            ScheduleStats: {"last_result": "odd", "last_duration": -1, "last_run_at": None},
        },
        {
            JobSchedule: {
                "next_run_at": datetime(9999, 12, 31, 23, tzinfo=UTC),
                "timezone": "Pacific/Auckland",
                "payload": "text",
            },
            Job: {"run_at": datetime(1000, 1, 1, tzinfo=UTC), "last_error": "", "name": ""},
        },
    ],
)
def test_a_row_broken_by_sql_breaks_no_page(operator, damage):
    live_worker()
    failed_run()
    Job.objects.enqueue("echo")
    for model, columns in damage.items():
        model.objects.update(**columns)

    for path in every_page():
        assert operator.client.get(ROOT + path).status_code == 200, path


def test_queries_do_not_grow_with_the_rows_and_lists_load_payloads_only_to_mask_errors(operator):
    def queries(path):
        with CaptureQueriesContext(connection) as captured:
            operator.open(path)
        return [query["sql"] for query in captured]

    live_worker()
    row, job = failed_run()
    for _ in range(2):  # So that the dashboard has the same notices before and after.
        job.replay()
        testing.drain()
    paths = [*every_page(), "job/?queue=default", f"job/?schedule={row.pk}"]
    Job.objects.enqueue_many("echo", [{}] * 41)  # A deep backlog costs one more query.
    dead_letters(schedule=row, status="processing", started_at=job.started_at)
    operator.look_at(job)  # Fills Django's cache of content types.
    operator.open(f"jobschedule/{row.pk}/history/")
    few = {path: len(queries(path)) for path in paths}
    for number in range(6):
        live_worker()
        dead_letters(2, schedule=schedule(f"more-{number}"), error_place=f"line {number}")
        dead_letters(schedule=row, status="processing", started_at=job.started_at)
        job.replay()
        testing.drain()
    Job.objects.enqueue_many("echo", [{}] * 60)
    dead_letters(2, schedule=row, status="processing", started_at=job.started_at)

    for path in paths:
        many = queries(path)
        assert len(many) == few[path], path
        of_jobs = [sql for sql in many if re.search(r"django_cron_jobs_job\b", sql)]
        assert not [sql for sql in of_jobs if "DISTINCT" in sql], path
        assert all("LIMIT" in sql for sql in of_jobs if "COUNT(*)" in sql), path
        if not re.search(r"/\d+/", path):
            for sql in [sql for sql in many if "payload" in sql]:
                by_id = re.search(r"WHERE \S+ IN \(([\d, ]+)\)$", sql)
                assert by_id, path
                assert not Job.objects.filter(pk__in=by_id[1].split(","), last_error=""), path


def test_payloads_at_the_size_limit_in_every_sort_order(operator):
    payload = payloads.clean({"text": "{" * (payloads.MAX_BYTES - 20)})
    rows = [schedule(name, payload=payload) for name in "ab"]
    jobs = dead_letters(2, payload=payload, result=payload, schedule=rows[0])

    for model in "jobschedule", "job", "deadletter":
        for column in range(1, 6):
            assert len(operator.open(f"{model}/?o={(-1) ** column * column}").listed) == 2
    assert len(operator.look_at(jobs[0]).html) < 100_000
    page = operator.look_at(rows[0])
    assert 'enctype="multipart/form-data"' in page.html
    page.press("Save", description="large")
    assert (fresh(rows[0]).description, fresh(rows[0]).payload) == ("large", payload)


@in_local_time
def test_times_name_their_zone_without_use_tz(operator, settings):
    settings.USE_TZ, settings.TIME_ZONE = False, "America/New_York"
    operator.client.force_login(operator.user)
    _, job = failed_run()
    JobSchedule.objects.update(timezone="America/New_York")
    JobAttempt.objects.update(
        due_at=datetime(2025, 11, 2, 5, 30, tzinfo=UTC),
        started_at=datetime(2025, 11, 2, 6, 30, tzinfo=UTC),
    )
    for path in every_page():
        operator.open(path)

    text = operator.look_at(job).press("Replay").text

    assert "Due Sun 2025-11-02 01:30:00 EDT Started Sun 2025-11-02 01:30:00 EST Waited 1 h" in text
    assert "ada Replayed." in text


def test_a_locale_that_groups_digits_leaves_ids_and_charts_alone(operator, settings):
    settings.USE_THOUSAND_SEPARATOR, settings.LANGUAGE_CODE = True, "de"
    row = JobSchedule.objects.create(pk=12_345, name="nightly", job_name="echo", cron="@daily")
    dead_letters(pk=54_321, schedule=row)

    for path in every_page():
        assert not re.search(r"12\.345|54\.321|\d,\d+%", operator.open(path).html), path


@pytest.mark.urls("tests.admin.custom_site")
def test_the_admins_work_on_a_custom_site(operator):
    failed_run()

    for path in every_page():
        for site in ["whole"] if re.match("job/|dead", path) else ["whole", "partial"]:
            page = operator.open(f"/{site}/django_cron_jobs/{path}")
            assert {link.split("/")[1] for link in page.links if link[:1] == "/"} <= {site, ""}
    page = operator.open("/partial/django_cron_jobs/").press("Run now: nightly")
    assert "Queued fail" in page.text


def test_the_app_can_live_on_a_second_alias(fleet):
    process = fleet.manage(
        "shell",
        "--command=from tests.admin.second_alias import use_the_admin; use_the_admin()",
        DATABASES={
            "default": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"},
            "jobs": database_settings(),
        },
        DATABASE_ROUTERS=["tests.admin.second_alias.Router"],
    )

    assert process.finish() == 0
