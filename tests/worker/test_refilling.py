"""A freed slot takes its next job before the last result is written, where that is safe."""

from django_cron_jobs.models import Job
from tests.fleet import wait_for_status, wait_until
from tests.sandbox import ledger

from .support import on_a_server, only_on

HELD_UP = ["tests.worker.quirks.records_at_a_gate"]


def statuses_while_the_first_result_waits(fleet):
    fleet.start(SANDBOX_IMPORTS=HELD_UP)
    wait_until(lambda: ledger.read("recording"))
    return list(Job.objects.order_by("id").values_list("status", flat=True))


@on_a_server
def test_a_slot_does_not_idle_while_a_result_is_written(fleet):
    jobs = Job.objects.enqueue_many("note", [{}] * 2, max_attempts=1)

    assert statuses_while_the_first_result_waits(fleet) == ["processing", "processing"]

    ledger.open_gate("record")
    assert [wait_for_status(job, "completed").attempts for job in jobs] == [1, 1]


@only_on("sqlite")
def test_on_sqlite_a_handler_never_meets_the_writing_of_its_slots_last_result(fleet):
    Job.objects.enqueue_many("note", [{}] * 2, max_attempts=1)

    assert statuses_while_the_first_result_waits(fleet) == ["processing", "pending"]


def test_an_urgent_jobs_retry_keeps_its_place_in_line(fleet):
    Job.objects.enqueue("fail", {"times": 1}, priority=1)
    Job.objects.enqueue("note", max_attempts=1)

    assert statuses_while_the_first_result_waits(fleet) == ["processing", "pending"]
