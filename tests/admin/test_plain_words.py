"""Messages, states and hints say what is really so."""

import pytest

from django_cron_jobs import register_command, testing
from django_cron_jobs.models import Job, JobSchedule
from django_cron_jobs.util import clock

from .support import dead_letters, fresh, live_worker, schedule


def groups(operator):
    return operator.open("deadletter/").response.context["cl"].causes.groups


@pytest.mark.parametrize(
    ("messages", "counts"),
    [
        (["402 declined", "503 unavailable", "402 declined"], [2, 1]),
        (
            ["gateway returned 402", "gateway returned 503", "<Response [402]>", "402", "503"],
            [1] * 5,
        ),
        ([f"{'long ' * 30}timed out", f"{'long ' * 30}refused"], [1, 1]),
        (["status 402", "status 503"], [1, 1]),
        (["killed by SIGSEGV", "killed by SIGKILL"], [1, 1]),
        (["no order 17", "no order 4711", "no order 9f1c2e7a-1b2c-4d5e-8f90-a1b2c3d4e5f6"], [3]),
        (["cannot mail ada@example.com", "cannot mail bob@example.org"], [2]),
    ],
)
def test_dead_letters_are_grouped_by_their_message_without_its_ids(operator, messages, counts):
    for message in messages:
        dead_letters(last_error=f"ValueError: {message}")

    assert [group["count"] for group in groups(operator)] == counts


def test_one_message_can_be_looked_at_and_acted_on_apart(operator):
    declined = dead_letters(2, last_error="ValueError: 402 declined")
    unavailable = dead_letters(last_error="ValueError: 503 unavailable")

    page = operator.open(groups(operator)[0]["url"])
    assert set(page.listed) == set(declined)
    page.press("Resolve all: fail, ValueError")

    assert list(Job.objects.unresolved()) == unavailable


def test_cancelling_a_running_job_promises_no_more_than_it_can(operator):
    job = Job.objects.create(name="echo", status="processing", worker=live_worker().name)

    page = operator.look_at(job).press("Cancel")
    assert f"Asked 1 running job to stop: {job}. It may complete first." in page.text

    Job.objects.update(status="completed")
    assert "It completed before the cancel reached it." in operator.look_at(job).text


def test_enable_and_disable_say_what_they_leave(operator):
    row = schedule()
    job = JobSchedule.objects.trigger(row.name)

    page = operator.look_at(row).press("Disable: nightly")
    assert f"{job} of “nightly” is already queued, and goes on unless you cancel it." in page.text

    JobSchedule.objects.update(retired_at=clock.now())
    assert "Nothing was done to “nightly”: it is retired" in page.press("Enable: nightly").text


def test_a_job_says_which_attempt_comes_next(operator):
    job = Job.objects.enqueue("fail", max_attempts=2, retry_delay=3600)
    testing.tick()
    assert "Waiting to retry" in operator.look_at(job).text
    assert "Attempt 2 of 2 is due in 1 h" in operator.look_at(job).text

    job = Job.objects.enqueue("fail", max_attempts=1)
    testing.tick()
    fresh(job).replay()
    assert "Attempt 2 of 2 starts" in operator.look_at(job).text


def test_a_job_whose_worker_is_gone_is_not_said_to_be_running(operator):
    running = {"status": "processing", "started_at": clock.now(), "attempts": 1}
    job = Job.objects.create(name="echo", worker="gone", live_output="\x1b[1mhalf", **running)

    page = operator.look_at(job)

    assert "Its worker has stopped sending heartbeats." in page.text
    assert "Running for" not in page.text
    assert "Output half" in page.text
    assert "Worker gone" in operator.open("job/").text


@pytest.mark.parametrize(
    ("field", "typed", "hint"),
    [
        ("payload", '{"a": 3,}', "comma after the last item"),
        ("payload", "{“a”: 3}", "curly quotes"),
        ("payload", '{"a": True}', "Write True as true"),
        ("payload", '{"a": "3"}', 'Write it like "a": 3'),
        ("cron", "weekdays", "MON-FRI"),
        ("cron", "0 9 * * weekdays", "MON-FRI"),
        ("timezone", "CEST", "Europe/"),
        ("timeout", "10:00", "ambiguous"),
        ("max_attempts", "3x", "whole number"),
    ],
)
def test_a_hint_names_the_real_cause(operator, field, typed, hint):
    page = operator.look_at(schedule(job_name="add", payload={"a": 1}))

    assert hint in page.press("Save", **{field: typed}).errors[field]


def test_a_commands_bare_arguments_get_the_json_for_them(operator):
    register_command("check")
    page = operator.look_at(schedule(job_name="check"))

    error = page.press("Save", payload="--verbosity 2").errors["payload"]

    assert '{"args": "--verbosity 2"}' in error


def test_the_last_result_is_a_link_however_many_skips_follow_it(operator):
    row = schedule()
    job = JobSchedule.objects.trigger(row.name)
    testing.drain()
    dead_letters(12, status="skipped", schedule=row)

    assert operator.open("jobschedule/").link_to(f"job/{job.pk}/change/")


def test_deleting_many_schedules_says_that_their_jobs_are_kept(operator):
    row = schedule()
    JobSchedule.objects.trigger(row.name)

    page = operator.open("jobschedule/").apply("delete_selected", row)
    assert "Their jobs are kept" in page.text
    assert "related items" not in page.text

    page.press("Yes, I\N{RIGHT SINGLE QUOTATION MARK}m sure")
    assert (JobSchedule.objects.count(), Job.objects.count()) == (0, 1)
