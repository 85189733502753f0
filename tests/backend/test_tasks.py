import pickle
import sys
from datetime import UTC, datetime, timedelta
from importlib import import_module

import django
import pytest

if django.VERSION < (6, 0):
    pytest.skip("django.tasks came with Django 6.0", allow_module_level=True)

from asgiref.sync import async_to_sync
from django.contrib.auth.models import User
from django.core.exceptions import ImproperlyConfigured
from django.db import transaction
from django.tasks import default_task_backend, signals, task, task_backends
from django.tasks.exceptions import InvalidTask, TaskResultDoesNotExist, TaskResultMismatch
from django.utils import timezone

from django_cron_jobs import InvalidInputError, Limit, Skip, Snooze, current_job, step
from django_cron_jobs.backend import CronJobsBackend, errors
from django_cron_jobs.engine.jobs import claim as claiming
from django_cron_jobs.engine.jobs.claim import Claimable
from django_cron_jobs.handlers import registry
from django_cron_jobs.models import DeadLetter, Job, JobAttempt, JobSchedule
from django_cron_jobs.testing import drain, tick
from tests.sandbox import ledger
from tests.shop import APPS_WITH_SHOP, SHOP

OURS = "django_cron_jobs.backend.CronJobsBackend"
IMMEDIATE = {"BACKEND": "django.tasks.backends.immediate.ImmediateBackend"}
TASKS = {
    "default": {"BACKEND": OURS, "QUEUES": ["default", "mail"]},
    "patient": {"BACKEND": OURS, "OPTIONS": {"MAX_ATTEMPTS": 3, "RETRY_DELAY": 0}},
    "hasty": {"BACKEND": OURS, "OPTIONS": {"TIMEOUT": 1}},
    "immediate": IMMEDIATE,
}
LATER = datetime(2040, 1, 1, tzinfo=UTC)
SIGNALS = "enqueued", "started", "finished"

pytestmark = pytest.mark.django_db


@pytest.fixture
def tasks(settings, install_shop):
    settings.TASKS = TASKS
    install_shop()
    return sys.modules[f"{SHOP}.tasks"]


@pytest.fixture
def heard():
    """Each of Django's signals, with the status and the live exception at that moment."""
    heard, names = [], {vars(signals)[f"task_{name}"]: name for name in SIGNALS}

    def listen(sender, signal, task_result, **kwargs):
        heard.append((names[signal], sender, task_result.status, sys.exc_info()[0]))

    for signal in names:
        signal.connect(listen)
    yield heard
    for signal in names:
        signal.disconnect(listen)


def finished(result):
    drain()
    result.refresh()
    return result


def job_of(result):
    return Job.objects.get(pk=result.id)


def plain():
    """An undecorated function, for tests that apply `task` themselves."""


def test_a_task_goes_from_ready_to_successful(tasks, django_assert_num_queries):
    with django_assert_num_queries(1):
        result = tasks.greet.enqueue("Ana", greeting="Olá")
    assert (result.status, result.attempts, result.started_at) == ("READY", 0, None)
    assert (job_of(result).queue, job_of(result).priority) == ("mail", 10)

    finished(result)

    assert (result.status, result.return_value, result.errors) == ("SUCCESSFUL", "Olá, Ana", [])
    assert result.worker_ids == [job_of(result).worker]
    assert result.enqueued_at <= result.started_at == result.last_attempted_at <= result.finished_at


@pytest.mark.parametrize(
    ("args", "kwargs"),
    [((), {}), ((1, (2, b"three")), {"args": [4], "kwargs": {"a": None}}), (([],), {"self_": 1.5})],
)
def test_a_result_reads_as_that_of_djangos_own_backend(tasks, args, kwargs):
    theirs = tasks.echo.using(backend="immediate").enqueue(*args, **kwargs)
    result_id = finished(tasks.echo.enqueue(*args, **kwargs)).id

    ours = tasks.echo.get_result(result_id)

    for name in "args", "kwargs", "status", "return_value", "attempts", "errors", "is_finished":
        assert getattr(ours, name) == getattr(theirs, name), name
    assert (ours.task, ours.backend) == (tasks.echo, "default")


