import pytest
from django.core import mail
from django.db import connection
from django.test.utils import CaptureQueriesContext

from django_cron_jobs import health, queues
from django_cron_jobs.handlers import registry
from django_cron_jobs.models import Job, JobSchedule
from django_cron_jobs.monitoring import backlogs
from tests import rows
from tests.fleet import wait_for_status, wait_until

pytestmark = pytest.mark.django_db

URL = "/cron/health/"


def waiting_job():
    Job.objects.enqueue("echo", queue="reports")


def paused_long_ago():
    rows.overdue_schedule()
    JobSchedule.objects.set_enabled("late", False)


@pytest.mark.parametrize(
    ("steps", "status", "reasons"),
    [
        ([rows.worker, rows.schedule, waiting_job], "ok", []),
        ([rows.worker, paused_long_ago], "ok", []),
        ([rows.worker, lambda: rows.overdue_schedule(by=2)], "ok", []),
        ([rows.worker, lambda: rows.dead_letter(resolved=True)], "ok", []),
        ([lambda: rows.worker("reports"), waiting_job], "ok", []),
        ([lambda: rows.worker("mail"), lambda: Job.objects.enqueue("echo", delay=60)], "ok", []),
        ([], "down", ["no_worker"]),
        ([lambda: rows.worker(silent_for=31)], "down", ["no_worker"]),
        ([lambda: rows.worker(state="stopped")], "down", ["no_worker"]),
        ([rows.overdue_schedule, waiting_job], "down", ["no_worker"]),
        ([rows.dead_letter], "down", ["no_worker", "dead_letters"]),
        ([rows.worker, rows.overdue_schedule], "down", ["overdue_schedules"]),
        ([lambda: rows.worker(stall="recording")], "down", ["stalled_workers"]),
        ([rows.worker, lambda: rows.worker(stall="children")], "degraded", ["stalled_workers"]),
        ([lambda: rows.worker(handlers=5, queues=5), rows.schedule], "degraded", ["unknown_jobs"]),
        ([lambda: rows.worker(state="draining")], "degraded", ["draining"]),
        ([rows.worker, lambda: rows.worker(state="draining")], "ok", []),
        ([rows.worker, lambda: rows.schedule(job_name="gone")], "degraded", ["unknown_jobs"]),
        ([rows.worker, lambda: rows.schedule(job_name="gone", enabled=False)], "ok", []),
        ([rows.worker, lambda: Job.objects.enqueue("gone")], "degraded", ["unknown_jobs"]),
        ([rows.worker, lambda: Job.objects.enqueue("gone", delay=60)], "ok", []),
        ([rows.worker, rows.dead_letter], "degraded", ["dead_letters"]),
        ([rows.worker, rows.broken_schedule], "degraded", ["broken_schedules"]),
        ([lambda: rows.worker("mail"), waiting_job], "degraded", ["unserved_queues"]),
    ],
)
def test_everybody_gets_the_status_and_only_staff_the_reasons(
    client, admin_client, steps, status, reasons
):
    for step in steps:
        step()

    anonymous, detailed = client.get(URL), admin_client.get(URL)

    assert anonymous.json() == {"status": status}
    assert detailed.json()["status"] == status
    assert [reason["code"] for reason in detailed.json()["reasons"]] == reasons
    assert anonymous.status_code == detailed.status_code == (503 if status == "down" else 200)
    assert "no-store" in anonymous["Cache-Control"]


def test_dead_letters_degrade_health_only_above_the_threshold(settings):
    settings.CRON_JOBS = {"DLQ_ALERT_THRESHOLD": 2}
    rows.worker()
    statuses = []
    for _ in range(3):
        rows.dead_letter()
        statuses.append(health.status())

    assert statuses == ["ok", "ok", "degraded"]


def test_a_queue_that_lags_is_named_however_many_come_before_it():
    rows.worker()
    for number in range(backlogs.MOST_QUEUES):
        Job.objects.enqueue("echo", queue=f"busy-{number}")
    Job.objects.enqueue("echo", queue="last", run_at=rows.ago(7200))

    assert [problem.names for problem in health.check().problems] == [["last"]]


