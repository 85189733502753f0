from datetime import timedelta

import pytest

from django_cron_jobs import job, sleep, step
from django_cron_jobs.models import Job, JobSchedule
from django_cron_jobs.monitoring import metrics, trends
from django_cron_jobs.testing import drain
from tests.schedules import at, stored, upsert


@pytest.fixture
def run_nightly(clock):
    """Runs a schedule with a timeout of 100 s on each night, for as long as it is told."""
    lengths, days = [], iter(range(13, 32))
    job("import", timeout=100)(lambda: clock.shift(lengths.pop()))
    upsert(job_name="import")

    def run(*seconds):
        for each in seconds:
            lengths.append(each)
            clock.move_to(at("09:00", next(days)), tick=False)
            assert drain().completed == 1

    return run


@pytest.fixture
def page(admin_client):
    return lambda: (
        admin_client.get(f"/admin/django_cron_jobs/jobschedule/{stored().pk}/change/").text
    )


def test_the_usual_duration_ignores_one_odd_run_and_follows_a_trend(run_nightly):
    run_nightly(10, 10, 70)
    assert stored().stats.usual_duration == 10
    run_nightly(60)
    assert stored().stats.usual_duration == 60
    assert b'cron_jobs_schedule_last_duration_seconds{schedule="nightly"} 60.0' in metrics.render()


def test_a_run_near_its_timeout_gets_a_notice_until_the_timeout_is_raised(
    run_nightly, page, admin_client
):
    run_nightly(79)
    assert not trends.near_timeout()

    run_nightly(85)
    assert "1 schedule is near its timeout" in admin_client.get("/admin/django_cron_jobs/").text
    assert "used 1 min 25 s of 1 min 40 s" in page()
    for timeout, count in (200, 0), (0, 0), (90, 1):
        upsert(job_name="import", timeout=timeout)
        assert trends.near_timeout().count() == count

    run_nightly(20)
    assert not trends.near_timeout()


@pytest.mark.parametrize(
    ("seconds", "words"),
    [
        ([10, 11, 12, 30, 40, 50], "Slower: the last 3 runs took about 40 s, up from 11 s."),
        ([40, 41, 42, 41, 70, 40], "Steady: the last 3 runs took about 41 s."),
        ([50, 40, 30, 12, 11, 10], "Faster: the last 3 runs took about 11 s, down from 40 s."),
    ],
)
def test_the_page_says_whether_runs_are_getting_slower(seconds, words, run_nightly, page):
    run_nightly(*seconds)
    text = page()
    assert words in text
    assert '<line data-line="timeout"' in text
    assert "Interval 1 d" in text
    assert '<line data-line="interval"' not in text  # It would flatten the bars.


@pytest.mark.parametrize(("stretch", "is_near"), [(50, False), (90, True)])
def test_a_durable_run_counts_from_its_first_start_and_its_timeout_between_saves(
    stretch, is_near, clock
):
    @job("durable", timeout=100)
    def durable():
        step("first", clock.shift, stretch)
        step("second", clock.shift, 40)
        sleep("wait", timedelta(hours=1))
        step("third", clock.shift, 10)

    upsert(job_name="durable", cron="0 0 1 1 *")
    JobSchedule.objects.trigger("nightly")
    drain()
    clock.shift(3600)
    drain()

    run = Job.objects.get()
    assert (run.status, run.longest_stretch) == ("completed", stretch)
    assert run.duration == stored().last_duration == stretch + 3650
    assert trends.near_timeout().exists() == is_near