def test_using_changes_one_job_and_not_the_tasks_defaults(tasks):
    changed = tasks.greet.using(priority=-5, queue_name="default", run_after=LATER)
    result = changed.enqueue("Ana")

    assert default_task_backend.get_result(result.id).task == result.task == changed
    usual = registry.resolve_options(tasks.greet.module_path)
    assert (usual.queue, usual.priority, usual.max_attempts) == ("mail", 10, 1)
    assert tick(LATER - timedelta(seconds=1)).claimed == 0
    assert tick(LATER).completed == 1


def test_higher_priority_runs_first(tasks):
    results = {p: tasks.echo.using(priority=p).enqueue() for p in (0, -100, 100)}

    tick()

    ran = [str(job_id) for job_id in JobAttempt.objects.values_list("job_id", flat=True)]
    assert ran == [results[priority].id for priority in (100, 0, -100)]


def test_an_async_task_through_the_async_api(tasks):
    User.objects.create()
    result = async_to_sync(tasks.count_users.aenqueue)()

    tick()

    async_to_sync(result.arefresh)()
    assert result.return_value == 1


def test_enqueuing_is_part_of_the_callers_transaction(tasks):
    with transaction.atomic():
        result = tasks.echo.enqueue()
        transaction.set_rollback(True)

    with pytest.raises(TaskResultDoesNotExist):
        result.refresh()


def test_a_failure_is_a_dead_letter_and_a_replay_adds_an_attempt(tasks):
    result = finished(tasks.introspect.enqueue(fail_times=1))

    (error,) = result.errors
    assert (result.status, result.attempts) == ("FAILED", 1)
    assert (error.exception_class_path, error.exception_class) == (
        "builtins.ValueError",
        ValueError,
    )
    assert error.traceback.splitlines()[1].endswith("in introspect")

    DeadLetter.objects.get(name=f"{SHOP}.tasks.introspect").replay()

    finished(result)
    assert (result.status, result.attempts, len(result.errors)) == ("SUCCESSFUL", 2, 1)
    assert result.started_at < result.last_attempted_at


def test_the_context_knows_the_attempts_before_it(tasks):
    result = finished(tasks.introspect.using(backend="patient").enqueue(fail_times=2))

    assert result.return_value == {
        "id": result.id,
        "attempt": 3,
        "status": "RUNNING",
        "errors": 2,
        "enqueued_at": result.enqueued_at.isoformat(),
    }
    assert [error.traceback[-10:] for error in result.errors] == ["attempt 1\n", "attempt 2\n"]


def test_signals_are_sent_as_by_djangos_own_backend(tasks, heard):
    for fail_times in 0, 1:
        tasks.introspect.using(backend="immediate").enqueue(fail_times)
    theirs = [(name, CronJobsBackend, *rest) for name, _, *rest in heard]
    heard.clear()

    for fail_times in 0, 1:
        finished(tasks.introspect.enqueue(fail_times))

    assert heard == theirs
    assert heard[-1] == ("finished", CronJobsBackend, "FAILED", ValueError)


def test_a_task_that_will_be_retried_has_not_finished(tasks, heard):
    finished(tasks.introspect.using(backend="patient").enqueue(fail_times=1))

    assert [name for name, *_ in heard] == ["enqueued", "started", "started", "finished"]


def test_a_nested_exception_class_resolves(tasks):
    assert finished(tasks.load_user.enqueue(0)).errors[0].exception_class is User.DoesNotExist


@pytest.mark.parametrize("stored", ["planted.Error", "os.system", "a.<locals>.Error", "print", "."])
def test_an_exception_class_is_never_imported(tasks, make_app, stored):
    make_app("planted", {"__init__.py": "class Error(Exception): ..."})
    result = finished(tasks.load_user.enqueue(0))
    JobAttempt.objects.update(error_type=stored)

    result.refresh()

    assert result.errors[0].exception_class is Exception
    assert "planted" not in sys.modules


def test_a_task_name_is_never_imported(tasks, make_app):
    make_app("planted", {"tasks.py": "from django.tasks import task\n@task\ndef run(): ..."})
    job = Job.objects.enqueue("planted.tasks.run")

    assert tick().claimed == 0
    with pytest.raises(TaskResultDoesNotExist, match="no task that this process has imported"):
        default_task_backend.get_result(str(job.pk))
    assert "planted" not in sys.modules