def test_an_older_job_in_a_paused_queue_hides_no_job_that_starves():
    rows.worker()
    Job.objects.enqueue_many("echo", [{}] * (backlogs.MOST_COUNTED + 1))
    Job.objects.enqueue("echo", priority=-1, run_at=rows.ago(7200))
    Job.objects.enqueue("echo", priority=-2)
    Job.objects.enqueue("echo", queue="paused", run_at=rows.ago(9000))
    queues.pause("paused")

    found = {problem.kind: problem.names for problem in health.check().problems}
    assert found == {"lagging_queues": ["default"], "held_jobs": ["paused"]}


def test_a_queue_with_no_worker_is_named_however_many_come_before_it():
    busy = [f"busy-{number}" for number in range(backlogs.MOST_QUEUES)]
    rows.worker(*busy)
    for queue in *busy, "last", "last", "paused":
        Job.objects.enqueue("echo", queue=queue)
    queues.pause("paused")

    [problem] = health.check().problems

    assert (problem.kind, problem.names) == ("unserved_queues", ["last"])
    assert problem.first[0].depth.value == 2
    assert health.status() == "degraded"


def test_the_details_hold_what_an_operator_asks_first(admin_client):
    worker, nightly, letter = rows.worker(), rows.schedule(), rows.dead_letter(age=60)
    Job.objects.enqueue("echo", run_at=rows.ago(1000))

    details = admin_client.get(URL).json()

    assert [each["name"] for each in details["workers"]] == [worker.name]
    assert details["workers"][0]["uptime"] == pytest.approx(3600, abs=60)
    assert (details["handlers"], details["schedules"]) == (len(registry.handlers), 1)
    assert details["dead_letters"]["unresolved"] == 1
    assert details["dead_letters"]["oldest_unresolved_id"] == letter.pk
    assert details["queue_lag"] == pytest.approx(1000, abs=60)
    assert details["next_schedule"] == {
        "name": "nightly",
        "next_run_at": f"{nightly.next_run_at:%Y-%m-%d}T03:00:00Z",
    }


def test_staff_without_permission_get_the_status_alone(client, staff):
    client.force_login(staff())

    assert client.get(URL).json() == {"status": "down"}


def test_the_anonymous_answer_counts_nothing(client):
    rows.worker()

    with CaptureQueriesContext(connection) as queries:
        client.get(URL)

    assert len(queries) == 9
    assert not any("COUNT(" in query["sql"] for query in queries)


def test_a_red_probe_mails_nobody(client, admins):
    assert client.get(URL).status_code == 503
    assert mail.outbox == []


def test_an_unreachable_database_is_a_503_even_with_atomic_requests(
    client, admin_client, cut_database
):
    rows.worker()
    cut_database(ATOMIC_REQUESTS=True)

    for response in client.get(URL), admin_client.get(URL):
        assert (response.status_code, response.json()) == (503, {"status": "down"})
    response = admin_client.get("/cron/jobs/")
    assert (response.status_code, list(response.json())) == (503, ["error"])
    assert [problem.kind for problem in health.check().problems] == ["database_unreachable"]


def test_health_turns_red_within_the_worker_timeout_of_a_kill(fleet, client):
    worker = fleet.start(cron_jobs={"WORKER_TIMEOUT": 2})
    wait_until(lambda: client.get(URL).status_code == 200)

    worker.kill()
    worker.finish()

    with rows.later(2):
        assert client.get(URL).status_code == 503


def test_a_worker_whose_loop_is_stuck_is_not_healthy(fleet, client):
    fleet.start(cron_jobs={"WORKER_TIMEOUT": 1}, SANDBOX_IMPORTS=["tests.monitoring.stuck"])
    wait_until(lambda: client.get(URL).status_code == 200)

    wait_for_status(Job.objects.enqueue("echo"), "completed")

    wait_until(lambda: client.get(URL).status_code == 503)
