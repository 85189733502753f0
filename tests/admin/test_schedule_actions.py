from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

from django.contrib.admin.models import LogEntry
from django.db import connections

from django_cron_jobs import testing
from django_cron_jobs.engine.schedules import deploy
from django_cron_jobs.models import Job, JobSchedule

from .support import ROOT, Operator, fresh, schedule


def test_run_now_queues_a_job_and_returns_to_the_same_page(operator):
    row = schedule(enabled=False)

    page = operator.open("jobschedule/?q=night").press("Run now: nightly")

    job = Job.objects.get()
    assert f"Queued {job}" in page.text
    assert page.url == f"{ROOT}jobschedule/?q=night"
    entry = LogEntry.objects.get()
    assert (entry.user, entry.get_edited_object()) == (operator.user, row)
    assert entry.change_message == f"Ran now, as job {job.pk}."


def test_a_double_click_makes_one_job_even_if_the_first_has_finished(operator):
    schedule(allow_overlap=True)
    page = operator.open()

    page.press("Run now: nightly")
    testing.drain()
    after = page.press("Run now: nightly")

    assert f"it has just been run, as {Job.objects.get()}" in after.text
    after.press("Run now: nightly")
    assert Job.objects.count() == 2


def test_simultaneous_clicks_make_one_job(transactional_db, operator):
    schedule(allow_overlap=True)
    pages = [Operator(operator.user).open() for _ in range(4)]
    together = Barrier(len(pages))

    def click(page):
        together.wait()
        try:
            return "Queued" in page.press("Run now: nightly").text
        finally:
            connections.close_all()

    with ThreadPoolExecutor(len(pages)) as threads:
        assert sum(threads.map(click, pages)) == 1
    assert Job.objects.count() == 1


def test_a_regular_firing_is_not_taken_for_a_double_click(operator):
    row = schedule(allow_overlap=True)
    page = operator.open()
    JobSchedule.objects.fire_due(row.next_run_at)

    assert "Queued" in page.press("Run now: nightly").text


def test_run_now_names_the_job_in_its_way_and_the_rest_go_on(operator):
    busy, idle = schedule("busy"), schedule("idle")
    holder = JobSchedule.objects.trigger("busy")

    page = operator.open("jobschedule/").apply("run_now", busy, idle)

    assert f"{holder} is still pending" in page.text
    assert sorted(Job.objects.values_list("schedule_name", flat=True)) == ["busy", "idle"]


def test_disabling_twice_does_not_enable(operator):
    row = schedule()
    page = operator.open()

    page.press("Disable: nightly")
    after = page.press("Disable: nightly")
    assert not fresh(row).enabled

    after.press("Enable: nightly")
    assert fresh(row).enabled
    history = operator.open(f"jobschedule/{row.pk}/history/").text
    assert "ada Disabled." in history
    assert "ada Enabled." in history


def test_a_broken_schedule_is_not_enabled_or_run_and_says_why(operator):
    row = schedule(enabled=False)
    JobSchedule.objects.update(timezone="Mars/Olympus", payload=[1])

    assert "Invalid timezone" in operator.open().press("Enable: nightly").text
    assert "Invalid timezone" in operator.open().press("Run now: nightly").text
    assert not fresh(row).enabled
    assert not Job.objects.exists()
    assert not LogEntry.objects.exists()


def test_a_button_for_a_deleted_schedule_says_so(operator):
    schedule()
    page = operator.open()
    JobSchedule.objects.remove("nightly")

    assert "no longer there" in page.press("Run now: nightly").text


def test_a_button_never_leads_off_the_site(operator):
    schedule()

    page = operator.open().press("Disable: nightly", next="//elsewhere.invalid/")

    assert page.response.redirect_chain == [(ROOT, 302)]


def test_the_list_filters_by_state(operator):
    rows = {state: schedule(state) for state in ("active", "broken", "disabled", "retired")}
    JobSchedule.objects.filter(name="broken").update(
        enabled=False, next_run_at=None, last_error="Invalid cron"
    )
    JobSchedule.objects.set_enabled("disabled", False)
    deploy.retire("retired")

    for state, row in rows.items():
        assert operator.open(f"jobschedule/?state={state}").listed == [row]