@pytest.mark.parametrize("result_id", ["", "nonsense", "-1", "0", "9" * 40, "²", "1\x00", None])
def test_an_id_that_names_no_job(tasks, result_id):
    with pytest.raises(TaskResultDoesNotExist):
        tasks.echo.get_result(result_id)


def test_another_tasks_result_is_refused(tasks):
    with pytest.raises(TaskResultMismatch):
        tasks.greet.get_result(tasks.echo.enqueue().id)


def test_a_cancelled_task_has_failed(tasks):
    result = tasks.echo.enqueue()
    job_of(result).cancel()

    finished(result)

    assert (result.status, result.attempts) == ("FAILED", 0)
    assert [error.exception_class for error in result.errors] == [errors.Cancelled]


def test_a_task_that_no_worker_knows_fails_in_the_end(tasks, monkeypatch):
    result = tasks.echo.enqueue()
    with monkeypatch.context() as worker:
        worker.delitem(registry.handlers, tasks.echo.module_path)
        tick(LATER)

    result.refresh()

    assert [error.exception_class for error in result.errors] == [errors.UnknownJob]


@pytest.mark.parametrize("what", ["object", "nan"])
def test_a_result_that_is_not_json_fails_and_is_not_retried(tasks, what):
    result = finished(tasks.give.using(backend="patient").enqueue(what))

    assert (result.status, result.attempts) == ("FAILED", 1)
    assert issubclass(result.errors[0].exception_class, TypeError)


def test_a_result_comes_back_as_from_json(tasks):
    assert finished(tasks.give.enqueue("numbered")).return_value == {"1": "one"}


def test_bad_arguments_are_refused_at_once(tasks):
    with pytest.raises(TypeError, match="Unsupported type"):
        tasks.echo.enqueue(LATER)
    with pytest.raises(InvalidInputError, match="keyword argument's name"):
        tasks.echo.enqueue(**{"*args": [1]})
    with pytest.raises(InvalidTask, match="Queue 'typo' is not valid"):
        tasks.echo.using(queue_name="typo")
    assert not Job.objects.exists()


def test_arguments_that_do_not_fit_are_explained(tasks, heard):
    result = finished(tasks.greet.enqueue(nmae="Ana"))

    assert "missing a required argument: 'name'" in result.errors[0].traceback
    assert heard[-1][:3] == ("finished", CronJobsBackend, "FAILED")


def test_times_are_naive_without_use_tz(tasks, settings):
    settings.USE_TZ = False
    before = timezone.now()

    result = finished(tasks.echo.using(run_after=before).enqueue())

    assert before <= result.enqueued_at <= result.finished_at <= timezone.now()


def test_an_unchanged_task_runs_on_a_schedule(tasks):
    schedule = JobSchedule.objects.upsert(
        "nightly",
        job_name=f"{SHOP}.tasks.introspect",
        payload={"fail_times": 0},
        cron="@daily",
        queue="not-in-QUEUES",
        priority=500,
    )

    assert tick(schedule.next_run_at).completed == 1

    result = tasks.introspect.get_result(str(schedule.jobs.get().pk))
    assert (result.return_value["id"], result.kwargs) == (result.id, {"fail_times": 0})
    assert (result.task.queue_name, result.task.priority) == ("not-in-QUEUES", 500)


def test_tasks_modules_are_left_alone_unless_the_backend_is_configured(settings, install_shop):
    settings.TASKS = {"default": IMMEDIATE, "immediate": IMMEDIATE}

    install_shop()

    assert f"{SHOP}.tasks" not in sys.modules


takes_options = pytest.mark.skipif(django.VERSION < (6, 1), reason="@task takes them from 6.1")


@takes_options
def test_the_decorator_takes_limits(tasks):
    limited = task(plain, max_attempts=4, timeout=timedelta(minutes=1))

    assert job_of(limited.enqueue()).max_attempts is None  # So that a replay follows the code.
    resolved = registry.resolve_options(limited.module_path)
    assert (resolved.max_attempts, resolved.timeout) == (4, 60)
    assert pickle.loads(pickle.dumps(tasks.greet)) == tasks.greet
    with pytest.raises(InvalidTask, match="Invalid timeout"):
        task(plain, timeout="soon")


