import threading
import uuid
from datetime import UTC, datetime, timedelta

import pytest
from django.core.exceptions import ImproperlyConfigured
from django.db import connection, connections, transaction

from django_cron_jobs import InvalidInputError, current_job, job
from django_cron_jobs.models import Job
from django_cron_jobs.testing import drain, tick
from tests.sandbox import ledger
from tests.sandbox.jobs import add, echo, note

pytestmark = pytest.mark.django_db


def test_a_handler_is_still_a_plain_function():
    assert add(2, b=3) == 5
    assert current_job() is None
    assert not Job.objects.exists()


def test_a_bare_handler_is_named_by_its_dotted_path():
    assert job(module_level).enqueue().name == "tests.engine.test_enqueuing.module_level"


def module_level():
    pass


def test_two_handlers_cannot_share_a_name():
    with pytest.raises(ImproperlyConfigured, match=r"'add'.*sandbox\.jobs\.add.*module_level"):
        job("add")(module_level)


def test_a_generator_is_refused_as_a_handler():
    def rows():
        yield

    with pytest.raises(InvalidInputError, match="generator"):
        job(rows)


def test_enqueue_is_one_statement(django_assert_num_queries):
    with django_assert_num_queries(1):
        enqueued = add.enqueue(1, b=2)

    assert (enqueued.created, enqueued.status, enqueued.attempts) == (True, "pending", 0)
    assert Job.objects.get(pk=enqueued.pk).payload == {"a": 1, "b": 2}


def test_payload_keys_may_be_named_like_options():
    payload = {"self": 1, "name": 2, "delay": 3, "queue": 4}
    assert echo.enqueue(**payload).payload == payload


def test_queue_and_priority_are_fixed_at_enqueue_and_limits_only_when_given():
    plain = add.enqueue(1)
    custom = add.using(queue="urgent").using(priority=0, timeout=timedelta(minutes=1)).enqueue(1)

    assert (plain.queue, plain.priority, plain.timeout) == ("maths", 5, None)
    assert (custom.queue, custom.priority, custom.timeout) == ("urgent", 0, 60)


def test_a_rollback_takes_the_job_with_it():
    with transaction.atomic():
        echo.enqueue()
        echo.enqueue_many([{}, {}])
        transaction.set_rollback(True)

    assert not Job.objects.exists()


def test_a_delayed_job_waits_for_its_time():
    delayed = echo.using(delay=60).enqueue()

    assert delayed.status == "scheduled"
    assert tick(delayed.run_at - timedelta(seconds=1)).claimed == 0
    assert tick(delayed.run_at).completed == 1


def test_higher_priority_runs_first_and_then_the_oldest_due():
    past = datetime(2020, 1, 1, tzinfo=UTC)
    note.using(queue="a").enqueue(place=3)
    note.using(queue="b", run_at=past).enqueue(place=2)
    note.using(queue="c", priority=-1, run_at=past).enqueue(place=4)
    note.using(queue="d", priority=1).enqueue(place=1)

    drain()

    assert [entry["place"] for entry in ledger.read()] == [1, 2, 3, 4]


def test_without_use_tz_a_naive_time_is_local(settings):
    settings.USE_TZ, settings.TIME_ZONE = False, "Asia/Tokyo"

    Job.objects.enqueue("echo", run_at=datetime(2030, 1, 1, 9))

    assert Job.objects.get().run_at == datetime(2030, 1, 1, tzinfo=UTC)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dealy": 5}, "dealy"),
        ({"prority": 5}, "Did you mean 'priority'"),
        ({"delay": -1}, "Invalid delay"),
        ({"delay": 1, "run_at": datetime(2030, 1, 1, tzinfo=UTC)}, "not both"),
        ({"run_at": datetime(2030, 1, 1)}, "no time zone"),
        ({"run_at": datetime.min.replace(tzinfo=UTC)}, "not between"),
        ({"run_at": datetime.max.replace(tzinfo=UTC)}, "not between"),
        ({"run_at": "tomorrow"}, "not a datetime"),
        ({"unique_key": ""}, "is empty"),
        ({"unique_key": "k" * 256}, "longer than 255"),
    ],
)
def test_a_bad_option_is_refused(options, message):
    with pytest.raises(InvalidInputError, match=message):
        Job.objects.enqueue("echo", **options)
    assert not Job.objects.exists()


def test_enqueue_many_returns_saved_jobs_in_order():
    jobs = add.using(delay=5).enqueue_many({"a": number} for number in range(1200))

    stored = dict(
        Job.objects.filter(status="scheduled", queue="maths").values_list("id", "payload")
    )
    assert [stored[each.pk] for each in jobs] == [{"a": number} for number in range(1200)]


def test_enqueue_many_takes_all_or_nothing():
    with pytest.raises(InvalidInputError):
        echo.enqueue_many([{}, {"bad": object()}])
    with pytest.raises(InvalidInputError, match="unique_key"):
        echo.using(unique_key="k").enqueue_many([{}])

    assert echo.enqueue_many([]) == []
    assert not Job.objects.exists()


class TestUniqueKeys:
    def test_a_duplicate_returns_the_holder_and_drops_its_payload(self):
        holder = echo.using(unique_key="k").enqueue(version=1)

        duplicate = echo.using(unique_key="k").enqueue(version=2)

        assert (duplicate, duplicate.created, duplicate.payload) == (holder, False, {"version": 1})
        assert Job.objects.count() == 1

    def test_the_key_is_free_once_the_job_has_finished(self):
        echo.using(unique_key="k").enqueue()
        drain()
        assert echo.using(unique_key="k").enqueue().created

    def test_keys_are_compared_exactly_and_per_name(self):
        keys = ["Report", "report", "report ", "réport", "🙂", "🙃", 7, uuid.uuid4()]

        assert all(Job.objects.enqueue("echo", unique_key=key).created for key in keys)
        assert Job.objects.enqueue("note", unique_key="report").created

    @pytest.mark.django_db(transaction=True)
    def test_racing_connections_make_one_job(self):
        start, results = threading.Barrier(6), []

        def enqueue():
            start.wait()
            results.append(Job.objects.enqueue("echo", unique_key="k"))
            connections.close_all()

        threads = [threading.Thread(target=enqueue) for _ in range(6)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()

        assert results == [Job.objects.get()] * 6
        assert sum(each.created for each in results) == 1

    @pytest.mark.skipif(connection.vendor == "sqlite", reason="SQLite has one writer at a time")
    @pytest.mark.django_db(transaction=True)
    def test_a_holder_newer_than_the_callers_snapshot_is_found(self):
        def enqueue_elsewhere():
            Job.objects.enqueue("echo", {"first": True}, unique_key="k")
            connections.close_all()

        with transaction.atomic(), connection.cursor() as cursor:
            cursor.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
            assert not Job.objects.exists()
            thread = threading.Thread(target=enqueue_elsewhere)
            thread.start()
            thread.join()
            assert not Job.objects.exists()

            holder = Job.objects.enqueue("echo", unique_key="k")

        assert (holder.created, holder.payload) == (False, {"first": True})
