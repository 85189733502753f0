"""What a running job prints, and how far it has come."""

import pytest
from django.db import transaction

from django_cron_jobs import job, progress, testing
from django_cron_jobs.models import Job
from tests.fleet import wait_for_status, wait_until
from tests.sandbox import ledger

from .support import HANDLERS, SHORT_LEASE, keep_beating, on_a_server


def wait_for_step(row, step):
    at_step = Job.objects.filter(pk=row.pk, live_output__contains=f"</b> {step}")
    expected = {"done": step, "total": 3, "message": "invoices"}
    wait_until(lambda: expected in at_step.values_list("progress", flat=True), f"step {step}")


def test_output_and_progress_are_written_when_they_change_and_only_then(fleet):
    row = Job.objects.enqueue("narrate")
    worker = fleet.start(SANDBOX_IMPORTS=HANDLERS, cron_jobs=SHORT_LEASE)
    wait_for_step(row, 0)

    Job.objects.update(live_output="untouched")
    keep_beating(worker, 2)
    assert Job.objects.get().live_output == "untouched"

    ledger.open_gate("step-0")
    wait_for_step(row, 1)
    ledger.open_gate("step-1")
    ledger.open_gate("step-2")
    assert wait_for_status(row, "completed").live_output is None
    assert row.history.get().output.count("step") == 3


@on_a_server
def test_output_that_met_a_locked_row_is_written_afterwards(fleet):
    row = Job.objects.enqueue("narrate")
    worker = fleet.start(SANDBOX_IMPORTS=HANDLERS, cron_jobs=SHORT_LEASE)
    wait_for_step(row, 0)

    with transaction.atomic():
        Job.objects.select_for_update().get()
        ledger.open_gate("step-0")
        keep_beating(worker, 2)

    wait_for_step(row, 1)


def test_what_was_printed_survives_a_killed_worker(fleet):
    row = Job.objects.enqueue("narrate", max_attempts=1)
    worker = fleet.start(SANDBOX_IMPORTS=HANDLERS, cron_jobs=SHORT_LEASE)
    wait_for_step(row, 0)

    worker.kill()
    fleet.start(cron_jobs=SHORT_LEASE)

    attempt = wait_for_status(row, "failed").history.get()
    assert (attempt.outcome, attempt.output) == ("lost", "<b>step</b> 0\n")


@pytest.mark.parametrize(
    ("arguments", "stored", "error"),
    [
        ([3], {"done": 3, "total": None, "message": ""}, ""),
        ([0.5, 1, "half"], {"done": 0.5, "total": 1, "message": "half"}, ""),
        (["3"], None, "'3' is not a number"),
    ],
)
def test_the_kit_keeps_a_jobs_last_progress(db, arguments, stored, error):
    progress(*arguments)  # Outside a job, nothing.
    row = job("count", max_attempts=1)(lambda: progress(*arguments)).enqueue()

    testing.drain()

    row.refresh_from_db()
    assert row.progress == stored
    assert error in row.last_error
    assert row.status == ("failed" if error else "completed")
