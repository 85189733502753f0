"""Each job starts as the first did."""

import pytest
from django.contrib.auth.models import Group

from django_cron_jobs import InvalidInputError
from django_cron_jobs.models import Job
from tests.fleet import database_settings, wait_for_status, wait_until
from tests.sandbox import ledger
from tests.worker.support import both_start_methods, outcomes

MESSY = ["tests.worker.pool.handlers"]
RESTORED = ["language", "zone", "context variable", "decimal context", "alarm", "replaced stream"]
RETIRING = [
    *("the working directory", "the environment", "the umask", "sys.argv", "a signal handler"),
    *("the standard streams", "the root logger"),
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
def test_a_leftover_threads_output_is_not_put_down_to_another_job(fleet):
    worker, (_, second) = run(fleet, ("leave_thread", {}), ("listen", {}))

    assert second.history.get().output == "second, on the executor\n"
    assert "from the old thread" in worker.output
    assert "logged by the old thread" in worker.output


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
def test_async_jobs_share_one_loop_and_their_leftover_tasks_are_cancelled(fleet):
    run(fleet, *[("use_loop", {})] * 3)

    assert results("use_loop") == [[True, 0], [True, 1], [True, 2]]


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
        assert job.history.get().output == "from a thread\nat exit\n"
        assert (ledger.folder() / f"unclosed-{job.pk}").read_text() == "flushed at exit"


@pytest.mark.any_database
def test_a_fresh_process_that_hangs_at_exit_is_killed_and_its_job_has_completed(fleet):
    job = Job.objects.enqueue("hang_at_exit", timeout=1)

    fleet.run_once(SANDBOX_IMPORTS=MESSY)

    assert (outcomes(job), results("hang_at_exit")) == (["completed"], ["done"])


def test_only_a_handler_can_ask_for_a_fresh_process(db):
    with pytest.raises(InvalidInputError, match="only a handler has that option"):
        Job.objects.enqueue("echo", fresh_process=True)
