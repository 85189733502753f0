"""Claims beside other claims, and PostgreSQL's one-statement claim beside the general one."""

import pytest
from django.db import transaction

from django_cron_jobs.models import Job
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
        Job.objects.claim("first", 10, queues=queues)
        in_another_connection(lambda: Job.objects.claim("second", 500, queues=queues))

    assert Job.objects.held_by("second").count() == 490


def claim_if_few(slots=2, queues=()):
    return Job.objects.claim_if_few("worker", slots, names=["echo", "add"], queues=queues)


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

    assert outcome(claim_if_few) == outcome(lambda: Job.objects.claim("worker", 2))


@on_postgresql
def test_the_short_claim_leaves_a_backlog_to_the_claim_that_knows_the_order():
    Job.objects.enqueue_many("echo", [{}] * 3)

    assert claim_if_few(slots=2) == []
    assert len(claim_if_few(slots=3)) == 3


@on_postgresql
def test_the_short_claim_takes_only_due_jobs_of_the_workers_handlers_and_queues():
    Job.objects.enqueue("echo", delay=60)
    Job.objects.enqueue("nobody_has_it")
    Job.objects.enqueue("echo", queue="elsewhere")
    ours = Job.objects.enqueue("echo")

    assert [claim.job_id for claim in claim_if_few(slots=9, queues=["default"])] == [ours.pk]


@on_postgresql
@pytest.mark.django_db(transaction=True)
def test_the_short_claim_passes_over_a_job_that_another_worker_is_claiming():
    Job.objects.enqueue_many("echo", [{}] * 2)

    with transaction.atomic():
        Job.objects.claim("another", 1)
        in_another_connection(claim_if_few)

    assert list(Job.objects.order_by("id").values_list("worker", "attempts")) == [
        ("another", 1),
        ("worker", 1),
    ]
