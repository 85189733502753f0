"""Edits, deploys and damage that once made work be dropped, doubled or done wrongly."""

import pickle
from datetime import timedelta

import pytest
from django.db import OperationalError, connection, transaction

from django_cron_jobs import InvalidScheduleError, JobConflict, Limit, job, signals
from django_cron_jobs.db.dialects import dialect_of
from django_cron_jobs.db.transactions import retry_deadlocks
from django_cron_jobs.engine.jobs.claim import claim
from django_cron_jobs.engine.jobs.finish import finish
from django_cron_jobs.engine.schedules import backfill
from django_cron_jobs.handlers import registry
from django_cron_jobs.handlers.attempts import Report
from django_cron_jobs.health import check
from django_cron_jobs.models import DeadLetter, Job, JobSchedule, Worker
from django_cron_jobs.testing import drain
from django_cron_jobs.util import clock as our_clock
from tests import rows
from tests.engine.test_firing_races import in_another_connection
from tests.fleet import wait_for_status, wait_until
from tests.schedules import at, stored, upsert


def run_in(fleet, code, **options):
    process = fleet.manage("shell", "--verbosity=0", "--command", code, **options)
    assert process.finish() == 0, process.output


class TestReplay:
    def test_in_bulk_it_leaves_out_what_was_resolved_or_backfilled(self, clock):
        resolved, open_letter = rows.dead_letter("echo", resolved=True), rows.dead_letter("echo")
        backfilled = rows.dead_letter("echo")
        Job.objects.filter(pk=backfilled.pk).update(
            schedule=upsert(), scheduled_for=at("09:00", day=12)
        )
        JobSchedule.objects.backfill("nightly", "2027-01-12", "2027-01-12")
        drain()

        assert DeadLetter.objects.filter(name="echo").replay() == 1

        assert Job.objects.get(status="pending") == open_letter
        assert resolved.replay()

    def test_an_expired_job_is_replayed_only_when_it_is_chosen(self, clock):
        expired = Job.objects.enqueue("echo", start_within=5)
        upsert(missed_run_policy="skip")
        clock.move_to(at("12:00"))
        drain()
        missed = Job.objects.get(schedule_name="nightly")

        assert Job.objects.replay() == 0
        assert (missed.replay(), expired.replay()) == (False, True)
        clock.shift(60)
        assert drain().completed == 1


class TestRenaming:
    @pytest.mark.parametrize("how", ["save", "update"])
    def test_a_schedule_with_jitter_keeps_its_next_run(self, clock, how):
        for number in range(12):
            schedule = upsert(f"old {number}", jitter=3600)
            schedule.name = f"new {number}"
            if how == "save":
                schedule.save()
            else:
                JobSchedule.objects.filter(pk=schedule.pk).update(name=schedule.name)

        for minute in range(0, 61, 5):
            drain(at("09:00") + timedelta(minutes=minute))

        assert [each.scheduled_for for each in Job.objects.all()] == [at("09:00")] * 12

    def test_a_schedules_running_job_still_guards_it(self, clock):
        schedule = upsert()
        JobSchedule.objects.trigger("nightly")
        schedule.name = "renamed"
        schedule.save()

        with pytest.raises(JobConflict):
            JobSchedule.objects.trigger("renamed")

    @pytest.mark.parametrize("before", [Limit("old", running=1), Limit("new", running=1), None])
    def test_a_limit_counts_the_jobs_that_began_under_earlier_code(self, db, before):
        def deploy(limit):
            registry.handlers.pop("charge", None)
            return job("charge", limit=limit)(lambda account: None)

        deploy(before).enqueue("a")
        [running] = claim("old", 1)
        charge = deploy(Limit("new", running=1, per="account"))
        _, other = charge.enqueue_many({"account": each} for each in "ab")

        assert [each.job_id for each in claim("new", 5)] == [other.pk]
        finish([Report(running, our_clock.now(), "completed", our_clock.now())])
        assert len(claim("new", 5)) == 1


