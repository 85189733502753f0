"""Claims under limits and pauses, against a model that knows nothing of blocking."""

import random
from collections import Counter
from datetime import timedelta

import pytest
from django.db import connection, transaction

from django_cron_jobs import Limit, job, queues
from django_cron_jobs.db.dialects import dialect_of
from django_cron_jobs.engine.jobs import claim as claiming
from django_cron_jobs.engine.jobs import finish as finishing
from django_cron_jobs.engine.jobs import prune, rescue, unblock
from django_cron_jobs.engine.jobs.claim import Claimable, claim_in_one_statement
from django_cron_jobs.handlers import registry
from django_cron_jobs.handlers.attempts import Report
from django_cron_jobs.models import BlockedGroup, Job, RateLimitEvent
from django_cron_jobs.util import clock as our_clock
from tests import rows
from tests.engine.test_claiming import on_postgresql, rows_read
from tests.engine.test_firing_races import in_another_connection
from tests.worker.support import on_a_server

pytestmark = pytest.mark.django_db


def limited(*names, **limit):
    for name in names or ["charge"]:
        registry.handlers.pop(name, None)
        job(name, limit=Limit("gateway", **limit) if limit else None)(lambda **payload: None)


class Claimer:
    """Goes on as a worker does, until a claim has settled."""

    def __init__(self, *queues, name="w"):
        self.among, self.name = Claimable(queues=queues), name
        self.state = self.among.limiter_state

    def take(self, slots=1, **more):
        claims = []
        for _ in range(100):
            self.state.has_more, self.state.retry_at = False, None
            wanted = slots - len(claims)
            claims += claiming.claim(self.name, wanted, self.among, **more)
            if len(claims) >= slots or not self.state.has_more:
                return claims
        raise AssertionError("It never settled")

    def ids(self, slots=1, **more):
        return [claim.job_id for claim in self.take(slots, **more)]


def follow_changed_limits():
    worker = rows.worker()
    while unblock.follow_changed_limits(worker, our_clock.now()):
        pass


def complete(claims):
    now = our_clock.now()
    finishing.finish([Report(claim, now, "completed", now) for claim in claims])


def test_a_shortlist_whose_jobs_have_gone_hides_no_new_job(clock):
    claimer = Claimer()
    claimer.among.front.is_obstructed = True
    _, gone = Job.objects.enqueue_many("echo", [{}] * 2)
    claimer.take()
    claimer.among.front.is_obstructed = True
    claimer.among.front.read_times.rest_until = float("inf")

    gone.cancel()
    new = Job.objects.enqueue("echo")

    assert claimer.ids() == [new.pk]


@pytest.mark.parametrize("seed", range(8))
def test_claims_take_exactly_what_a_simple_model_would(clock, seed):
    chance = random.Random(seed)
    running, starts = [(2, None), (None, 3), (1, 4), (3, 5)][seed % 4]
    limited("charge", "refund", running=running, rate=starts and f"{starts}/10s", per="account")
    claimers, waiting, held, started = [Claimer(), Claimer()], [], {}, []
    for claimer in claimers * (seed >= 4):  # Every read counts as slow, so shortlists last.
        claimer.among.front.read_times.round_trip = -1

    def key(each):
        return str(each.payload.get("account")) if each.name != "echo" else None

    def first_allowed(taken):
        busy = Counter(map(key, [*held.values(), *taken]))
        recent = Counter(k for k, at in started if at > our_clock.now() - timedelta(seconds=10))
        recent.update(map(key, taken))
        for each in sorted(waiting, key=lambda each: (-each.priority, each.run_at, each.pk)):
            has_room = busy[key(each)] < (running or 99) and recent[key(each)] < (starts or 99)
            if each not in taken and (key(each) is None or has_room):
                return [each]
        return []

    claims = {}
    for _ in range(40):
        clock.shift(chance.choice([0.125, 1, 5]))  # A shortlist looks for new jobs every 0.1 s.
        for _ in range(chance.choice([0, 1, 9])):
            name = chance.choice(["charge"] * 5 + ["refund"] * 3 + ["echo"])
            payload = chance.choice([{"account": 1}] * 4 + [{"account": "1"}, {"account": 2}, {}])
            where = {"queue": chance.choice("ab"), "priority": chance.choice([0, 0, 1])}
            waiting.append(Job.objects.enqueue(name, payload, **where))
        if waiting and chance.random() < 0.2:
            waiting.pop(chance.randrange(len(waiting))).cancel()
        ended = chance.sample(sorted(held), chance.randint(0, len(held)))
        complete([claims[pk] for pk in ended])
        held = {pk: each for pk, each in held.items() if pk not in ended}

        # One at a time, since free jobs do not wait while a claim has more limited jobs to try.
        for _ in range(chance.randint(1, 5)):
            expected = first_allowed([])
            for claim in chance.choice(claimers).take():
                [each] = [each for each in waiting if each.pk == claim.job_id]
                assert each.name == "echo" or [each] == expected
                expected = []
                claims[each.pk] = claim
                waiting.remove(held.setdefault(each.pk, each))
                started.append((key(each), our_clock.now()))
            assert not expected


