"""Each job starts as the first did."""

import pytest
from django.contrib.auth.models import Group
from django.db import connection

from django_cron_jobs import InvalidInputError
from django_cron_jobs.models import Job
from tests.fleet import database_settings, wait_for_status, wait_until
from tests.sandbox import ledger
from tests.worker.support import both_start_methods, outcomes, with_options, with_psycopg3

MESSY = ["tests.worker.pool.handlers"]
RESTORED = [
    *("language", "zone", "context variable", "decimal context", "alarm", "replaced stream"),
    *("thread-local", "list in a thread-local"),
]
RETIRING = [
    *("the working directory", "the environment", "the umask", "sys.argv", "a signal handler"),
    *("the standard streams", "the root logger", "the logging configuration"),
]


def results(name):
    return list(Job.objects.filter(name=name).order_by("id").values_list("result", flat=True))


def run(fleet, *jobs, **options):
    """One after another, in one slot."""
    added = [Job.objects.enqueue(name, payload, max_attempts=1) for name, payload in jobs]
    worker = fleet.run_once(SANDBOX_IMPORTS=MESSY, **options)
    assert [outcomes(job) for job in added] == [["completed"]] * len(added)
    return worker, added


@pytest.mark.any_database
@pytest.mark.parametrize(
    ("start_method", "ways", "processes"),
    [("fork", RESTORED, 1), ("spawn", RESTORED, 1), ("fork", RETIRING, 1 + len(RETIRING))],
)
def test_nothing_that_a_job_changes_reaches_the_next(fleet, ways, processes):
    look = "look_around", {}
    steps = [look, *(step for way in ways for step in [("meddle", {"way": way}), look])]

    worker, jobs = run(fleet, *steps)

    first, *later = results("look_around")
    assert "set while loading" in first
    assert [each[:-1] for each in later] == [first[:-1]] * len(ways)
    assert len({each[-1] for each in [first, *later]}) == processes
    for job in jobs[::2]:
        assert job.history.get().output.split()[::4] == ["printed", "logged"]
    assert worker.output.count("Job meddle changed") == (ways is RETIRING)


@pytest.mark.any_database
def test_jobs_share_their_cache_clients(fleet):
    run(fleet, ("cache_client", {}), ("cache_client", {}))

    assert results("cache_client") == [True, True]


@pytest.mark.any_database
def test_thread_locals_of_a_late_import_or_of_the_event_loop_reach_no_later_job(fleet):
    run(fleet, *[("late_local", {})] * 2, *[("local_async", {})] * 2)

    assert results("late_local") == [None, None]
    first, second = results("local_async")
    assert first == second == [None, first[1]]


# A statement that leaves something in its session, and one that would find it.
SESSION_STATE = {
    "postgresql": [
        ("SET app.tenant = 'acme'", "SELECT current_setting('app.tenant', true) = 'acme'"),
        ("SELECT set_config('app.t', 'a', false)", "SELECT current_setting('app.t', true) = 'a'"),
        ("SELECT 1 INTO TEMP scratch", "SELECT to_regclass('scratch')"),
        ("SELECT pg_advisory_lock(7)", "SELECT pg_advisory_unlock(7)"),
    ],
    "mysql": [
        ("SELECT @tenant := 1", "SELECT @tenant"),
        ("CREATE TEMPORARY TABLE scratch (n int)", "CREATE TEMPORARY TABLE scratch (n int)"),
        ("SELECT GET_LOCK(DATABASE(), 0)", "SELECT RELEASE_LOCK(DATABASE())"),
    ],
    "sqlite": [
        ("PRAGMA recursive_triggers = 1", "PRAGMA recursive_triggers"),
        ("CREATE TEMP TABLE scratch (n)", "SELECT count(*) FROM sqlite_temp_master"),
    ],
}
kept_or_pooled = pytest.mark.parametrize("how", ["kept", pytest.param("pool", marks=with_psycopg3)])


