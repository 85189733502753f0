"""Limits, pauses, snoozes, expiry and catching up under real workers."""

from collections import Counter
from datetime import date, timedelta
from operator import sub

from django.db import connection

from django_cron_jobs import queues
from django_cron_jobs.models import Job, JobSchedule, RateLimitEvent
from django_cron_jobs.monitoring import wait_reasons
from django_cron_jobs.util import clock
from tests.fleet import wait_for_status, wait_until
from tests.sandbox import ledger
from tests.worker.support import SHORT_LEASE, outcomes, with_options

LIMITED = {"SANDBOX_IMPORTS": ["tests.worker.limited"]}


def test_three_workers_never_exceed_a_limit(fleet):
    # One worker reads from snapshots, which can lack the others' latest claims.
    stricter = {"isolation_level": "repeatable read"} if connection.vendor == "mysql" else {}
    for options in {}, {}, stricter:
        fleet.start(concurrency=3, database=with_options(**options), **LIMITED)
    for worker in fleet.processes:
        worker.wait_until_started()
    for name in "charge", "refund":
        Job.objects.enqueue_many(name, [{"account": 1}, {"account": "1"}, {"account": 2}, {}] * 8)
    Job.objects.enqueue_many("text", [{}] * 50)

    wait_until(lambda: len(ledger.read("began")) >= 6, "each account to fill its places")
    ledger.open_gate()
    wait_until(lambda: not Job.objects.exclude(status="completed").exists(), "every job")

    running, peaks = Counter(), Counter()
    for entry in ledger.read():
        key = str(entry["account"])
        running[key] += 1 if entry["event"] == "began" else -1
        peaks[key] = max(peaks[key], running[key])
    assert peaks == {"1": 2, "2": 2, "None": 2}
    assert len(ledger.read("ended")) == 64
    assert set(Job.objects.values_list("attempts", flat=True)) == {1}
    starts = sorted(RateLimitEvent.objects.values_list("at", flat=True))
    assert len(starts) == 50
    assert min(map(sub, starts[10:], starts)) >= timedelta(seconds=0.3)


def test_three_workers_catch_up_in_order_though_one_is_killed(fleet):
    hour = timedelta(hours=1)
    newest = clock.now().replace(microsecond=0) - hour / 2
    times = [newest - n * hour for n in reversed(range(30))]
    JobSchedule.objects.upsert(
        "books", job_name="close", every=hour, starts_at=times[15], missed_run_policy="run-all"
    )
    JobSchedule.objects.update(next_run_at=times[15])
    JobSchedule.objects.backfill("books", times[0], times[14])
    victim = fleet.start(cron_jobs=SHORT_LEASE, **LIMITED)
    wait_until(lambda: ledger.read("closing"))
    for _ in range(3):
        fleet.start(concurrency=2, cron_jobs=SHORT_LEASE, **LIMITED)

    victim.kill()
    wait_until(lambda: len(ledger.read("closing")) == 2, "the rescue")
    ledger.open_gate()

    wait_until(lambda: Job.objects.filter(status="completed").count() == 30)
    in_order = [due.timestamp() for due in times[15:] + times[:15]]
    assert [(each["event"], each["due"]) for each in ledger.read()[1:]] == [
        (event, due) for due in in_order for event in ("closing", "closed")
    ]


def test_a_worker_says_why_a_job_is_held_and_lets_it_expire(fleet):
    fleet.start(**LIMITED).wait_until_started()
    first = wait_for_status(Job.objects.enqueue("hourly", start_within=0), "completed")
    stale, patient = Job.objects.enqueue("hourly"), Job.objects.enqueue("hourly", start_within=0)
    wait_for_status(stale, "skipped")
    held = wait_reasons.why_held(patient)
    assert held.limit.name == "hourly"
    assert timedelta(minutes=59) < held.until - first.created_at < timedelta(minutes=61)


def test_once_waits_for_no_pause_and_no_rate_but_runs_all_else(fleet):
    queues.pause("mail")
    Job.objects.enqueue("echo", queue="mail")
    Job.objects.enqueue(
        "echo", run_at=Job.objects.get().run_at - timedelta(hours=1), start_within=9
    )
    Job.objects.enqueue_many("hourly", [{}] * 700, start_within=0, priority=1)
    ledger.open_gate()
    Job.objects.enqueue_many("charge", [{}] * 4)

    assert "Paused     queue mail" in fleet.run_once(concurrency=3, **LIMITED).output

    assert Counter(Job.objects.values_list("name", "status")) == {
        ("echo", "pending"): 1,
        ("echo", "skipped"): 1,
        ("hourly", "completed"): 1,
        ("hourly", "pending"): 699,
        ("charge", "completed"): 4,
    }


def test_a_pause_lets_a_running_job_finish_and_takes_back_those_prefetched(fleet):
    worker = fleet.start(SANDBOX_IMPORTS=["tests.worker.quirks.always_prefetches"])
    ledger.open_gate("open")
    gates = ["open"] * 30 + ["gate"] + ["open"] * 30
    jobs = Job.objects.enqueue_many("gated", [{"gate": gate} for gate in gates])
    wait_until(lambda: Job.objects.filter(id__gt=jobs[30].pk, status="processing").exists())
    wait_until(lambda: ledger.read("started", jobs[30]))

    queues.pause("default")
    wait_until(lambda: Job.objects.filter(status="pending", attempts=0).count() == 30)
    ledger.open_gate()
    wait_for_status(jobs[30], "completed")
    assert worker.stop() == 0

    assert len(ledger.read("started")) == 31


def test_a_job_snoozes_and_gets_its_types_each_time(fleet):
    fleet.start(**LIMITED)
    export = wait_for_status(Job.objects.enqueue("export", {"due": date.today()}), "completed")
    assert (export.attempts, outcomes(export)) == (1, ["snoozed", "snoozed", "completed"])
    assert [entry["type"] for entry in ledger.read()] == ["date"] * 3