def test_one_claim_takes_no_more_of_a_key_than_its_limit():
    limited(running=2, per="account")
    jobs = Job.objects.enqueue_many("charge", [{"account": each} for each in "aaaabbbbc"])
    assert Claimer().ids(50) == [jobs[place].pk for place in (0, 1, 4, 5, 8)]
    assert set(Job.objects.filter(status="pending").values_list("attempts", flat=True)) == {0}


def test_a_rate_counts_retries_and_says_when_to_look_again(clock):
    limited(rate="2/m")
    Job.objects.enqueue_many("charge", [{}] * 2)
    claimer, opening = Claimer(), our_clock.now() + timedelta(minutes=1)
    finishing.finish([Report(claim, our_clock.now()) for claim in claimer.take(2)])

    for _ in range(2):  # Once as they are blocked, and once from their group.
        assert (claimer.take(), claimer.state.retry_at) == ([], opening)
    clock.move_to(opening - timedelta(microseconds=1))
    assert claimer.take() == []
    clock.move_to(opening)
    assert len(claimer.take(2)) == 2

    clock.shift(121)
    list(prune.prune())
    assert not RateLimitEvent.objects.exists()


def test_a_dead_workers_places_come_back_with_its_rescue():
    limited(running=1)
    first, _ = Job.objects.enqueue_many("charge", [{}] * 2)
    claimer = Claimer()
    assert claimer.ids(2) == [first.pk]
    assert claimer.ids() == []
    rescue.rescue_orphans(our_clock.now())
    assert claimer.ids(2) == [first.pk]


def test_jobs_are_claimed_ahead_only_as_far_as_their_limit_has_room():
    limited(running=2)
    jobs = [Job.objects.enqueue(name) for name in ("echo", "charge", "charge", "charge", "echo")]

    assert Claimer().ids(1, prefetch=9) == [jobs[place].pk for place in (0, 1, 2, 4)]


def test_a_job_under_a_rate_is_not_claimed_ahead_nor_passed_by_what_is():
    limited(rate="5/s")
    jobs = [Job.objects.enqueue(name) for name in ("echo", "echo", "charge", "echo")]
    assert Claimer().ids(1, prefetch=9) == [jobs[0].pk, jobs[1].pk]


def test_large_payloads_are_limited_by_their_keys_too():
    limited(running=1, per="account")
    text = random.Random(1).randbytes(20_000).hex()
    jobs = Job.objects.enqueue_many("charge", [{"text": text, "account": each} for each in "aab"])
    assert Claimer().ids(3) == [jobs[0].pk, jobs[2].pk]


