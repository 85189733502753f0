"""Features that are used together cost no more than each alone, by counts of statements or rows."""

import random
import tracemalloc
from datetime import timedelta
from itertools import pairwise

import pytest
from django.db import connection, transaction
from django.test.utils import CaptureQueriesContext

from django_cron_jobs import InvalidInputError, Limit, job, queues
from django_cron_jobs.cron import Timetable
from django_cron_jobs.cron.expression import Expression
from django_cron_jobs.db.dialects import dialect_of
from django_cron_jobs.engine.jobs import claim as claiming
from django_cron_jobs.engine.jobs import expire, look_ahead, prune, unblock
from django_cron_jobs.engine.schedules import deploy, fire
from django_cron_jobs.engine.schedules.batches import no_heartbeat
from django_cron_jobs.engine.schedules.catch_up import WaitingTimes
from django_cron_jobs.models import Job, JobSchedule, Worker
from django_cron_jobs.util import clock as our_clock
from tests import rows
from tests.engine.test_claiming import rows_read
from tests.engine.test_limiting import Claimer, complete, follow_changed_limits, limited
from tests.schedules import at, stored, upsert
from tests.worker.support import on_a_server

pytestmark = pytest.mark.django_db


def statements(work):
    with CaptureQueriesContext(connection) as queries:
        work()
    return len(queries)


def hold(obstacle, count):
    if obstacle == "limit":
        limited(rate="1/d")
    elif obstacle == "pause":
        queues.pause("held")
    name = {"limit": "charge", "pause": "echo", "unknown": "stranger"}[obstacle]
    Job.objects.enqueue_many(name, [{}] * count, queue="held", priority=1)
    Claimer().take(2)


@pytest.mark.parametrize("held", [2, 200])
@pytest.mark.parametrize("obstacle", ["limit", "pause", "unknown"])
def test_beside_held_jobs_a_claim_takes_no_more_statements_for_more_queues(obstacle, held):
    hold(obstacle, held)

    def cost(count):
        jobs = [Job(name="echo", queue=f"q{number}") for number in range(count)]
        Job.objects.bulk_create(jobs)
        first = Job.objects.filter(status="pending", queue__startswith="q").order_by("run_at", "id")
        expected, taken = list(first.values_list("id", flat=True)[:4]), []
        count = statements(lambda: taken.extend(Claimer().ids(4)))
        assert taken == expected
        return count

    assert cost(100) == cost(1000) < 20


@pytest.mark.parametrize("other", ["key", "limit"])
def test_a_job_behind_a_large_backlog_starts_before_that_is_blocked(clock, monkeypatch, other):
    monkeypatch.setattr(look_ahead, "PAGE_SIZE", 1000)
    limited(running=1, per="account")
    job("refund", limit=Limit("another", running=1))(lambda: None)
    Job.objects.enqueue_many("charge", [{"account": "large"}] * 4000)
    first, second = Job.objects.enqueue_many("charge" if other == "key" else "refund", [{}] * 2)
    clock.shift(2)
    claimer = Claimer()

    claims = claimer.take(2)

    assert claims[1].job_id == first.pk
    assert Job.objects.filter(status="pending", bucket__isnull=False).count() < 1500
    complete(claims[1:])
    assert claimer.ids() == [second.pk]


def test_each_key_keeps_its_order_while_a_backlog_is_blocked(clock):
    limited(running=1, per="account")
    accounts = ["a"] * 1200 + ["b"] * 300 + ["c"] * 3
    jobs = Job.objects.enqueue_many("charge", [{"account": each} for each in accounts])
    clock.shift(2)
    claimers, order = [Claimer(), Claimer()], []

    for number in range(12):
        complete(claims := claimers[number % 2].take(4))
        order += [claim.job_id for claim in claims]

    for account, count in ("a", 12), ("b", 12), ("c", 3):
        own = [job.pk for job in jobs if job.payload["account"] == account]
        assert [pk for pk in order if pk in own] == own[:count]


def test_changing_how_many_may_run_rewrites_no_job():
    limited(running=3, per="account")
    Job.objects.enqueue_many("charge", [{}] * 50)
    claimer = Claimer()
    claimer.take(9)

    limited(running=4, per="account")
    follow_changed_limits()

    assert not Job.objects.filter(status="pending", bucket=None).exists()
    assert len(claimer.take(9)) == 1


