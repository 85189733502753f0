"""Many workers, one database. These fail when the swap's condition is taken out."""

import random
import threading
import time
from collections import Counter

import pytest
from django.db import connection, connections, transaction
from django.db.models import Count

from django_cron_jobs.db.transactions import outside_the_snapshot
from django_cron_jobs.engine import hooks
from django_cron_jobs.engine.schedules import fire
from django_cron_jobs.models import Job, JobSchedule
from tests.fleet import wait_until
from tests.schedules import at, history, upsert
from tests.worker.support import on_a_server


def every_second(count):
    # No worker serves this queue, so that all their time goes into racing to fire.
    common = {"job_name": "echo", "cron": "* * * * * *", "allow_overlap": True, "queue": "parked"}
    return [{"name": f"s{number}", **common} for number in range(count)]


def assert_each_due_time_is_recorded_once():
    covered = {}
    for name, first, last in Job.objects.values_list(
        "schedule_name", "scheduled_for", "skipped_until"
    ):
        seconds = range(int(first.timestamp()), int((last or first).timestamp()) + 1)
        covered.setdefault(name, Counter()).update(seconds)
    for name, next_run_at in JobSchedule.objects.values_list("name", "next_run_at"):
        expected = range(min(covered[name]), int(next_run_at.timestamp()))
        assert covered[name] == Counter(expected), name


@on_a_server
def test_a_firing_that_is_written_ahead_shows_only_once_its_wait_is_over(transactional_db):
    instant, seen = upsert().next_run_at, []

    def look_from_another_connection():
        seen.extend([Job.objects.count(), outside_the_snapshot(Job.objects.count)])

    fire.fire_ahead(JobSchedule.objects.all(), instant, look_from_another_connection)

    assert seen == [1, 0]
    assert Job.objects.get().scheduled_for == instant
    assert JobSchedule.objects.fire_due(instant) == 0


def test_a_run_that_ends_just_before_the_next_instant_causes_no_skip(db):
    busy, free = upsert(name="busy"), upsert(name="free")
    earlier = JobSchedule.objects.trigger("busy")

    [row] = fire.fire_ahead(JobSchedule.objects.all(), free.next_run_at, earlier.cancel)
    JobSchedule.objects.fire_due(busy.next_run_at)

    assert row["schedule_name"] == "free"
    assert [job.status for job in busy.jobs.order_by("id")] == ["cancelled", "pending"]


@on_a_server
def test_no_job_is_committed_before_its_instant(fleet):
    fleet.start("--queue=none", schedules=every_second(3))
    newest = Job.objects.order_by("-scheduled_for").values_list("scheduled_for", flat=True)
    seen = set()

    while len(seen) < 3:
        if instant := newest.first():
            assert instant.timestamp() <= time.time()
            seen.add(instant)
        else:
            wait_until(newest.exists)


def test_workers_killed_at_random_fire_each_due_time_once(fleet):
    def start():
        return fleet.start("--queue=none", schedules=every_second(200))

    def wait_for_more_firings():
        before = Job.objects.count()
        wait_until(lambda: Job.objects.count() >= before + 200)

    chance = random.Random(2)
    workers = [start() for _ in range(8)]
    for worker in workers:
        worker.wait_until_started()
    chance.shuffle(workers)
    for victim in workers[:5]:
        wait_for_more_firings()
        moment = chance.uniform(0, 0.1)  # Just past a second, when they are firing.
        wait_until(lambda: moment <= time.time() % 1 < moment + 0.05)  # noqa: B023
        victim.kill()
    wait_for_more_firings()

    assert [worker.stop() for worker in workers[5:]] == [0, 0, 0]
    assert JobSchedule.objects.count() == 200
    assert_each_due_time_is_recorded_once()
    for worker in workers:
        assert "ERROR" not in worker.output
        assert "Traceback" not in worker.output


def in_another_connection(function):
    def run():
        try:
            function()
        finally:
            connections.close_all()

    thread = threading.Thread(target=run)
    thread.start()
    thread.join()


@pytest.mark.parametrize(
    ("interference", "jobs"),
    [
        (lambda: JobSchedule.objects.fire_due(at("09:00")), 1),
        (lambda: JobSchedule.objects.set_enabled("nightly", False), 0),
        (lambda: JobSchedule.objects.remove("nightly"), 0),
    ],
    ids=["fired", "paused", "removed"],
)
def test_a_worker_that_read_a_row_before_it_changed_loses_the_swap(
    transactional_db, time_machine, monkeypatch, interference, jobs
):
    time_machine.move_to(at("08:00"))
    upsert(allow_overlap=True)

    def be_overtaken(firings):
        hooks.before_swap.clear()
        in_another_connection(interference)

    monkeypatch.setattr(hooks, "before_swap", hooks.Hook([be_overtaken]))

    assert JobSchedule.objects.fire_due(at("09:00")) == 0
    assert len(history()) == jobs


@pytest.mark.skipif(connection.vendor == "sqlite", reason="SQLite has no row locks")
def test_a_schedule_locked_by_a_long_transaction_holds_up_no_other(transactional_db, time_machine):
    time_machine.move_to(at("08:00"))
    upsert("locked")
    upsert("free")

    with transaction.atomic():
        upsert("locked", description="being edited")
        in_another_connection(lambda: JobSchedule.objects.fire_due(at("09:00")))

    assert Job.objects.get().schedule_name == "free"
    assert JobSchedule.objects.fire_due(at("09:00")) == 1


def test_changes_by_update_delete_and_sql_take_effect_on_a_running_worker(fleet):
    names = ["s0", "s1", "s2", "s3", "s4"]
    worker = fleet.start("--queue=none", schedules=every_second(5))

    def fired():
        counts = Job.objects.values_list("schedule_name").annotate(Count("id"))
        return Counter(dict(counts))

    def wait_for_two_more():
        before = fired()["s4"]
        wait_until(lambda: fired()["s4"] >= before + 2)

    wait_until(lambda: set(fired()) == set(names))
    JobSchedule.objects.filter(name="s0").update(enabled=False)
    JobSchedule.objects.remove("s1")
    with connection.cursor() as cursor:
        cursor.execute("DELETE FROM django_cron_jobs_jobschedule WHERE name = 's2'")
        cursor.execute("UPDATE django_cron_jobs_jobschedule SET cron = 'oops' WHERE name = 's3'")
    wait_for_two_more()
    settled = fired()
    wait_for_two_more()

    assert set(fired() - settled) == {"s4"}
    assert "'oops'" in JobSchedule.objects.get(name="s3", enabled=False).last_error
    assert worker.stop() == 0