def test_an_expired_job_uses_up_no_start(clock):
    limited(rate="1/h")
    stale, fresh = Job.objects.enqueue("charge", start_within=1), Job.objects.enqueue("charge")
    clock.shift(2)
    assert Claimer().ids(2) == [stale.pk, fresh.pk]


@pytest.mark.parametrize("change", [{}, {"rate": "9/d"}, {"rate": "1/d", "per": "account"}])
def test_a_deploy_that_changes_a_limit_lets_its_blocked_jobs_go(change):
    limited(rate="1/d")
    Job.objects.enqueue("nobody_has_it", priority=1)
    Job.objects.enqueue_many("charge", [{"account": each} for each in range(3)])
    claimer = Claimer()
    assert len(claimer.take(3)) == 1

    limited(**change)
    follow_changed_limits()

    assert len(claimer.take(3)) == 2


def test_blocked_jobs_that_were_moved_by_hand_are_found_again():
    limited(running=1)
    Job.objects.enqueue_many("charge", [{}] * 2)
    claimer = Claimer()
    complete(claimer.take(2))
    Job.objects.update(queue="elsewhere")
    list(prune.prune())
    assert len(claimer.take()) == 1


def test_no_group_outlasts_its_jobs():
    limited(running=1)
    Job.objects.enqueue_many("charge", [{}] * 3)
    claimer = Claimer()
    while claims := claimer.take(2):
        complete(claims)
    assert (Job.objects.filter(status="completed").count(), BlockedGroup.objects.count()) == (3, 0)


@pytest.mark.parametrize("obstacle", ["running", "rate", "pause"])
@pytest.mark.django_db(transaction=True)
def test_a_backlog_that_is_held_is_not_walked(obstacle, monkeypatch):
    monkeypatch.setattr(connection, "cron_jobs_preamble", None, raising=False)
    dialect_of(connection).limit_waits(2, 30)
    limited(per="account", **{"rate": "1/h"} if obstacle == "rate" else {"running": 1})
    Job.objects.enqueue_many("charge", [{"account": 0}] * 2500, priority=1, queue="busy")
    if obstacle == "pause":
        queues.pause("busy")
    claimer, claims = Claimer(), []
    claimer.take(2)
    if connection.vendor == "postgresql":  # Or each blocked row's earlier version counts.
        dialect_of(connection).execute("VACUUM django_cron_jobs_job")
    ours = [Job.objects.enqueue("echo"), Job.objects.enqueue("charge", {"account": 1})]

    with transaction.atomic():
        cost = rows_read(lambda: claims.extend(claimer.ids(4)))

    assert claims == [each.pk for each in ours]
    assert cost < 1000


@on_a_server
@pytest.mark.django_db(transaction=True)
def test_while_one_claim_has_the_lock_another_takes_only_free_jobs():
    limited(running=2)
    Job.objects.enqueue_many("charge", [{}] * 5)
    Claimer().take()  # Which also makes the lock's row.
    with transaction.atomic():
        Claimer().take()
        in_another_connection(lambda: Job.objects.enqueue("echo"))
        in_another_connection(lambda: claiming.claim("second", 9))
    assert [job.name for job in Job.objects.filter(status="processing", worker="second")] == [
        "echo"
    ]


@on_a_server
@pytest.mark.django_db(transaction=True)
def test_a_job_that_somebody_keeps_locked_holds_up_no_other():
    limited(running=1)
    first, second = Job.objects.enqueue_many("charge", [{}] * 2)
    with transaction.atomic():
        Job.objects.select_for_update().get(pk=first.pk)
        in_another_connection(Claimer().take)
    assert list(Job.objects.filter(status="processing", worker="w")) == [second]


@on_postgresql
def test_the_short_claim_takes_no_limited_or_paused_job():
    limited(running=1)
    Job.objects.enqueue("charge")
    Job.objects.enqueue("echo", queue="mail")
    queues.pause("mail")
    assert claim_in_one_statement("w", 9, Claimable(["charge", "echo"])) == []
