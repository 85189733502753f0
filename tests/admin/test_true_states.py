"""What the pages say about why a job waits, how it went, and why a schedule is late."""

from datetime import timedelta

import pytest

from django_cron_jobs import Limit, Snooze, gather, job, queues, sleep, step, testing
from django_cron_jobs.engine.jobs import claim as claiming
from django_cron_jobs.engine.jobs.rescue import rescue_orphans
from django_cron_jobs.models import Job, JobSchedule
from django_cron_jobs.monitoring import health
from django_cron_jobs.monitoring.wait_reasons import Reason, wait_of
from tests.sandbox.jobs import echo
from tests.schedules import at

from .support import dead_letters, fresh, live_worker, schedule

pytestmark = pytest.mark.usefixtures("clock")


def test_a_user_who_sees_only_schedules_is_told_of_a_pause(operator_with):
    live_worker()
    row, viewer = schedule(), operator_with("view_jobschedule")
    assert "All is well" in viewer.open().text

    queues.pause(all=True)

    assert "Every queue is paused." in viewer.open().text
    assert "All is well" not in viewer.open().text
    assert "Its jobs cannot start. Every queue is paused." in viewer.look_at(row).text


def test_a_problem_that_a_user_may_not_see_is_not_called_well(operator_with):
    live_worker()
    dead_letters()

    text = operator_with("view_jobschedule").open().text

    assert "Something needs attention." in text
    assert "All is well" not in text
    assert "dead letter" not in text


def test_a_held_job_shows_when_it_expires_and_the_pause_form_warns_of_that(operator):
    waiting = Job.objects.enqueue("echo", start_within=600)
    queues.pause(all=True)

    assert "It expires unless it starts by Wed 2027-01-13 02:10:00 CST." in (
        operator.look_at(waiting).text
    )
    assert "expires" not in operator.look_at(Job.objects.enqueue("echo")).text
    assert "“start within” time expires" in operator.open("job/pause-queue/").text


def five_nights(clock, **fields):
    row = schedule(**fields)
    for day in range(14, 19):
        clock.move_to(at("03:00", day), tick=False)
        testing.tick()
    clock.move_to(at("08:00", 18), tick=False)
    return row


def test_a_schedule_that_is_late_after_a_success_says_what_clears_it(operator, clock):
    queues.pause(all=True)
    row = five_nights(clock)
    queues.resume(all=True)
    testing.drain()
    assert fresh(row).last_result == "completed"

    page = operator.look_at(row)

    assert "The run that was due 3 d 5 h ago has had no success: it was skipped" in page.text
    assert "A success of that run, of a later one or of one by hand clears this." in page.text
    page.press("Run now: nightly")
    testing.drain()
    assert "This schedule is late" not in operator.look_at(row).text


def test_resolving_a_failure_says_that_its_schedule_is_no_longer_late(operator, clock):
    row = five_nights(clock, job_name="fail", max_attempts=1)
    first, second, *_ = Job.objects.order_by("id")
    assert "So does resolving any of its dead letters." in operator.look_at(row).text

    assert (
        "nightly no longer counts as late, although its runs from Thu 2027-01-14 03:00:00 UTC on "
        "have had no success."
    ) in operator.look_at(first).press("Resolve").text
    assert "no longer counts" not in operator.look_at(second).press("Resolve").text


def test_the_limits_panel_names_jobs_that_still_wait_and_says_when_there_are_more(operator):
    charge = job("charge", limit=Limit("gateway", running=1, per="account"))(lambda account: None)
    live_worker()
    jobs = charge.enqueue_many([{"account": name} for name in "abcde" for _ in range(3)])
    claiming.claim("w", 15)
    jobs[1].cancel()
    Job.objects.filter(pk__in=[jobs[4].pk, jobs[5].pk]).cancel()

    text = operator.open().text.partition("Limits")[2]

    assert text.count("next is") == 3
    assert "and more" in text
    assert not [each for each in (jobs[1], jobs[4], jobs[5]) if f"next is {each} " in text]
    Job.objects.filter(status="pending", pk__gt=jobs[2].pk).cancel()
    assert f"account=a: full, next is {jobs[2]} 5 over all keys" in operator.open().text