@pytest.mark.parametrize("how", ["save", "update"])
def test_a_blocked_job_that_is_moved_to_another_queue_runs_in_its_turn(db, how):
    job("charge", limit=Limit("gateway", running=1))(lambda: None).enqueue_many([{}] * 2)
    [running] = claim("worker", 5)
    blocked = Job.objects.get(status="pending", bucket__isnull=False)
    blocked.queue = "urgent"
    blocked.save() if how == "save" else Job.objects.update(queue="urgent")

    assert claim("worker", 5) == []
    finish([Report(running, our_clock.now(), "completed", our_clock.now())])
    assert [each.job_id for each in claim("worker", 5)] == [blocked.pk]


class TestBackfill:
    def test_a_preview_of_an_overdue_schedule_writes_nothing(self, clock):
        upsert()
        clock.move_to(at("10:00", day=15))
        before = list(JobSchedule.objects.values())

        planned = backfill.plan(
            JobSchedule.objects.all(), "nightly", "2027-01-13", at("10:00", 15), False
        )

        assert planned.times == [at("09:00", day=13), at("09:00", day=14)]
        assert (list(JobSchedule.objects.values()), Job.objects.count()) == (before, 0)

    def test_one_that_is_rolled_back_sends_no_signal(self, transactional_db, time_machine, listen):
        time_machine.move_to(at("08:00"), tick=False)
        upsert()
        time_machine.move_to(at("10:00", day=15), tick=False)
        heard = listen(signals.schedule_skipped)

        with transaction.atomic():
            JobSchedule.objects.backfill("nightly", "2027-01-13", "2027-01-15")
            transaction.set_rollback(True)
        assert heard == []

        JobSchedule.objects.backfill("nightly", "2027-01-13", "2027-01-15")
        drain()
        assert len(heard) == 1
        completed = Job.objects.filter(status="completed")
        assert sorted(each.scheduled_for.day for each in completed) == [13, 14, 15]

    @pytest.mark.parametrize("policy", ["run-once", "run-all"])
    def test_it_advances_though_each_job_outlasts_the_interval(self, clock, policy):
        upsert(cron="* * * * *", missed_run_policy=policy)
        JobSchedule.objects.backfill("nightly", at("07:00"), at("07:02"))

        for _ in range(8):
            JobSchedule.objects.fire_due()
            running = claim("worker", 1)
            clock.shift(90)
            JobSchedule.objects.fire_due()
            finish([Report(each, at("09:00"), "completed", at("09:00")) for each in running])

        assert Job.objects.filter(status="completed", scheduled_for__lt=at("08:00")).count() == 3

    def test_an_overdue_time_that_an_overlap_skips_is_backfilled(self, clock):
        upsert()
        JobSchedule.objects.trigger("nightly")
        clock.move_to(at("10:00"))

        JobSchedule.objects.backfill("nightly", "2027-01-13", "2027-01-13")
        drain()

        assert Job.objects.filter(status="completed", scheduled_for=at("09:00")).count() == 1

    def test_its_plan_tells_of_runs_from_before_a_change_of_times(self, clock, caplog):
        upsert()
        drain(at("09:00"))
        clock.move_to(at("12:00"))
        upsert(cron="0 10 * * *")

        assert JobSchedule.objects.backfill("nightly", "2027-01-13", "2027-01-13") == 1
        assert "already has 1 completed run(s)" in caplog.text

    def test_it_makes_no_job_from_a_row_that_has_been_broken(self, clock):
        upsert()
        JobSchedule.objects.backfill("nightly", "2027-01-12", "2027-01-12")
        JobSchedule.objects.update(payload=[])

        assert drain().claimed == 0
        assert stored().is_broken
        upsert()
        assert drain().completed == 1


def test_a_broken_row_cannot_be_triggered(clock):
    upsert()
    JobSchedule.objects.update(payload=[])

    with pytest.raises(InvalidScheduleError, match="payload"):
        JobSchedule.objects.trigger("nightly")


def test_a_schedule_that_another_process_unpickles_saves_only_its_own_edit(fleet, tmp_path):
    upsert(payload={"version": 1})
    (tmp_path / "schedule").write_bytes(pickle.dumps(stored()))
    upsert(payload={"version": 2})

    code = f"import pickle; each = pickle.load(open({str(tmp_path / 'schedule')!r}, 'rb'))"
    run_in(fleet, f"{code}; each.description = 'New'; each.save()")

    assert (stored().description, stored().payload) == ("New", {"version": 2})


