"""Claims beside other claims, and PostgreSQL's one-statement claim beside the general one."""

import random
import tracemalloc
from datetime import timedelta

import pytest
from django.db import connection, transaction
from django.test.utils import CaptureQueriesContext

from django_cron_jobs.db import pending
from django_cron_jobs.db.dialects import dialect_of
from django_cron_jobs.db.pending import ORDER_COLUMNS, Partition, front, partitions, scopes_of
from django_cron_jobs.engine.jobs import claim as claiming
from django_cron_jobs.engine.jobs.claim import Claimable, claim_in_one_statement
from django_cron_jobs.models import Job
from django_cron_jobs.util import clock
from tests.engine.test_firing_races import in_another_connection
from tests.worker.support import on_a_server, only_on

pytestmark = pytest.mark.django_db
on_postgresql = only_on("postgresql")


@on_a_server
@pytest.mark.django_db(transaction=True)
@pytest.mark.parametrize("queues", [[], ["default"], ["default", "mail"]])
def test_a_claim_locks_no_more_jobs_than_it_takes(queues):
    Job.objects.enqueue_many("echo", [{}] * 500)

    with transaction.atomic():
        claiming.claim("first", 10, Claimable(queues=queues))
        in_another_connection(lambda: claiming.claim("second", 500, Claimable(queues=queues)))

    assert Job.objects.filter(status="processing", worker="second").count() == 490


@on_a_server
@pytest.mark.django_db(transaction=True)
@pytest.mark.parametrize("queues", [[], ["default"], ["default", "mail"]])
def test_jobs_that_a_claim_has_only_read_so_far_go_to_nobody_else(queues):
    Job.objects.enqueue_many("echo", [{}] * 30)
    among = Claimable(queues=queues)

    with transaction.atomic():
        read = front(Job.objects.all(), scopes_of(queues), ORDER_COLUMNS, 10, lock=True)
        ours = {row["id"] for row in read}
        in_another_connection(lambda: claiming.claim("second", 30, among))

    assert set(Job.objects.filter(status="pending").values_list("id", flat=True)) == ours


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize(
    "way", ["claim", pytest.param("claim_in_one_statement", marks=on_postgresql)]
)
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
    while batch := getattr(claiming, way)("worker", chance.randint(1, 9), among):
        claims += batch
    claims += claiming.claim("worker", 80, among)  # The short claim gives up at an obstruction.

    assert [claim.job_id for claim in claims] == expected
    assert (
        sorted(claims, key=lambda each: (-each.options.priority, each.run_at, each.job_id))
        == claims
    )


@pytest.mark.parametrize("are_named", [False, True])
def test_a_claim_takes_no_more_statements_for_fifty_queues_than_for_one(are_named):
    def statements(queues):
        Job.objects.bulk_create(Job(name="echo", queue=queue) for queue in queues * 5)
        with CaptureQueriesContext(connection) as queries:
            assert len(claiming.claim("w", 4, Claimable(queues=queues * are_named))) == 4
        return len(queries)

    assert statements(["only"]) == statements([f"queue-{number}" for number in range(50)])


def rows_read(work):
    """By the server's own count, or on SQLite in steps of its virtual machine."""
    if connection.vendor == "sqlite":
        steps = []
        connection.connection.set_progress_handler(lambda: steps.append(1), 20)
        work()
        connection.connection.set_progress_handler(None, 0)
        return len(steps)
    sql = {
        "mysql": "SHOW SESSION STATUS LIKE 'Handler_read%'",
        "postgresql": "SELECT 1, pg_stat_get_xact_tuples_returned(oid) FROM pg_class "
        "WHERE relname LIKE '%cron_jobs_job%'",
    }[connection.vendor]
    dialect = dialect_of(connection)
    before = sum(int(count) for _, count in dialect.execute(sql))
    work()
    return sum(int(count) for _, count in dialect.execute(sql)) - before


@pytest.mark.parametrize("queues", [[], ["default"]])
def test_a_backlog_that_this_worker_cannot_run_is_not_walked(queues, monkeypatch):
    if connection.vendor == "postgresql":  # Rows that earlier tests have rolled back count too.
        dialect_of(connection).execute("TRUNCATE django_cron_jobs_job CASCADE")
    for stranger in "aardvark", "zebra":
        Job.objects.enqueue_many(stranger, [{}] * 2500, priority=1)
    ours = Job.objects.enqueue_many("echo", [{}] * 6)
    among, claims = Claimable(["echo"], queues), []
    if connection.vendor == "postgresql":
        monkeypatch.setattr(connection, "cron_jobs_preamble", None, raising=False)
        dialect_of(connection).limit_waits(2, 30)  # As a worker has it, until the test ends.

    for _ in range(2):
        assert rows_read(lambda: claims.extend(claiming.claim("worker", 4, among))) < 1000

    assert [claim.job_id for claim in claims] == [job.pk for job in ours]
    Job.objects.exclude(name="echo").delete()
    claiming.claim("worker", 4, among)
    assert among.front.is_plain


def test_expected_partitions_are_found_whatever_their_depth_and_number():
    chance = random.Random(1)
    expected_partitions = {
        Partition(f"q{chance.randrange(20)}", f"n{chance.randrange(30)}") for _ in range(500)
    }
    depths = {
        lane: chance.choice([1] * 20 + [39, 40, 41, 100]) for lane in sorted(expected_partitions)
    }
    Job.objects.bulk_create(Job(**lane._asdict()) for lane in depths for _ in range(depths[lane]))
    among = Claimable({each.name for each in expected_partitions} - {"n0"})
    among.front.is_obstructed = True

    assert sorted(partitions(dialect_of("default"))) == sorted(expected_partitions)
    first = Job.objects.exclude(name="n0").order_by("run_at", "id").values_list("id", flat=True)
    assert [claim.job_id for claim in claiming.claim("worker", 300, among)] == list(first[:300])


def test_a_claim_reads_only_what_it_takes_and_that_within_a_budget():
    text = random.Random(1).randbytes(200_000).hex()
    for queue in "ab":
        Job.objects.enqueue_many("echo", [{"text": text}, {}] * 20, queue=queue)
    tracemalloc.start()

    claims = claiming.claim("worker", 80, Claimable(queues=["a", "b"]))

    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert [claim.read_payload() for claim in claims] == [{"text": text}, {}] * 16
    assert peak < 10 * 2**20  # All of them are 16 MiB.


def claim_at_once(slots=2, queues=()):
    return claim_in_one_statement("worker", slots, Claimable(["echo", "add"], queues))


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

    assert outcome(claim_at_once) == outcome(lambda: claiming.claim("worker", 2))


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
        claiming.claim("another", 1)
        in_another_connection(claim_at_once)

    assert list(Job.objects.order_by("id").values_list("worker", "attempts")) == [
        ("another", 1),
        ("worker", 1),
    ]


@on_postgresql
def test_the_front_of_a_partition_is_found_without_scanning_the_others(db):
    Job.objects.enqueue_many("a", [{}] * 10_000)
    Job.objects.enqueue_many("b", [{}] * 1000)
    dialect = dialect_of(connection)
    dialect.execute("ANALYZE django_cron_jobs_job")
    dialect.execute("SET LOCAL enable_sort = off")
    sql, values = pending.front_query(dialect, pending.Partition("default", "b"), ["id"], 1)

    [([explained],)] = dialect.execute(f"EXPLAIN (ANALYZE, BUFFERS, FORMAT JSON) {sql}", values)

    assert explained["Plan"]["Shared Hit Blocks"] + explained["Plan"]["Shared Read Blocks"] < 20
