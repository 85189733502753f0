"""`meta`, MIDDLEWARE and the signal of an enqueue."""

from contextlib import contextmanager, suppress

import pytest
from django.contrib.auth.models import Group
from django.core import checks
from django.db import connection, transaction

from django_cron_jobs import InvalidInputError, current_job, job, register_command, signals
from django_cron_jobs.models import Job
from django_cron_jobs.testing import drain
from tests.sandbox.jobs import echo, echo_async, fail

pytestmark = pytest.mark.django_db
seen = []


class Outer:
    def enqueue(self, job):
        assert job.pk is None
        job.meta["order"] = [*job.meta.get("order", []), type(self).__name__]

    @contextmanager
    def run(self, run):
        seen.append((type(self).__name__, run.meta.get("order"), len(connection.atomic_blocks)))
        with suppress(Exception):
            yield


class Inner(Outer):
    pass


class Neither:
    pass


class Keys:
    def enqueue(self, job):
        if job.payload.get("refuse"):
            raise PermissionError("no tenant")
        job.unique_key = job.payload.get("key")


class FailsAfterwards:
    @contextmanager
    def run(self, run):
        yield
        raise LookupError("the tenant has gone")


@pytest.fixture
def use(settings):
    seen.clear()

    def use(*classes):
        settings.CRON_JOBS = {"MIDDLEWARE": [f"{__name__}.{each.__name__}" for each in classes]}

    return use


def test_meta_travels_with_a_job_and_is_not_passed_to_its_handler():
    @job("looks")
    def looks(number):
        return [current_job().meta, current_job().payload, current_job().created_at]

    with_meta, without = looks.using(meta={"tenant": "a"}).enqueue(1), looks.enqueue(2)
    drain()

    for row, meta, number in (with_meta, {"tenant": "a"}, 1), (without, {}, 2):
        row.refresh_from_db()
        assert row.result == [meta, {"number": number}, row.created_at.isoformat()]
        assert (row.meta, row.changed_fields()) == (meta, set())


@pytest.mark.parametrize(
    ("meta", "words"), [([1], "not a dict"), ({"a": "x" * 9000}, "8 KiB"), ({"a": {1}}, "a set")]
)
def test_bad_meta_is_refused(meta, words):
    with pytest.raises(InvalidInputError, match=words):
        echo.using(meta=meta).enqueue()


def test_the_newest_meta_wins_a_debounce():
    for number in 1, 2:
        echo.using(unique_key="k", debounce=5, meta={"n": number}).enqueue()

    assert Job.objects.get().meta == {"n": 2}


@pytest.mark.parametrize("kind", ["plain", "async", "command", "atomic"])
def test_the_first_middleware_is_outermost_and_outside_any_transaction(use, kind):
    use(Outer, Neither, Inner)
    handlers = {"plain": echo, "async": echo_async, "command": register_command("check")}
    handlers.get(kind, job("atomic", atomic=True)(lambda: None)).enqueue()

    assert drain().completed == 1
    depth = len(connection.atomic_blocks)
    assert seen == [(name, ["Outer", "Inner"], depth) for name in ("Outer", "Inner")]


def test_a_middleware_cannot_suppress_a_failure(use):
    use(Outer)
    fail.using(max_attempts=1).enqueue()

    assert drain().failed == 1


def test_one_that_raises_around_a_run_fails_the_attempt_unless_that_has_committed(use):
    use(FailsAfterwards)
    plain = echo.using(max_attempts=1).enqueue()
    atomic = job("atomic", atomic=True)(lambda: Group.objects.create(name="g").name).enqueue()
    drain()

    assert Job.objects.get(pk=plain.pk).last_error == "LookupError: the tenant has gone"
    assert Job.objects.get(pk=atomic.pk).result == Group.objects.get().name


def test_each_job_of_many_gets_its_own_meta_and_key_or_none_is_enqueued(use):
    use(Outer, Keys)
    with pytest.raises(PermissionError):
        echo.enqueue_many([{}] * 600 + [{"refuse": True}])
    assert not Job.objects.exists()

    jobs = echo.using(meta={"shared": 1}).enqueue_many([{}, {"key": "a"}, {"key": "a"}, {}])

    assert [each.created for each in jobs] == [True, True, False, True]
    assert [each.meta for each in Job.objects.all()] == [{"shared": 1, "order": ["Outer"]}] * 3


def test_job_enqueued_is_sent_for_new_jobs_inside_the_callers_transaction(listen):
    listen(signals.job_enqueued, lambda job, **kwargs: Group.objects.create(name=job.pk))
    with suppress(ZeroDivisionError), transaction.atomic():
        echo.enqueue()
        raise ZeroDivisionError

    jobs = [*echo.enqueue_many([{}] * 2), *(echo.using(unique_key="k").enqueue() for _ in "ab")]

    assert {int(each.name) for each in Group.objects.all()} == {each.pk for each in jobs}


@pytest.mark.parametrize("paths", ["a.b", ["nowhere.Middleware"], [Outer]])
def test_a_wrong_setting_fails_a_system_check(settings, paths):
    settings.CRON_JOBS = {"MIDDLEWARE": paths}

    assert "MIDDLEWARE" in checks.run_checks(tags=["cron_jobs"])[0].msg