def reusing(how):
    if how == "pool":
        return with_options(pool={"min_size": 1, "max_size": 1})
    return database_settings(CONN_MAX_AGE=None)


@kept_or_pooled
def test_what_sql_leaves_in_its_session_reaches_no_later_job(fleet, how):
    statements = [each for pair in SESSION_STATE[connection.vendor] for each in pair]

    run(fleet, *[("sql", {"statement": each}) for each in statements], database=reusing(how))

    assert not any(found["value"] for found in results("sql")[1::2])


@kept_or_pooled
def test_jobs_that_only_read_and_write_rows_share_a_connection(fleet, how):
    worker, _ = run(fleet, *[("use_orm", {})] * 3, database=reusing(how))

    assert [each["is_first_connection"] for each in results("use_orm")] == [True] * 3
    assert "replaced" not in worker.output


@pytest.mark.any_database
def test_a_job_that_raised_does_not_hand_its_process_to_a_retry(fleet):
    jobs = Job.objects.enqueue_many("use_client", [{}] * 3, max_attempts=2)

    fleet.start(SANDBOX_IMPORTS=MESSY)

    for job in jobs:
        assert outcomes(wait_for_status(job, "completed")) == ["failed", "completed"]


@pytest.mark.any_database
def test_a_thousand_quick_failures_take_few_processes(fleet):
    Job.objects.enqueue_many("always_fail", [{}] * 340, max_attempts=3)

    fleet.start(concurrency=4, SANDBOX_IMPORTS=MESSY)

    wait_until(lambda: Job.objects.filter(status="failed").count() == 340)
    runs = ledger.read("ran")
    assert len({(each["job"], each["pid"]) for each in runs}) == len(runs) == 1020
    assert len({each["pid"] for each in runs}) < 50


@pytest.mark.any_database
def test_async_jobs_share_one_loop_until_one_leaves_a_task(fleet):
    run(fleet, ("use_loop", {}), ("use_loop", {"leaves_a_task": True}), ("use_loop", {}))

    assert results("use_loop") == [[1, 0], [2, 0], [1, 1]]


@pytest.mark.parametrize("elsewhere", [False, True], ids=["main thread", "executor"])
def test_a_transaction_that_an_async_job_leaves_open_does_not_reach_the_next(fleet, elsewhere):
    untidy = "add_group_async", {"name": "untidy", "leave_open": True, "elsewhere": elsewhere}
    tidy = "add_group_async", {"name": "tidy", "elsewhere": elsewhere}

    jobs = [Job.objects.enqueue(*each, max_attempts=1) for each in (untidy, tidy)]

    fleet.run_once(SANDBOX_IMPORTS=MESSY, database=database_settings(CONN_MAX_AGE=None))

    assert [outcomes(job) for job in jobs] == [
        ["completed" if elsewhere else "failed"],
        ["completed"],
    ]
    assert [group.name for group in Group.objects.all()] == ["tidy"]


@pytest.mark.any_database
@both_start_methods
def test_a_fresh_process_has_run_nothing_and_exits_normally(fleet):
    once = "only_once_per_process", {}

    _, jobs = run(fleet, ("cache_client", {}), once, once, ("cache_client", {}))

    assert results("cache_client") == [True, True]
    for job in jobs[1:3]:
        assert job.history.get().output.count("from a thread\nat exit\n") == 1
        assert (ledger.folder() / f"unclosed-{job.pk}").read_text() == "flushed at exit"


@pytest.mark.any_database
def test_a_fresh_process_that_hangs_at_exit_is_killed_and_its_job_has_completed(fleet):
    job = Job.objects.enqueue("hang_at_exit", timeout=1)

    fleet.run_once(SANDBOX_IMPORTS=MESSY)

    assert (outcomes(job), results("hang_at_exit")) == (["completed"], ["done"])


def test_only_a_handler_can_ask_for_a_fresh_process(db):
    with pytest.raises(InvalidInputError, match="only a handler has that option"):
        Job.objects.enqueue("echo", fresh_process=True)
