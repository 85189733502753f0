"""A job that has to stop may clean up, but cannot prevent the stop or change its outcome."""

import pytest

from django_cron_jobs.models import Job
from tests.fleet import is_running, wait_for_status
from tests.sandbox import ledger
from tests.worker.support import both_start_methods, outcomes, started

from .test_clean_start import MESSY

pytestmark = pytest.mark.any_database


def events(job):
    return [entry.get("reason", entry["event"]) for entry in ledger.read(job=job)]


@both_start_methods
def test_finally_runs_on_a_timeout_a_cancel_and_a_shutdown(fleet):
    timed = Job.objects.enqueue("hold_lock", timeout=0.5, max_attempts=1)
    unwanted, interrupted = Job.objects.enqueue_many("hold_lock", [{}] * 2)
    worker = fleet.start(concurrency=3, cron_jobs={"SHUTDOWN_GRACE": 0}, SANDBOX_IMPORTS=MESSY)

    wait_for_status(timed, "failed")
    started(unwanted)
    unwanted.cancel()
    wait_for_status(unwanted, "cancelled")
    started(interrupted)
    assert worker.stop() == 0

    for job, reason in (timed, "timeout"), (unwanted, "cancelled"), (interrupted, "shutdown"):
        assert events(job) == ["started", reason, "released"]
    assert outcomes(interrupted) == ["interrupted"]
    error = timed.history.get().error
    assert error.count("File ") == 1
    assert error.endswith("in hold_lock\n    time.sleep(600)")


def test_catching_it_changes_no_outcome_and_hanging_on_is_cut_short(fleet):
    payloads = [{"then": "return"}, {"then": "hang"}]
    jobs = Job.objects.enqueue_many("hold_lock", payloads, timeout=0.5, max_attempts=1)

    fleet.run_once(concurrency=2, SANDBOX_IMPORTS=MESSY)

    assert [outcomes(job) for job in jobs] == [["timeout"]] * 2
    assert events(jobs[1]) == ["started", "timeout"]
    assert not is_running(started(jobs[1])["pid"])


def test_an_async_handler_is_cancelled_also_while_it_waits_for_sync_code(fleet):
    payloads = [{}, {"in_sync_code": True}]
    plain, mixed = Job.objects.enqueue_many("hold_lock_async", payloads, timeout=1, max_attempts=1)

    fleet.run_once(concurrency=2, SANDBOX_IMPORTS=MESSY)

    assert outcomes(plain) == outcomes(mixed) == ["timeout"]
    assert events(plain) == ["started", "cancelled"]
    assert events(mixed) == ["started", "timeout", "released", "cancelled"]
