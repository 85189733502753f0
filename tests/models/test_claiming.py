"""Claims beside other claims, and PostgreSQL's one-statement claim beside the general one."""

import random
from datetime import timedelta

import pytest
from django.db import connection, transaction
from django.test.utils import CaptureQueriesContext

from django_cron_jobs.core import clock
from django_cron_jobs.models import Job
from django_cron_jobs.models.transitions.claiming import Claimable, place_in_order
from tests.models.test_firing_races import in_another_connection
from tests.worker.support import on_a_server, only_on

pytestmark = pytest.mark.django_db
on_postgresql = only_on("postgresql")


@on_a_server
@pytest.mark.django_db(transaction=True)
@pytest.mark.parametrize("queues", [[], ["default"], ["default", "mail"]])
def test_a_claim_locks_no_more_jobs_than_it_takes(queues):
    Job.objects.enqueue_many("echo", [{}] * 500)

    with transaction.atomic():
        Job.objects.claim("first", 10, Claimable(queues=queues))
        in_another_connection(lambda: Job.objects.claim("second", 500, Claimable(queues=queues)))

    assert Job.objects.held_by("second").count() == 490


@on_a_server
@pytest.mark.django_db(transaction=True)
@pytest.mark.parametrize("queues", [[], ["default"], ["default", "mail"]])
def test_jobs_that_a_claim_has_only_read_so_far_go_to_nobody_else(queues):
    Job.objects.enqueue_many("echo", [{}] * 30)
    among = Claimable(queues=queues)

    with transaction.atomic():
        ours = {row["id"] for row in Job.objects.front(among, 10, lock=True)}
        in_another_connection(lambda: Job.objects.claim("second", 30, among))

    assert set(Job.objects.filter(status="pending").values_list("id", flat=True)) == ours


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("way", ["claim", pytest.param("claim_at_once", marks=on_postgresql)])
def test_claims_take_exactly_the_claimable_jobs_in_order(way, seed):
    chance, now = random.Random(seed), clock.now()
    Job.objects.bulk_create(
        Job(
            name=chance.choice(["echo", "Echo", "add"]),
            queue=chance.choice(["a", "A", "b", "c"]),
            status=chance.choice(["pending", "pending", "scheduled"]),
            priority=chance.randrange(-1, 2),
            run_at=now - timedelta(seconds=chance.randrange(5)),
        )
        for _ in range(80)
    )
    among = Claimable(
        ["echo", "add"], [[], ["a"], ["a", "c"]][seed % 3], now - timedelta(seconds=1)
    )
    expected = [
        job.pk
        for job in Job.objects.filter(status="pending").order_by("-priority", "run_at", "id")
        if job.name in among.names
        and job.queue in (among.queues or [job.queue])
        and job.run_at < now
    ]

    claims = []
    while batch := getattr(Job.objects, way)("worker", chance.randint(1, 9), among):
        claims += batch

    assert [claim.job_id for claim in claims] == expected
    assert sorted(claims, key=place_in_order) == claims


@pytest.mark.parametrize("are_named", [False, True])
def test_a_claim_takes_no_more_statements_for_fifty_queues_than_for_one(are_named):
    def statements(queues):
        Job.objects.bulk_create(Job(name="echo", queue=queue) for queue in queues * 5)
        with CaptureQueriesContext(connection) as queries:
            assert len(Job.objects.claim("w", 4, Claimable(queues=queues * are_named))) == 4
        return len(queries)

    assert statements(["only"]) == statements([f"queue-{number}" for number in range(50)])


def claim_at_once(slots=2, queues=()):
    return Job.objects.claim_at_once("worker", slots, Claimable(["echo", "add"], queues))


@on_postgresql
def test_both_ways_give_the_same_claim_and_leave_the_same_row(time_machine):
    time_machine.move_to("2027-01-13 09:00:00.123456+00:00", tick=False)
    Job.objects.enqueue("add", {"a": 1e23}, timeout=5)

    def outcome(claim_jobs):
        with transaction.atomic():
            [claim] = claim_jobs()
            [row] = Job.objects.values()
            transaction.set_rollback(True)
        assert row.pop("token") == claim.token
        return claim._replace(token=""), row

    assert outcome(claim_at_once) == outcome(lambda: Job.objects.claim("worker", 2))


@on_postgresql
def test_the_short_claim_takes_only_due_jobs_of_the_workers_handlers_and_queues():
    Job.objects.enqueue("echo", delay=60)
    Job.objects.enqueue("nobody_has_it")
    Job.objects.enqueue("echo", queue="elsewhere")
    ours = Job.objects.enqueue("echo")

    assert [claim.job_id for claim in claim_at_once(slots=9, queues=["default"])] == [ours.pk]


@on_postgresql
@pytest.mark.django_db(transaction=True)
def test_the_short_claim_passes_over_a_job_that_another_worker_is_claiming():
    Job.objects.enqueue_many("echo", [{}] * 2)

    with transaction.atomic():
        Job.objects.claim("another", 1)
        in_another_connection(claim_at_once)

    assert list(Job.objects.order_by("id").values_list("worker", "attempts")) == [
        ("another", 1),
        ("worker", 1),
    ]
