import sys
from dataclasses import replace
from datetime import date, timedelta

import pytest
from django.contrib.admin.models import LogEntry

from django_cron_jobs import register_calendar, testing
from django_cron_jobs.admin.schedules.preview import in_words
from django_cron_jobs.engine.schedules import definitions, deploy
from django_cron_jobs.models import Job, JobSchedule
from django_cron_jobs.util import clock
from django_cron_jobs.util.masking import STARS
from tests.schedules import apps_loading

from .support import ROOT, dead_letters, declared, fresh, schedule

NEW = {"name": "sums", "job_name": "add", "payload": '{"a": 1}', "cron": "0 3 * * *"}


def test_adding_a_schedule_tidies_what_was_typed_and_arms_it(operator):
    typed = NEW | {"cron": " 0  3 * * * ", "timezone": "america/sao paulo"}

    operator.open("jobschedule/add/").press("Save", **typed)

    added = JobSchedule.objects.get()
    assert (added.cron, added.timezone) == ("0 3 * * *", "America/Sao_Paulo")
    assert (added.payload, added.queue, added.unique_key) == ({"a": 1}, None, None)
    assert added.enabled
    assert added.next_run_at > clock.now()


def test_the_form_offers_calendars_and_its_preview_names_the_holiday(operator, time_machine):
    time_machine.move_to("2027-01-01 12:00Z")
    register_calendar('<b>"plant', {date(2027, 1, 4): "<i>Stocktaking"})
    typed = NEW | {"calendar": "de-by", "on_day_off": "previous", "cron": "0 18 6 * *"}

    page = operator.open("jobschedule/add/")
    assert all(
        ("option", {"value": name}) in page.elements for name in ("DE-BY", "NYSE", '<b>"plant')
    )
    page.press("Save", **typed)

    added = JobSchedule.objects.get()
    assert (added.calendar, added.next_run_at.day) == ("DE-BY", 5)
    moved = "Moved from Wed 2027-01-06 18:00:00 UTC: Epiphany"
    assert moved in operator.open(f"jobschedule/{added.pk}/change/").text
    preview = 'jobschedule/preview/?cron=0 9 * * MON&calendar=<B>"PLANT&on_day_off=next'
    assert "09:00:00 UTC: <i>Stocktaking" in operator.open(preview).text


def test_the_form_describes_the_jobs_and_offers_the_zones(operator):
    page = operator.open("jobschedule/add/")

    assert "add(a: int, b: int = 1) Add two numbers. Queue maths" in page.text
    assert ("option", {"value": "Asia/Kathmandu"}) in page.elements


@pytest.mark.parametrize(
    ("typed", "errors"),
    [
        (
            {"cron": "0 25 * * *", "timezone": "Berlin", "payload": "{'a': 1}"},
            {"cron": "hour", "timezone": "Europe/Berlin", "payload": "single quotes"},
        ),
        ({"cron": "0 0 0 1 1 * 2001"}, {"cron": "has already passed"}),
        ({"calendar": "Narnia"}, {"calendar": "not a calendar"}),
        ({"on_day_off": "next"}, {"on_day_off": "needs a calendar"}),
        ({"payload": '{"c": 1}'}, {"payload": "does not fit add("}),
        ({"payload": "[1]"}, {"payload": "not a dict"}),
        ({"payload": "[" * 100_000}, {"payload": "not JSON"}),
        ({"job_name": "os.system"}, {"job_name": "valid choice"}),
        ({"allow_overlap": "on", "unique_key": "k"}, {"allow_overlap": "only one"}),
        ({"timeout": "-1"}, {"timeout": "negative"}),
        ({"name": "nightly"}, {"name": "already exists"}),
    ],
)
def test_an_error_sits_on_its_field(operator, typed, errors):
    schedule("nightly")

    page = operator.open("jobschedule/add/").press("Save", **NEW | typed)

    assert page.errors.keys() == errors.keys()
    assert all(errors[field] in page.errors[field] for field in errors)
    assert JobSchedule.objects.count() == 1


def test_the_preview_lists_five_runs_in_the_zone(operator, time_machine):
    time_machine.move_to("2026-03-06 12:00Z")
    operator.client.force_login(operator.user)

    page = operator.open("jobschedule/preview/?cron=0+9+*+*+MON-FRI&timezone=America/New_York")

    assert "Fri 2026-03-06 09:00:00 EST" in page.text
    assert "Mon 2026-03-09 09:00:00 EDT" in page.text
    assert page.html.count("<li>") == 5
    assert "needs five fields" in operator.open("jobschedule/preview/?cron=0+9").text


@pytest.mark.parametrize(
    ("expression", "words"),
    [
        ("30 14 * * MON", "At 14:30, only on Monday"),
        ("*/15 * * * * *", "Every 15 seconds"),
        ("*/45 * * * *", ""),
        ("0 */5 * * *", ""),
        ("0 0 * * 1-5#1", ""),
        ("@daily", ""),
    ],
)
def test_an_expression_is_put_in_words_only_where_they_are_right(expression, words):
    assert in_words(expression) == words


def test_the_words_are_optional(monkeypatch):
    monkeypatch.setitem(sys.modules, "cron_descriptor", None)

    assert in_words("30 14 * * MON") == ""


