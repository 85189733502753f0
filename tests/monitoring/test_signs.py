"""For each fault that stops a schedule's work: which problem health reports, and how soon."""

from datetime import timedelta

import pytest
from django.core.management import call_command

from django_cron_jobs import health, testing
from django_cron_jobs.engine.jobs import claim as claiming
from django_cron_jobs.models import Job, JobSchedule, Worker
from tests import rows
from tests.admin.support import Operator
from tests.schedules import at, upsert

MINUTE, HOUR, DAY = 60, 3600, 86_400


def fire():
    JobSchedule.objects.fire_due()


def hung():
    fire()
    claiming.claim(Worker.objects.get().name, 1)


def missing_handler():
    JobSchedule.objects.update(job_name="renamed")
    fire()


def always_fails():
    JobSchedule.objects.update(job_name="give_up")
    testing.drain()


def retries_for_ever():
    JobSchedule.objects.update(job_name="come_back", payload={"delay": 7 * DAY})
    testing.drain()


def unserved_queue():
    Worker.objects.update(queues=["mail"])
    fire()


def held_key():
    if not Job.objects.exists():
        Job.objects.enqueue("echo", unique_key="one", delay=7 * DAY)
    JobSchedule.objects.update(unique_key="one")
    fire()


def broken_row():
    JobSchedule.objects.update(cron="61 * * * *")
    fire()


def stalled_worker():
    Worker.objects.update(stall="recording")


def stopping_for_ever():
    Worker.objects.update(state="draining")


def no_worker():
    Worker.objects.update(state="stopped")


def locked_row():
    pass  # A live worker, that cannot fire it.


SIGNS = [
    # The fault, its first sign, seconds from the due time, and the cause once it is late.
    (hung, "late_schedules", DAY + MINUTE, "hung"),
    (missing_handler, "unknown_jobs", 0, "waiting"),
    (always_fails, "dead_letters", 0, "failed"),
    (retries_for_ever, "late_schedules", DAY + MINUTE, "failed"),
    (unserved_queue, "unserved_queues", 0, "waiting"),
    (fire, "lagging_queues", HOUR + MINUTE, "waiting"),  # A queue that is too slow.
    (held_key, "late_schedules", DAY + MINUTE, "skipped"),
    (broken_row, "broken_schedules", 0, "missed"),
    (stalled_worker, "stalled_workers", 0, "missed"),
    (stopping_for_ever, "draining", 0, "missed"),
    (no_worker, "no_worker", 0, "missed"),
    (locked_row, "overdue_schedules", MINUTE, "missed"),
]


def reasons():
    report = health.check()
    assert health.status() == report.status
    return [problem.kind for problem in report.problems]


@pytest.fixture
def nightly(clock):
    upsert()
    rows.worker(silent_for=-7 * DAY)
    assert reasons() == []


@pytest.mark.parametrize(("fault", "sign", "after", "cause"), SIGNS)
def test_each_fault_has_its_sign(nightly, clock, admin_client, fault, sign, after, cause):
    seen = {}
    for seconds in 0, MINUTE, HOUR - MINUTE, HOUR + MINUTE, DAY - MINUTE, DAY + MINUTE:
        clock.move_to(at("09:00") + timedelta(seconds=seconds), tick=False)
        fault()
        seen = dict.fromkeys(reasons(), seconds) | seen

    assert (seen[sign], seen["late_schedules"]) == (after, DAY + MINUTE)
    assert after == min(seen.values())
    shown = admin_client.get("/cron/schedules/nightly/").json()
    assert (shown["late_since"], shown["late_cause"]) == ("2027-01-13T09:00:00Z", cause)


def test_everywhere_says_since_when_and_which_job_is_in_the_way(
    nightly, clock, admin_user, admin_client, capsys
):
    upsert("a-healthy-one", cron="@yearly")
    for day in range(13, 20):
        clock.move_to(at("09:00", day), tick=False)
        hung()
    job, operator = Job.objects.get(status="processing"), Operator(admin_user)

    for path in "", "jobschedule/?state=late", f"jobschedule/{job.schedule_id}/change/":
        page = operator.open(path)
        late = "The run that was due 6 d ago has had no success"
        assert f"{late}: its job is still running. {job}" in page.text
        assert page.link_to(f"job/{job.pk}/change/")
    assert [row.name for row in operator.open("jobschedule/?state=late").listed] == ["nightly"]
    dashboard = operator.open().text
    assert dashboard.index("nightly echo") < dashboard.index("a-healthy-one")
    listed = admin_client.get("/cron/schedules/").json()["results"]
    assert [each["name"] for each in listed if each["late"]] == ["nightly"]
    assert admin_client.get("/cron/schedules/nightly/").json()["late_job"] == job.pk
    call_command("jobs", "show", "nightly")
    assert f"due at 2027-01-13 09:00:00 UTC, as its job is still running ({job})" in (
        capsys.readouterr().out
    )

    job.cancel()
    assert "late_schedules" not in reasons()