def abandoned(**options):
    running = Job.objects.enqueue("echo", **options)
    claiming.claim("gone", 1)
    Job.objects.update(started_at=at("08:00"))
    return running


def test_a_cancelled_job_whose_worker_is_gone_is_promised_no_other_run(operator):
    running = abandoned()
    assert "Another worker will run it again." in operator.look_at(running).text

    text = operator.look_at(running).press("Cancel").text

    assert "Another worker will record it as cancelled." in text
    assert "run it again" not in text


def test_a_lost_attempt_did_not_take_until_its_rescue(operator):
    lost = abandoned(max_attempts=1)
    rescue_orphans(at("15:00"))

    assert (fresh(lost).status, fresh(lost).duration) == ("failed", None)
    assert "Found lost Wed 2027-01-13 09:00:00 CST" in operator.look_at(lost).text
    for page in operator.look_at(lost), operator.open("job/"):
        assert "7 h" not in page.text


def test_a_job_with_no_handler_is_not_blamed_on_too_few_workers(operator, clock):
    Job.objects.enqueue("renamed")
    clock.shift(timedelta(hours=2))
    live_worker()

    assert [each.kind for each in health.check().problems] == ["unknown_jobs"]
    assert "Add workers" not in operator.open().text


def _snooze():
    raise Snooze(600)


@pytest.mark.parametrize(
    ("handler", "reason", "sentence"),
    [
        (_snooze, Reason.SNOOZE, "It has run, and asked to run again in 10 min."),
        (lambda: step("poll", _snooze), Reason.SNOOZE, "asked to run again in 10 min."),
        (lambda: sleep("nap", 600), Reason.SLEEP, "It goes on in 10 min."),
        (
            lambda: gather("all", echo.using(delay=600).enqueue),
            Reason.CHILDREN,
            "children have ended",
        ),
        (lambda: 1 / 0, Reason.RETRY, "Attempt 2 of 3 is due in"),
    ],
)
def test_every_page_gives_the_same_reason_for_a_wait(operator, handler, reason, sentence):
    job("waits", max_attempts=3)(lambda: handler())
    row = schedule(job_name="waits")
    waiting = JobSchedule.objects.trigger("nightly")
    testing.tick()

    assert wait_of(fresh(waiting)).reason == reason
    assert sentence in operator.look_at(waiting).text
    for page in operator.look_at(waiting), operator.open("job/"), operator.look_at(row):
        assert str(reason.label) in page.text


def test_attempts_are_numbered_alike_above_and_in_the_timeline_after_a_replay(operator):
    failed = Job.objects.enqueue("fail", max_attempts=1)
    testing.drain()
    failed.replay()
    testing.drain()

    assert "It failed on attempt 2 of 2," in operator.look_at(failed).text


def test_a_job_that_is_replayed_twice_stays_in_its_day(operator, clock):
    failed = Job.objects.enqueue("fail", max_attempts=1)
    for _ in range(2):
        testing.drain()
        clock.shift(timedelta(days=2))
        failed.replay()

    assert operator.open("job/?day=2027-01-13").listed == [failed]
    assert operator.open("job/?day=2027-01-14").listed == []


def test_disable_says_that_a_backfill_goes_on(operator):
    row = schedule()
    JobSchedule.objects.backfill("nightly", "2027-01-10", "2027-01-12")

    page = operator.look_at(row).press("Disable: nightly")

    assert "The backfill of “nightly” goes on" in page.text
    testing.drain()
    assert Job.objects.filter(status="completed").count() == 3


def test_next_runs_begin_where_a_pause_ends(operator):
    row = schedule()
    JobSchedule.objects.set_enabled("nightly", False, until=at("03:00", 16))
    typed = "jobschedule/preview/?cron=0+3+*+*+*&paused_until=2027-01-16T03:00Z&enabled="

    for page in operator.look_at(row), operator.open(typed):
        assert "It is paused until Sat 2027-01-16 03:00:00 UTC. Sat 2027-01-16 03:00" in page.text
        assert "2027-01-14" not in page.text
    assert "2027-01-14" in operator.open(f"{typed}on").text
    JobSchedule.objects.set_enabled("nightly", False)
    assert "It is disabled. If it were enabled" in operator.look_at(row).text