def test_a_limit_that_is_removed_lets_its_jobs_go_a_batch_at_a_time():
    limited(running=1)
    Job.objects.enqueue_many("charge", [{}] * 1201)
    Claimer().take(2)
    limited()
    worker, blocked, counts = (
        rows.worker(),
        Job.objects.filter(status="pending").exclude(bucket=None),
        [],
    )

    while unblock.follow_changed_limits(worker, our_clock.now()):
        counts.append(blocked.count())

    assert counts == [700, 200, 0]


def test_a_tighter_rate_counts_the_starts_that_are_on_record(clock):
    limited(rate="5/s")
    Job.objects.enqueue_many("charge", [{}] * 20)
    complete(Claimer().take(20))
    limited(rate="5/h")
    follow_changed_limits()

    clock.shift(600)
    list(prune.prune())
    assert Claimer().take(20) == []
    clock.shift(3000)
    assert len(Claimer().take(20)) == 5


@pytest.mark.parametrize("has_been_seen", [False, True])
def test_a_free_place_goes_to_the_first_job_of_any_workers_queue(has_been_seen):
    limited(running=1)
    bulk = Claimer("bulk", name=rows.worker("bulk").name)
    urgent = Claimer("urgent", name=rows.worker("urgent").name)
    _, next_in_bulk = Job.objects.enqueue_many("charge", [{}] * 2, queue="bulk")
    running = bulk.take(2)
    first = Job.objects.enqueue("charge", queue="urgent", priority=100)
    last = Job.objects.enqueue("charge", queue="urgent")
    if has_been_seen:
        assert urgent.take() == []
    complete(running)

    for waiting, served, expected in (bulk, urgent, first), (urgent, bulk, next_in_bulk):
        assert waiting.take() == []
        assert waiting.state.retry_at
        complete(claims := served.take())
        assert [claim.job_id for claim in claims] == [expected.pk]
    assert urgent.ids() == [last.pk]


@pytest.mark.parametrize(
    "why", ["silent", "draining", "stalled", "busy", "paused", "no handler", "once"]
)
def test_a_job_that_no_live_worker_could_take_holds_up_nothing(why):
    limited(running=1)
    rival = rows.worker(
        "urgent",
        **{
            "silent": {"silent_for": 60},
            "draining": {"state": Worker.State.DRAINING},
            "once": {"runs_once": True},
            "stalled": {"stall": "children"},
            "no handler": {"handlers": {}, "limits": {}},
        }.get(why, {}),
    )
    if why == "busy":
        Job.objects.enqueue_many("echo", [{}] * 4, queue="urgent")
        claiming.claim(rival.name, 4)
    elif why == "paused":
        queues.pause("urgent")
    Job.objects.enqueue("charge", queue="urgent", priority=100)
    ours = Job.objects.enqueue("charge", queue="bulk")

    assert Claimer("bulk").ids() == [ours.pk]


@on_a_server
@pytest.mark.django_db(transaction=True)
def test_beside_an_old_snapshot_a_claim_does_not_walk_the_jobs_that_have_ended(clock, monkeypatch):
    monkeypatch.setattr(connection, "cron_jobs_preamble", None, raising=False)
    dialect_of(connection).limit_waits(2, 30)
    limited(running=5)
    snapshot = connection.copy()
    with snapshot.cursor() as cursor:
        cursor.execute(
            "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1"
            if connection.vendor == "postgresql"
            else "START TRANSACTION WITH CONSISTENT SNAPSHOT"
        )
    try:
        Job.objects.enqueue_many("echo", [{}] * 3000)
        for status in "processing", "completed":
            Job.objects.update(status=status)
        clock.shift(5)
        claimer, taken = Claimer(), []
        claimer.among.front.read_times.round_trip = -1  # Every read counts as slow.
        for _ in range(4):
            Job.objects.enqueue("charge")
            complete(claimer.take())
        claimer.among.front.read_times.rest_until += 60
        new = [Job.objects.enqueue(name) for name in ("echo", "charge")]

        with transaction.atomic():
            cost = rows_read(lambda: taken.extend(claimer.ids(4)))
    finally:
        snapshot.close()

    assert taken == [job.pk for job in new]
    assert cost < 300


