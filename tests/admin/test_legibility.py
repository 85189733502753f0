"""What lists and summaries make of a row."""

from datetime import UTC, datetime
from io import StringIO

import pytest
from django.core.management import call_command

from django_cron_jobs import register_command, testing
from django_cron_jobs.admin import display
from django_cron_jobs.handlers import registry
from django_cron_jobs.models import Job, JobSchedule

from .support import ROOT, dead_letters, declared, schedule


@pytest.mark.parametrize(
    ("stored", "shown"),
    [
        ("requests.exceptions.Timeout: api.Example: slow", "Timeout: api.Example: slow"),
        ("shop.jobs.sync.<locals>.Gone", "Gone"),
        ("socket.gaierror: unknown", "socket.gaierror: unknown"),
        ("KeyError: 'a.B'", "KeyError: 'a.B'"),
        ("a.B: " + "x" * 50, "B: " + "x" * 26 + "…"),
    ],
)
def test_an_error_in_a_cell_drops_its_module(stored, shown):
    assert display.error(stored, 30) == shown


def test_only_a_jobs_own_page_names_the_exceptions_module(operator):
    row = schedule()
    [job] = dead_letters(schedule=row, last_error="shop.errors.Shut: today")

    for page in operator.open("job/"), operator.open("deadletter/"), operator.look_at(row):
        assert "Shut: today" in page.text
        assert "shop.errors" not in page.text
    assert "shop.errors.Shut" in operator.look_at(job).text


def test_a_replayed_run_keeps_its_place_in_time(operator):
    row = schedule()
    [job] = dead_letters(schedule=row, scheduled_for=datetime(2025, 3, 4, 3, tzinfo=UTC))
    job.replay()
    due = "Tue 2025-03-04 03:00:00 UTC"

    assert due in operator.look_at(row).text
    assert due in operator.open().html
    call_command("jobs", "show", "nightly", stdout=(printed := StringIO()))
    assert "2025-03-04 03:00:00 UTC" in printed.getvalue()


def test_the_last_result_links_to_its_job(operator, operator_with):
    schedule()
    ended = JobSchedule.objects.trigger("nightly")
    testing.drain()
    JobSchedule.objects.trigger("nightly")

    link = f'<a href="{ROOT}job/{ended.pk}/change/" class="cron-result">'
    assert link in operator.open().html
    assert "cron-result" not in operator_with("view_jobschedule").open().html


def test_show_all_is_offered_only_when_something_is_hidden(operator):
    schedule()
    Job.objects.enqueue("echo")

    for path in "jobschedule/", "job/":
        assert "Show all" not in operator.open(path).text
        assert "Show all" in operator.open(f"{path}?q=echo").text


def test_a_value_that_the_code_leaves_out_is_called_not_set(operator):
    row = declared()
    JobSchedule.objects.update(timeout=30)

    assert "Timeout (not set) 30s " in operator.look_at(row).text


def test_the_form_shows_a_commands_own_arguments(operator, monkeypatch):
    monkeypatch.setattr(registry, "handlers", {})
    register_command("remove_stale_contenttypes")
    register_command("not_installed_here")

    text = operator.open("jobschedule/add/").text

    assert "manage.py remove_stale_contenttypes [--noinput] [--database" in text
    assert "manage.py not_installed_here Its arguments go in the payload" in text