def test_workers_apply_what_they_agree_on_and_a_lasting_dispute_degrades_health(fleet):
    def declared(cron, second):
        start = f"2026-01-01 00:00:{second:02}"
        return [{"name": "nightly", "job_name": "echo", "cron": cron, "starts_at": start}]

    fleet.run_once(schedules=declared("0 3 * * *", 0))
    first = fleet.start(schedules=declared("0 3 * * *", 1)).wait_until_started()
    workers = [
        fleet.start(schedules=declared("0 4 * * *", second), cron_jobs={"WORKER_TIMEOUT": 3})
        for second in (2, 3)
    ]
    for worker in workers:
        worker.wait_until_started()
    assert (stored().cron, check().status) == ("0 3 * * *", "ok")

    first.stop()

    wait_until(lambda: stored().cron == "0 4 * * *")
    assert stored().starts_at.second == 1

    def problems():
        with rows.later(301):
            Worker.objects.filter(state="running").update(expires_at=rows.ago(-30))
            return [str(each) for each in check().problems]

    wait_until(lambda: any("differently: nightly (starts_at)" in each for each in problems()))


@pytest.mark.parametrize("seconds", [-60, 60])
def test_a_web_host_with_a_wrong_clock_enqueues_by_the_databases(fleet, seconds):
    code = f"""
import time, time_machine
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django_cron_jobs.models import Job
time_machine.travel(time.time() + {seconds}).start()
Job.objects.enqueue("echo", queue="later", delay=30)
with CaptureQueriesContext(connection) as queries:
    Job.objects.enqueue("echo", start_within=30)
assert len(queries) == 1
"""
    run_in(fleet, code)

    wait = Job.objects.get(queue="later").run_at - our_clock.now()
    assert timedelta(seconds=15) < wait < timedelta(seconds=31)
    report = drain()
    assert (report.completed, report.expired) == (1, 0)


@pytest.mark.skipif(connection.vendor != "sqlite", reason="The others refuse such a time")
@pytest.mark.parametrize(
    ("table", "column"),
    [
        ("job", "run_at"),
        ("job", "created_at"),
        ("jobschedule", "next_run_at"),
        ("jobschedule", "ends_at"),
    ],
)
def test_an_impossible_time_fails_only_its_own_row(fleet, table, column):
    damaged, sound = Job.objects.enqueue("echo"), Job.objects.enqueue("echo")
    rows.overdue_schedule("damaged")
    rows.overdue_schedule("sound")
    pk = damaged.pk if table == "job" else stored("damaged").pk
    connection.cursor().execute(
        f"UPDATE django_cron_jobs_{table} SET {column} = '2026-02-30 09:00:00' WHERE id = {pk}"
    )

    fleet.run_once()
    fleet.run_once()

    wait_for_status(sound, "completed")
    assert stored("sound").run_count == 1
    damaged.refresh_from_db()
    row = damaged if table == "job" else stored("damaged")
    assert f"{column} was '2026-02-30 09:00:00'" in row.last_error
    assert row.status == "failed" if table == "job" else row.is_broken


@pytest.mark.skipif(connection.vendor != "mysql", reason="Only MariaDB")
def test_a_conflict_under_snapshot_isolation_is_retried(transactional_db):
    if not connection.mysql_is_mariadb:
        pytest.skip("Only MariaDB")
    waiting, errors = Job.objects.enqueue("echo"), []
    dialect = dialect_of(connection)
    dialect.execute("SET SESSION innodb_snapshot_isolation = ON")
    dialect.execute("SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ")

    def write():
        try:
            with transaction.atomic():
                waiting.refresh_from_db()
                if not errors:
                    in_another_connection(lambda: Job.objects.update(priority=1))
                return Job.objects.update(queue="moved")
        except OperationalError as error:
            errors.append(error)
            raise

    try:
        assert retry_deadlocks("default", write) == 1
    finally:
        connection.close()
    assert [(each.args[0], dialect.is_lock_conflict(each)) for each in errors] == [(1020, True)]