def test_looking_for_expired_jobs_takes_no_statement_for_each_queue(clock):
    job("stale", start_within=1)(lambda: None)
    Job.objects.bulk_create(Job(name="stale", queue=f"q{number}") for number in range(400))
    clock.shift(2)

    assert statements(lambda: expire.expire_batch(our_clock.now())) < 30
    assert Job.objects.filter(status="skipped").count() == 400


def test_firing_takes_no_more_statements_with_jitter(clock):
    def cost(jitter):
        JobSchedule.objects.all().delete()
        clock.move_to(at("08:00"), tick=False)
        each = {"job_name": "echo", "cron": "0 9 * * *", "jitter": jitter}
        JobSchedule.objects.upsert_many({"name": f"{jitter}-{n}", **each} for n in range(200))
        count = statements(lambda: JobSchedule.objects.fire_due(at("09:10")))
        assert Job.objects.filter(schedule__isnull=False, scheduled_for=at("09:00")).count() == 200
        assert {each.next_due for each in JobSchedule.objects.all()} == {at("09:00", day=14)}
        return count

    assert cost(600) == cost(None)


def test_one_batch_fires_only_a_few_schedules_that_are_far_behind(clock):
    each = {"job_name": "echo", "every": 60, "missed_run_policy": "run-all"}
    JobSchedule.objects.upsert_many({"name": f"s{n}", **each} for n in range(40))

    assert 0 < fire.fire_batch(JobSchedule.objects.all(), no_heartbeat, at("08:00", day=14)) < 25


def test_checking_a_jitter_does_not_walk_through_the_times(monkeypatch):
    calls, next_match = [], Expression.next_match
    monkeypatch.setattr(Expression, "next_match", lambda *a: calls.append(1) or next_match(*a))

    upsert(cron="17 4,16 * * 2", timezone="Asia/Tokyo", jitter=3600)

    assert len(calls) < 5


@pytest.mark.parametrize("seed", range(20))
def test_the_least_gap_is_the_real_one_of_a_daily_expression(seed):
    chance = random.Random(seed)
    fields = [sorted(chance.sample(range(n), chance.randint(1, 3))) for n in (60, 60, 24)]
    timetable = Timetable.parse(" ".join(",".join(map(str, f)) for f in fields) + " * * *", "UTC")

    gaps = [b - a for a, b in pairwise(timetable.upcoming(at("00:00"), 30))]

    assert timedelta(seconds=timetable.rule.least_gap) == min(gaps)


@pytest.mark.parametrize("way", ["retire", "remove", "delete"])
def test_the_waiting_times_of_a_schedule_that_goes_are_recorded_as_skipped(clock, way):
    upsert(cron="0 * * * *", missed_run_policy="run-all")
    JobSchedule.objects.fire_due(at("12:30"))

    {"retire": deploy.retire, "remove": JobSchedule.objects.remove}.get(
        way, lambda name: JobSchedule.objects.all().delete()
    )("nightly")

    skip = Job.objects.get(status="skipped", schedule_name="nightly")
    assert (skip.scheduled_for, skip.skipped_until) == (at("10:00"), at("12:00"))
    if way == "retire":
        assert not WaitingTimes.of(stored()).is_catching_up
    else:
        assert skip.schedule_id is None


def test_enqueuing_many_takes_little_more_memory_than_the_jobs_it_returns():
    tracemalloc.start()
    jobs = Job.objects.enqueue_many("echo", ({"number": n} for n in range(10_000)))
    kept, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()

    assert peak < 1.2 * kept
    assert kept < 3000 * len(jobs)  # Each with its own copy of what it was loaded with takes 4,000.


def test_a_huge_key_gets_a_short_error():
    with pytest.raises(InvalidInputError, match="no such argument") as caught:
        JobSchedule.objects.upsert_many([{"name": "a", "job_name": "echo", "k" * 20_000_000: 1}])

    assert len(str(caught.value)) < 300