def test_a_stale_form_undoes_nothing_that_happened_meanwhile(operator):
    row = schedule(payload={"size": 1.0, "text": "é\n"}, description="two\nlines ", timeout=5)
    page = operator.look_at(row)
    JobSchedule.objects.fire_due(row.next_run_at)
    schedule(payload={"size": 2}, description="theirs", timeout=9, enabled=False)
    next_run_at = fresh(row).next_run_at

    page.press("Save", priority="7")

    saved = fresh(row)
    assert (saved.priority, saved.enabled, saved.next_run_at) == (7, False, next_run_at)
    assert (saved.payload, saved.description, saved.timeout) == ({"size": 2}, "theirs", 9)
    assert next_run_at > row.next_run_at
    assert LogEntry.objects.get().get_change_message() == "Changed Priority."


def test_a_form_stays_stale_safe_after_an_error(operator):
    row = schedule()
    page = operator.look_at(row)
    JobSchedule.objects.set_enabled("nightly", False)

    page.press("Save", cron="soon").press("Save", cron="0 4 * * *")

    assert (fresh(row).cron, fresh(row).enabled) == ("0 4 * * *", False)


def test_fields_can_be_cleared_and_unticked_but_not_renamed(operator):
    row = schedule(queue="slow", unique_key="k", payload={"a": 1})

    operator.look_at(row).press("Save", enabled=None, queue="", unique_key="", payload="", name="x")

    saved = fresh(row)
    assert (saved.enabled, saved.queue, saved.unique_key, saved.payload) == (False, None, None, {})
    assert saved.name == "nightly"


def test_correcting_a_broken_schedule_starts_it_again(operator):
    row = schedule()
    JobSchedule.objects.update(cron="61 * * * *", next_run_at=clock.now())
    JobSchedule.objects.fire_due()

    page = operator.look_at(row)
    assert "cannot run until it is corrected. Invalid cron" in page.text
    page.press("Save", cron="1 * * * *")

    assert fresh(row).enabled
    assert fresh(row).next_run_at


def test_a_schedule_whose_job_this_site_lacks_can_be_edited(operator):
    row = schedule(job_name="elsewhere")

    page = operator.look_at(row)
    page.press("Save", description="kept")

    assert "no job of that name" in page.text
    assert (fresh(row).job_name, fresh(row).description) == ("elsewhere", "kept")


def test_a_declared_schedule_marks_its_edits_and_can_be_reset(operator):
    row = declared()
    page = operator.look_at(row)
    assert "Declared in code" in page.text
    assert not page.offers("Reset to code")
    page.press("Save", cron="0 5 * * *", timeout="30", enabled=None)

    page = operator.look_at(row)
    assert page.text.count("Differs from the code") == 2
    assert "Differs from the code, which says 0 3 * * *" in page.text
    page.press("Reset to code")

    assert (fresh(row).cron, fresh(row).timeout) == ("0 3 * * *", None)
    assert not fresh(row).enabled  # The declaration does not set `enabled`.


def test_deleting_a_declared_schedule_offers_to_disable_it(operator):
    row = declared()
    assert "will come back" in operator.open("jobschedule/").apply("delete_selected", row).text

    page = operator.open(f"jobschedule/{row.pk}/delete/")
    assert "it will come back" in page.text
    page.press("Disable it instead")

    assert not fresh(row).enabled


def test_deleting_a_schedule_keeps_its_jobs(operator_with):
    row = schedule()
    job = JobSchedule.objects.trigger("nightly")

    page = operator_with("view_jobschedule", "delete_jobschedule").open(
        f"jobschedule/{row.pk}/delete/"
    )
    assert "come back" not in page.text
    page.press("Yes, I\N{RIGHT SINGLE QUOTATION MARK}m sure")

    assert not JobSchedule.objects.exists()
    assert (fresh(job).schedule, fresh(job).schedule_name) == (None, "nightly")


def test_the_page_shows_runs_skips_and_durations(operator):
    row = schedule()
    now = clock.now()
    dead_letters(schedule=row, started_at=now - timedelta(seconds=90), finished_at=now)
    holder = JobSchedule.objects.trigger("nightly")
    JobSchedule.objects.fire_due(row.next_run_at)
    testing.drain()

    page = operator.look_at(row)

    assert f"Skipped to avoid an overlap: job {holder.pk}" in page.text
    assert "longest 1 min 30 s" in page.text
    assert len(operator.open(page.link_to(f"^{ROOT}job/.schedule=")).listed) == Job.objects.count()


def test_nobody_sees_a_payloads_secrets_and_an_edit_keeps_them(operator, operator_with):
    row = declared(payload={"api_key": "from-code"})
    schedule(payload={"api_key": "hunter2"})

    viewed = operator_with("view_jobschedule").look_at(row).html

    assert "api_key" in viewed
    assert "hunter2" not in viewed
    assert "from-code" not in viewed
    assert "hunter2" not in operator.look_at(row).html

    operator.look_at(row).press("Save", description="Edited")
    operator.look_at(row).press("Save", payload=f'{{"api_key": "{STARS}", "page": 2}}')
    assert fresh(row).payload == {"api_key": "hunter2", "page": 2}
    assert fresh(row).description == "Edited"

    operator.look_at(row).press("Save", payload='{"api_key": "another"}')
    assert fresh(row).payload == {"api_key": "another"}


def test_succeed_within_is_edited_and_merged_like_any_other_field(operator):
    with apps_loading():
        schedule(succeed_within=3600)
    [definition] = definitions.declared.values()
    deploy.add([definition])

    operator.look_at(JobSchedule.objects.get()).press("Save", succeed_within="2 hours")
    deploy.redeclare(replace(definition, description="New"))

    assert "Succeed within 1h 2h" in operator.look_at(JobSchedule.objects.get()).text
    assert JobSchedule.objects.get().succeed_within == 7200
    deploy.redeclare(replace(definition, succeed_within=None))
    assert JobSchedule.objects.get().succeed_within is None
