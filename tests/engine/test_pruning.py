from datetime import timedelta

import pytest
from django.db import connection
from django.db.models import F
from django.utils import timezone

from django_cron_jobs.engine.jobs import prune
from django_cron_jobs.engine.workers import for_this_process, renew_lease
from django_cron_jobs.models import (
    HourlyTally,
    Job,
    JobAttempt,
    JobSchedule,
    ScheduleStats,
    Worker,
)
from django_cron_jobs.testing import drain
from tests import rows
from tests.fleet import wait_until
from tests.sandbox import ledger
from tests.worker.support import EVERY_SECOND, SHORT_LEASE

pytestmark = pytest.mark.django_db


def old_jobs(count, status="completed", days=15, **columns):
    then = timezone.now() - timedelta(days=days)
    columns = {"created_at": then, "run_at": then, "finished_at": then} | columns
    Job.objects.bulk_create(Job(name="echo", status=status, **columns) for _ in range(count))


def test_old_finished_jobs_go_with_their_attempts(time_machine):
    Job.objects.enqueue("echo")
    drain()
    assert sum(prune.prune()) == 0

    time_machine.move_to(timezone.now() + timedelta(days=15))

    assert sum(prune.prune()) == 1
    assert not Job.objects.exists()
    assert not JobAttempt.objects.exists()
    assert not HourlyTally.objects.exists()


def test_active_jobs_and_unresolved_dead_letters_stay():
    for status in Job.Status.values:
        old_jobs(1, status)
    old_jobs(1, "failed", resolved_at=timezone.now())
    old_jobs(1, finished_at=timezone.now())

    assert sum(prune.prune()) == 4

    kept = Job.objects.order_by("id").values_list("status", "resolved_at")
    statuses = ["scheduled", "pending", "processing", "failed", "completed"]
    assert list(kept) == [(status, None) for status in statuses]


def test_a_schedules_newest_fifty_runs_stay_and_skips_do_not_push_them_out():
    busy = JobSchedule.objects.upsert("busy", job_name="echo", cron="@daily")
    yearly = JobSchedule.objects.upsert("yearly", job_name="echo", cron="@yearly")
    old_jobs(3, schedule=yearly, days=900)
    old_jobs(60, schedule=busy)
    newest = list(busy.jobs.order_by("-id")[:50])
    old_jobs(70, "skipped", schedule=busy)

    assert sum(prune.prune()) == 80

    assert list(busy.jobs.order_by("-id")) == newest
    assert yearly.jobs.count() == 3


def test_a_backlog_goes_in_batches_past_rows_that_stay():
    old_jobs(600, "failed")
    old_jobs(700)

    assert list(prune.prune()) == [500, 200]


def test_each_brief_pruning_goes_on_where_the_last_worker_stopped(monkeypatch):
    monkeypatch.setattr(prune, "BATCH_SIZE", 10)
    monkeypatch.setattr(prune, "MOST_EMPTY_BATCHES", 2)
    old_jobs(50, schedule=JobSchedule.objects.upsert("kept", job_name="echo", cron="@yearly"))
    old_jobs(25)

    calls = [list(prune.prune_briefly(rows.worker())) for _ in range(4)]

    assert calls == [[0, 0], [0, 0], [0, 10, 10, 5], [0, 0]]


@pytest.mark.django_db(transaction=True)
def test_once_does_not_walk_all_of_the_history_that_stays(fleet):
    JobSchedule.objects.bulk_create(
        JobSchedule(name=str(number), job_name="echo", cron="@yearly") for number in range(120)
    )
    for schedule in JobSchedule.objects.all():
        old_jobs(50, schedule=schedule)

    fleet.run_once()

    assert Job.objects.filter(id__gt=Worker.objects.get().prune_cursor).count() == 1000


def test_departed_workers_and_deleted_schedules_leave_no_rows(time_machine):
    JobSchedule.objects.upsert("gone", job_name="echo", cron="@daily")
    JobSchedule.objects.trigger("gone")
    drain()
    JobSchedule.objects.remove("gone")
    for state in Worker.State.values:
        worker = for_this_process(concurrency=1)
        worker.state = state
        renew_lease(worker, timezone.now())
    time_machine.move_to(timezone.now() + timedelta(days=2))

    list(prune.prune())

    assert set(Worker.objects.values_list("state", flat=True)) == {"running", "draining"}
    assert not ScheduleStats.objects.exists()


@pytest.mark.django_db(transaction=True)
def test_a_job_that_another_table_refers_to_stays_and_holds_up_no_other():
    old_jobs(9)
    referred_to = Job.objects.order_by("id")[3].pk
    with connection.cursor() as cursor:
        cursor.execute(
            "CREATE TABLE receipt (job_id bigint, "
            f"FOREIGN KEY (job_id) REFERENCES {Job._meta.db_table} (id))"
        )
        try:
            cursor.execute("INSERT INTO receipt VALUES (%s)", [referred_to])
            assert sum(prune.prune()) == 8
        finally:
            cursor.execute("DROP TABLE receipt")

    assert Job.objects.get().pk == referred_to


@pytest.mark.django_db(transaction=True)
def test_a_worker_beats_fires_and_runs_jobs_while_it_prunes_a_backlog(fleet):
    old_jobs(1)
    wait_until(lambda: double_the_jobs() > 30_000)
    backlog = Job.objects.filter(name="echo")

    fleet.start(schedules=[EVERY_SECOND], cron_jobs=SHORT_LEASE)

    wait_until(ledger.read)
    wait_until(Worker.objects.filter(heartbeat_at__gt=F("started_at")).exists)
    assert backlog.exists()
    # A deadline for each step, since one for the whole backlog would test the machine's speed.
    while oldest := backlog.order_by("id").first():
        wait_until(lambda: not backlog.filter(pk=oldest.pk).exists())


def double_the_jobs():
    fields = [field for field in Job._meta.concrete_fields if not field.primary_key]
    columns = ", ".join(connection.ops.quote_name(f.column) for f in fields if not f.generated)
    table = Job._meta.db_table
    with connection.cursor() as cursor:
        cursor.execute(f"INSERT INTO {table} ({columns}) SELECT {columns} FROM {table}")
    return Job.objects.count()