def test_a_task_sent_through_another_alias_has_only_its_limits(tasks):
    hasty = task(plain, backend="hasty")

    assert job_of(hasty.enqueue()).timeout is None
    assert job_of(hasty.using(backend="default").enqueue()).timeout == 3600


def test_a_misspelt_backend_option_is_named(settings):
    settings.TASKS = {"default": {"BACKEND": OURS, "OPTIONS": {"MAX_ATEMPTS": 2}}}

    with pytest.raises(ImproperlyConfigured, match="Did you mean 'max_attempts'"):
        task_backends["default"]


@pytest.mark.django_db(transaction=True)
def test_under_a_worker(tasks, fleet):
    views = import_module(f"{SHOP}.urls")
    greeted = tasks.greet.enqueue("Ana")
    counted = tasks.count_users.enqueue()
    redirected = tasks.bound_elsewhere.using(backend="default").enqueue()
    beside_a_view, job_beside_a_view = (
        views.beside_a_view.enqueue(),
        views.job_beside_a_view.enqueue(),
    )
    crashed = tasks.misbehave.using(priority=-1).enqueue("crash")
    hung = tasks.misbehave.using(backend="hasty", priority=-2).enqueue("hang")

    fleet.run_once(INSTALLED_APPS=APPS_WITH_SHOP, TASKS=TASKS, ROOT_URLCONF=views.__name__)

    results = greeted, counted, redirected, beside_a_view, crashed, hung
    for result in results:
        result.refresh()
        told = [(e["event"], e["status"]) for e in ledger.read() if e["id"] == result.id]
        assert told == [("task_started", "RUNNING"), ("task_finished", result.status)]
    assert [each.return_value for each in (greeted, counted, beside_a_view)] == [
        "Hello, Ana",
        0,
        "task",
    ]
    assert redirected.status == "SUCCESSFUL"
    assert Job.objects.get(pk=job_beside_a_view.pk).result == "job"
    assert crashed.errors[0].exception_class is errors.Crash
    assert hung.errors[0].exception_class is errors.Timeout


def charge(account, snooze=False):
    if snooze:
        raise Snooze(60)
    raise KeyError(account)


@takes_options
def test_a_task_is_limited_by_an_argument_however_it_is_passed(tasks):
    limited = task(charge, limit=Limit("gateway", running=1, per="account"))
    first, _, other = limited.enqueue(1), limited.enqueue(account=1), limited.enqueue(2)
    among = Claimable(names=frozenset(registry.handlers))
    claims = [claim for _ in range(3) for claim in claiming.claim("w", 3, among)]
    assert [claim.job_id for claim in claims] == [job_of(first).pk, job_of(other).pk]


@takes_options
def test_a_task_can_snooze_and_choose_what_is_retried(tasks):
    choosy = task(charge, max_attempts=3, retry_on=ConnectionError)
    snoozer, failer = choosy.enqueue(1, snooze=True), choosy.enqueue(1)
    tick()
    assert (job_of(snoozer).status, job_of(snoozer).attempts) == ("scheduled", 0)
    assert job_of(failer).status == "failed"


def test_a_task_that_is_cancelled_after_a_snooze_is_not_said_never_to_have_run(tasks):
    result = task(charge).enqueue(1, snooze=True)
    tick()
    job_of(result).cancel()

    [error] = finished(result).errors

    assert error.traceback == "Cancelled: the job was cancelled before it could finish"


def makes_progress_on_its_last_attempt():
    if current_job().attempt >= 3:
        step("first", int)
    if current_job().attempt <= 3:
        raise ConnectionError


def test_a_task_that_has_made_progress_does_not_finish_twice(db, settings, heard):
    settings.TASKS = TASKS
    task(backend="patient")(makes_progress_on_its_last_attempt).enqueue()
    drain()

    assert [str(each[2]) for each in heard if each[0] == "finished"] == ["SUCCESSFUL"]


def find_nothing():
    raise Skip("No orders")


def test_a_task_that_skips_is_successful(tasks, listen):
    finished, result = listen(signals.task_finished), task(find_nothing).enqueue()
    tick()
    result.refresh()
    assert (result.status, result.errors, result.return_value) == ("SUCCESSFUL", [], None)
    assert [each["task_result"].status for each in finished] == ["SUCCESSFUL"]
