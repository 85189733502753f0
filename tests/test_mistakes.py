"""Mistakes that must not pass in silence, or reach further than they should."""

import re
import sqlite3
from functools import partial

import pytest
from django.core.management import call_command
from django.db import connection
from django.utils.html import strip_tags

from django_cron_jobs import InvalidInputError, job, testing
from django_cron_jobs.engine.jobs import claim as claiming
from django_cron_jobs.engine.jobs import finish as finishing
from django_cron_jobs.handlers.attempts import Report
from django_cron_jobs.handlers.output import Output
from django_cron_jobs.models import Job, JobSchedule
from django_cron_jobs.states import Outcome
from django_cron_jobs.util.text import one_line
from tests import rows
from tests.sandbox.jobs import add
from tests.worker.support import only_on

pytestmark = pytest.mark.django_db


def test_arguments_that_cannot_bind_are_refused_or_by_name_a_warning(caplog):
    positional = job("positional")(lambda a, /: None)
    with pytest.raises(InvalidInputError, match="does not fit"):
        positional.enqueue(1)

    add.enqueue(1, b=2)
    Job.objects.enqueue("add", {"a": 1, "c": 2})
    Job.objects.enqueue_many("add", [{"a": 1}, {}, {}])

    assert Job.objects.count() == 5
    assert ["does not fit" in message for message in caplog.messages] == [True] * 2
    assert "unexpected keyword argument 'c'" in caplog.messages[0]


def test_saving_a_stale_job_writes_only_what_was_edited():
    returned = Job.objects.enqueue("echo", {"n": [1]})
    loaded, untouched = Job.objects.get(), Job.objects.get()
    testing.drain()

    returned.priority = 7
    loaded.payload["n"].append(2)
    for stale in returned, loaded, untouched, returned:
        stale.save()

    fields = "status", "attempts", "priority", "payload", "result"
    assert Job.objects.values_list(*fields).get() == ("completed", 1, 7, {"n": [1, 2]}, {"n": [1]})
    untouched.pk = None
    untouched.save()
    assert Job.objects.get(status="pending").payload == {"n": [1]}


def test_an_option_that_sql_has_damaged_is_the_only_one_discarded():
    Job.objects.enqueue("echo", timeout=5, max_attempts=7, retry_delay=2)
    Job.objects.update(timeout=-1)

    [claim] = claiming.claim("worker", 1)

    assert (claim.options.max_attempts, claim.options.retry_delay, claim.options.timeout) == (
        7,
        2,
        3600,
    )


def test_huge_integers_are_refused_before_they_are_written_out(monkeypatch):
    monkeypatch.setattr("json.dumps", None)
    for given in (
        {"payload": {"n": [10**4000] * 1000}},
        {"payload": 10**9999},
        {"priority": 10**9999},
    ):
        with pytest.raises(InvalidInputError, match=r"size limit|an integer of 33,216 bits"):
            Job.objects.enqueue("echo", **given)


@pytest.mark.parametrize("frame", ["\r{}% " + "#" * 70, "{}% " + "#" * 70 + "\r"])
@pytest.mark.parametrize("chunk", [1, 50, 65_536])
def test_a_line_that_is_redrawn_keeps_its_last_frame(frame, chunk):
    bar = "".join(frame.format(number) for number in range(1500))
    data, output = f"{bar}\nWarning!\r\n{bar}".encode(), Output()

    for start in range(0, len(data), chunk):
        output.write(data[start : start + chunk])

    assert output.text().split() == ["1499%", "#" * 70, "Warning!", "1499%", "#" * 70]


@only_on("sqlite")
def test_large_batches_work_where_sqlite_allows_999_variables(request):
    connection.ensure_connection()
    set_limit = partial(connection.connection.setlimit, sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER)
    request.addfinalizer(partial(set_limit, set_limit(999)))
    JobSchedule.objects.bulk_create(
        JobSchedule(name=str(n), job_name="echo", cron="@yearly", next_run_at=rows.ago(1))
        for n in range(600)
    )

    jobs = Job.objects.enqueue_many("echo", [{"n": n} for n in range(600)])
    assert JobSchedule.objects.fire_due() == 600
    claims = claiming.claim("worker", 1200)
    finishing.finish(
        [Report(each, rows.ago(0), Outcome.COMPLETED, rows.ago(1), each.job_id) for each in claims]
    )

    assert Job.objects.filter(status="completed").count() == 1200
    assert [(job.pk, job.payload) for job in jobs] == list(
        Job.objects.filter(schedule=None).order_by("id").values_list("result", "payload")
    )


def test_checks_pass_with_no_database_at_all(fleet):
    assert fleet.manage("check", DATABASES={}).finish() == 0


@pytest.mark.parametrize("hidden", ["\u202e", "\u200b", "\x1b", "\ufeff", "\u200d"])
def test_invisible_characters_are_shown_everywhere(hidden, admin_client, capsys, caplog):
    name, shown = f"night{hidden}ly", f"night{hidden.encode('unicode_escape').decode()}ly"
    plain, odd = (
        rows.schedule(),
        rows.schedule(name, job_name="fail", payload={"message": name}, max_attempts=1),
    )
    call_command("jobs", "trigger", shown)
    testing.drain()
    call_command("jobs", "list")

    texts = [capsys.readouterr().out, *caplog.messages[-1:]]
    pages = ["", "jobschedule/", f"jobschedule/{odd.pk}/change/", "job/", "deadletter/"]
    for page in [*pages, f"job/{odd.jobs.get().pk}/change/"]:
        html = admin_client.get(f"/admin/django_cron_jobs/{page}").content.decode()
        texts.append(strip_tags(re.sub(r"(?s)<textarea.*?</textarea>", "", html)))

    assert [shown in text for text in texts] == [True] * len(texts)
    assert [name in text for text in texts] == [False] * len(texts)
    assert not plain.jobs.exists()


def test_joiners_stay_where_they_belong():
    for text in "\U0001f469\u200d\U0001f4bb", "\u0645\u06cc\u200c\u0631\u0648\u0645":
        assert one_line(text) == text


def test_a_typed_name_is_tidied(admin_client):
    form = {"job_name": "echo", "cron": "@daily", "timezone": "UTC", "missed_run_policy": "skip"}
    typed = {"name": "\ufeffnightly\u200b ", "queue": "mail\u200b"}

    admin_client.post("/admin/django_cron_jobs/jobschedule/add/", form | typed)
    call_command("jobs", "trigger", "nightly\u200b")

    assert Job.objects.values_list("schedule_name", "queue").get() == ("nightly", "mail")


def test_arguments_that_could_only_arrive_under_the_wrong_name_are_refused(db):
    variadic = job("variadic")(lambda *args, **kwargs: None)

    with pytest.raises(InvalidInputError, match=r"parameter \*args cannot take"):
        variadic.enqueue(1, 2)
