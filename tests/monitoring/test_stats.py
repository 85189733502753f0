import random
from collections import Counter

import pytest

from django_cron_jobs import testing
from django_cron_jobs.models import Job, JobSchedule
from django_cron_jobs.monitoring import backlogs, schedule_states, stats
from tests import rows

pytestmark = pytest.mark.django_db


def test_a_count_stops_at_its_cap_and_says_so():
    Job.objects.enqueue_many("echo", [{}] * 3)

    assert [str(stats.count(Job.objects.all(), cap)) for cap in (2, 3, 4)] == ["2+", "3", "3"]
    assert not stats.count(Job.objects.filter(name="other"))


@pytest.mark.parametrize("seed", range(10))
def test_queues_agree_with_counting_every_job(seed, monkeypatch):
    monkeypatch.setattr(backlogs, "MOST_COUNTED", 4)
    chance = random.Random(seed)
    jobs = Job.objects.bulk_create(
        Job(
            name="echo",
            queue=queue,
            status=chance.choice(["pending", "pending", "scheduled", "completed"]),
            priority=chance.randrange(3),
            run_at=rows.ago(chance.randrange(1, 500) * 1000),
        )
        for queue in "abcdef"
        for _ in range(chance.choice([0, 1, 4, 8, 20]))
    )
    pending = [job for job in jobs if job.status == "pending"]
    depths = Counter(job.queue for job in pending)

    queues = backlogs.queues([])

    assert {queue.name: queue.depth for queue in queues} == {
        name: stats.Count(min(depth, 4), depth > 4) for name, depth in depths.items()
    }
    worst = max(queue.lag for queue in queues)
    assert abs(rows.ago(worst) - min(job.run_at for job in pending)).total_seconds() < 100


def test_shallow_queues_take_three_queries_however_many_there_are(django_assert_num_queries):
    Job.objects.bulk_create(Job(name="echo", queue=f"queue-{number}") for number in range(80))

    with django_assert_num_queries(3):  # One is for the pauses.
        assert len(backlogs.queues([])) == backlogs.MOST_QUEUES


def test_a_queue_is_served_only_by_a_worker_that_still_claims_from_it():
    for queue in "mail", "reports", "video":
        Job.objects.enqueue("echo", queue=queue)
    rows.worker("mail")
    rows.worker("reports", state="draining")
    rows.worker("video", silent_for=60)

    queues = backlogs.queues(stats.live_workers())

    assert [queue.name for queue in queues if queue.served] == ["mail"]


def test_dead_letters_tell_the_unresolved_from_the_rest():
    rows.dead_letter(age=900, resolved=True)
    rows.dead_letter(age=5)
    oldest = rows.dead_letter(age=500)

    assert stats.dead_letters() == stats.DeadLetters(
        stats.Count(3), stats.Count(2), oldest.pk, oldest.finished_at
    )


def test_a_schedule_is_failing_from_its_third_failure_in_a_row_until_it_is_paused():
    rows.schedule("flaky", job_name="give_up")
    failing = []
    for _ in range(3):
        JobSchedule.objects.trigger("flaky")
        testing.drain()
        failing.append([each.name for each in schedule_states.keep_failing()])

    assert failing == [[], [], ["flaky"]]
    JobSchedule.objects.set_enabled("flaky", False)
    assert not schedule_states.keep_failing()


def test_the_next_schedule_is_the_soonest_that_will_fire():
    rows.schedule("paused", cron="* * * * * *", enabled=False)
    rows.schedule("distant", cron="0 0 0 1 1 * 2099")
    rows.schedule("soon", cron="0 * * * *")

    assert stats.next_schedule().name == "soon"
