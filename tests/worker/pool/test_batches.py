"""Quick jobs reach a child in batches, and each behaves as if it had come alone."""

import signal
import time

import pytest

from django_cron_jobs.models import Job, JobAttempt
from tests.fleet import wait_for_status, wait_until
from tests.sandbox import ledger

from ..support import HANDLERS, freeze, outcomes, started

pytestmark = pytest.mark.any_database


def start(fleet, *quirks, seconds=600, **options):
    """A worker that has seen "act" to be quick."""
    imports = [*HANDLERS, *(f"tests.worker.quirks.{each}" for each in ("large_batches", *quirks))]
    worker = fleet.start(SANDBOX_IMPORTS=imports, BATCH_SECONDS=seconds, **options)
    for job in enqueue(*[""] * 20):
        wait_for_status(job, "completed")
    return worker


def enqueue(*deeds):
    return Job.objects.enqueue_many("act", [{"does": each} for each in deeds], retry_delay=0)


def with_followers(deed):
    """A job that does this, and those that were given to its child behind it."""
    _, _, odd, *rest = enqueue("", "", deed, *[""] * 17)  # Each idle child may get one job alone.
    started(odd)
    [ids, *_] = [each["ids"] for each in ledger.read("batch") if odd.pk in each["ids"]]
    followers = [job for job in rest if job.pk in ids]
    assert followers
    return odd, followers


def assert_each_ran_once(jobs):
    for job in jobs:
        assert wait_for_status(job, "completed").attempts == 1
        assert (outcomes(job), len(ledger.read("started", job))) == (["completed"], 1)


def test_output_goes_to_the_job_that_printed_it(fleet):
    start(fleet, concurrency=2)

    jobs = enqueue(*["", "print", "print", "", ""] * 60)

    wait_until(lambda: not Job.objects.exclude(status="completed").exists())
    printed = dict(JobAttempt.objects.exclude(output="").values_list("job_id", "output"))
    assert printed == {job.pk: f"job {job.pk}\n" for job in jobs if job.payload["does"]}
    assert max(len(each["ids"]) for each in ledger.read("batch")) > 20


def test_each_job_of_a_batch_has_its_own_secrets_masked(fleet):
    worker = start(fleet)
    payloads = [{"does": "print" * (n % 3 == 2), "password": f"hunter-{n:04}"} for n in range(30)]

    assert_each_ran_once(Job.objects.enqueue_many("act", payloads))

    printed = list(JobAttempt.objects.exclude(output="").values_list("output", flat=True))
    assert len(printed) == 10
    assert "hunter" not in "".join([*printed, worker.output])


@pytest.mark.parametrize("payload", [{"does": "x" * 10_000}, {"password": "hunter-0000"}])
def test_jobs_that_are_slow_to_hand_over_go_alone(fleet, payload):
    start(fleet, LEARNS_BATCH_SIZE=True)
    assert_each_ran_once([Job.objects.enqueue("act", payload)])
    earlier = len(ledger.read("batch"))

    assert_each_ran_once(Job.objects.enqueue_many("act", [payload] * 20))

    assert [len(each["ids"]) for each in ledger.read("batch")[earlier:]] == [1] * 20


def test_a_crash_costs_an_attempt_to_that_job_alone(fleet):
    start(fleet)

    crashed, _ = with_followers("crash")

    assert outcomes(wait_for_status(crashed, "completed")) == ["crashed", "completed"]
    assert_each_ran_once(Job.objects.exclude(pk=crashed.pk))


def test_followers_do_not_run_in_a_process_that_a_job_has_changed(fleet):
    start(fleet)

    _, followers = with_followers("set a variable")

    assert_each_ran_once(followers)
    assert {each["sees"] for each in ledger.read("started")} == {None}


def test_followers_of_a_slow_job_go_to_another_child(fleet):
    start(fleet, seconds=1, concurrency=2)

    slow, followers = with_followers("wait")

    assert_each_ran_once(followers)
    ledger.open_gate()
    assert_each_ran_once([slow, *enqueue("", "", ""), *followers])


def test_a_child_starts_no_follower_late_while_its_supervisor_is_frozen(fleet):
    worker = start(fleet, seconds=3)
    slow, followers = with_followers("wait")
    freeze(worker)
    wait_until(lambda: time.time() > started(slow)["at"] + 3)

    ledger.open_gate()
    time.sleep(0.5)  # Long enough for it to go on, if it were going to.

    assert not any(ledger.read("started", job) for job in followers)
    worker.send_signal(signal.SIGCONT)
    assert_each_ran_once([slow, *followers])


def test_a_worker_that_wakes_past_its_lease_starts_no_follower(fleet):
    lease = {"WORKER_TIMEOUT": 3}
    sleeper = start(fleet, concurrency=2, cron_jobs=lease)
    slow, followers = with_followers("wait")
    others = Job.objects.exclude(pk__in=[job.pk for job in (slow, *followers)])
    wait_until(lambda: not others.exclude(status="completed").exists())  # A child is idle.
    freeze(sleeper)
    fleet.start(concurrency=2, cron_jobs=lease, SANDBOX_IMPORTS=HANDLERS)
    for job in followers:
        wait_for_status(job, "completed")

    sleeper.send_signal(signal.SIGCONT)

    sleeper.wait_for_output(f"#{slow.pk} attempt 1 is on record already")
    assert [len(ledger.read("started", job)) for job in followers] == [1] * len(followers)


def test_a_follower_that_is_announced_too_late_runs_once(fleet):
    start(fleet, "announces_late", seconds=0.05)

    assert_each_ran_once(Job.objects.all())
    assert max(len(each["ids"]) for each in ledger.read("batch")) > 1


def test_a_cancel_that_comes_as_its_job_ends_does_not_reach_the_next(fleet):
    start(fleet, "stops_late")
    slow, followers = with_followers("wait")

    slow.cancel()

    assert_each_ran_once([slow, *followers])


def test_a_cancel_stops_no_other_job_of_the_batch(fleet):
    start(fleet, seconds=1)
    slow, followers = with_followers("wait")

    slow.cancel()

    assert outcomes(wait_for_status(slow, "cancelled")) == ["cancelled"]
    assert_each_ran_once(followers)


@pytest.mark.parametrize("grace", [60, 0])
def test_a_stopping_worker_starts_no_follower(fleet, grace):
    worker = start(fleet, cron_jobs={"SHUTDOWN_GRACE": grace})
    slow, followers = with_followers("wait")
    worker.terminate()
    worker.wait_for_output("Stopping")

    ledger.open_gate()

    assert worker.finish() == 0
    assert_each_ran_once([slow])
    left = Job.objects.filter(pk__in=[job.pk for job in followers])
    assert set(left.values_list("status", "attempts")) == {("pending", 0)}
    assert not any(ledger.read("started", job) for job in followers)


def test_each_job_runs_once_when_batches_keep_meeting_their_deadline(fleet):
    start(fleet, seconds=0.002, concurrency=3)

    enqueue(*[""] * 2000)

    wait_until(lambda: not Job.objects.exclude(status="completed").exists())
    ran = sorted(each["job"] for each in ledger.read("started"))
    assert ran == sorted(Job.objects.values_list("id", flat=True))
    assert sum(len(each["ids"]) for each in ledger.read("batch")) > len(ran)  # Some came back.
    assert JobAttempt.objects.count() == len(ran)
