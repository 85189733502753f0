from datetime import timedelta

from django_cron_jobs import testing
from django_cron_jobs.admin.dashboard import page as dashboard_page
from django_cron_jobs.engine.jobs import claim as claiming
from django_cron_jobs.models import HourlyTally, Job, JobSchedule
from django_cron_jobs.util import clock

from .support import ROOT, dead_letters, live_worker, schedule


def test_a_new_project_is_told_how_to_start(operator):
    page = operator.open()

    assert "No worker is running. Nothing fires or runs until you start one" in page.text
    assert "python manage.py runjobs" in page.text
    assert "JobSchedule.objects.upsert(" in page.text
    assert "All is well" not in page.text


def test_a_good_night(operator):
    live_worker()
    schedule(timezone="America/Sao_Paulo")
    job = JobSchedule.objects.trigger("nightly")
    testing.drain()

    page = operator.open()

    assert "All is well" in page.text
    assert "0 3 * * * America/Sao_Paulo" in page.text
    assert "03:00:00 UTC-03 Completed" in page.text
    assert f"{ROOT}job/{job.pk}/change/" in page.links


def test_it_leads_with_everything_that_is_wrong(operator):
    live_worker("default")
    schedule("flaky", job_name="give_up")
    for _ in range(3):
        JobSchedule.objects.trigger("flaky")
        testing.drain()
    schedule("mangled")
    JobSchedule.objects.filter(name="mangled").update(cron="no", next_run_at=clock.now())
    JobSchedule.objects.fire_due()
    schedule("late")
    JobSchedule.objects.filter(name="late").update(next_run_at=clock.now() - timedelta(hours=1))
    Job.objects.enqueue("echo", queue="forgotten")

    alerts, _ = operator.open().text.split("Add schedule")

    assert "1 schedule is overdue: late" in alerts
    assert "1 schedule is broken: mangled. Each stays off until it is corrected" in alerts
    assert "1 schedule keeps failing: flaky (3 in a row)" in alerts
    assert "1 queue that no worker serves: forgotten" in alerts
    assert "3 dead letters are unresolved" in alerts
    assert "Dead letters 3" in alerts
    assert "All is well" not in alerts


def test_a_job_that_is_only_claimed_is_not_shown_as_running(operator):
    worker = live_worker()
    running, waiting = Job.objects.enqueue("echo"), Job.objects.enqueue("echo")
    claiming.claim(worker.name, 1, prefetch=1)

    page = operator.open()

    assert str(running) in page.text
    assert str(waiting) not in page.text
    assert "1 / 4" in page.text


def test_the_strip_holds_each_schedules_own_newest_runs(operator):
    busy, quiet = schedule("busy"), schedule("quiet")
    [old] = dead_letters(schedule=quiet)
    runs = dead_letters(12, schedule=busy)

    ids = [each["id"] for _, each in operator.open().elements if each.get("id", "")[:4] == "run-"]

    assert ids == [f"run-{job.pk}" for job in [*runs[2:], old]]


def test_a_failing_schedule_gets_a_place_when_there_are_too_many(operator, monkeypatch):
    monkeypatch.setattr(dashboard_page, "MAX_SCHEDULES", 2)
    for name in "alpha", "beta", "omega":
        schedule(name, job_name="give_up")
    for _ in range(3):
        JobSchedule.objects.trigger("omega")
        testing.drain()

    page = operator.open()

    assert page.offers("Run now: omega")
    assert not page.offers("Run now: beta")
    assert "2 of 3: see all" in page.text


def test_the_chart_adds_up_the_workers_for_24_hours(operator, time_machine):
    time_machine.move_to("2026-01-10 18:30Z")
    operator.client.force_login(operator.user)
    hour = clock.now().replace(minute=0, second=0, microsecond=0)
    HourlyTally.objects.create(hour=hour, worker="a", completed=1000, failed=1)
    HourlyTally.objects.create(hour=hour, worker="b", completed=500, retried=2)
    HourlyTally.objects.create(hour=hour - timedelta(hours=23), worker="a", failed=3)
    HourlyTally.objects.create(hour=hour - timedelta(hours=24), worker="a", failed=50)

    page = operator.open()

    assert "1,500 completed 2 retried 4 failed" in page.text
    assert "12:00: 1500 completed, 2 retried, 1 failed" in page.text
    assert "America/Chicago" in page.text


def test_a_refresh_leaves_messages_for_the_page_they_belong_to(operator):
    operator.client.get(f"{ROOT}job/0/change/")

    assert "There is no job 0" not in operator.open("?refresh").text
    assert "There is no job 0" in operator.open().text


def test_each_part_needs_its_own_permission(operator_with):
    schedule()
    dead_letters()

    schedules = operator_with("view_jobschedule").open().text
    jobs = operator_with("view_job").open().text
    letters = operator_with("view_deadletter").open().text

    assert ["nightly" in text for text in (schedules, jobs, letters)] == [True, False, False]
    assert ["Workers" in text for text in (schedules, jobs, letters)] == [False, True, False]
    assert ["unresolved" in text for text in (schedules, jobs, letters)] == [False, False, True]
