"""Builds a large table of ours, and times the worker's regular operations beside it."""

import time
from datetime import UTC, datetime, timedelta
from functools import partial

from django.core.management import call_command

from django_cron_jobs import queues
from django_cron_jobs.engine import workers
from django_cron_jobs.engine.jobs.claim import Claimable, claim
from django_cron_jobs.engine.jobs.promote import promote_due
from django_cron_jobs.models import Job, JobAttempt, JobSchedule, ScheduleStats

from . import tables
from .adapters import cron_jobs

SEEDS = 1000  # Rows made through the ORM, which the database then multiplies.
BATCH = 32  # Jobs in each claim, and schedules in each firing.
START = datetime.now(UTC).replace(second=0, microsecond=0)
WORKER = workers.for_this_process(concurrency=4)
OURS = Claimable(WORKER.handlers)


def build(kind, rows):
    if kind == "schedules":
        cron_jobs.add_distant_schedules(SEEDS)
        tables.multiply(JobSchedule, rows // SEEDS, unique="name")
    else:
        seed(
            rows, {"finished jobs": finished, "pending jobs": pending, "future jobs": future}[kind]
        )
        add_attempts()
    cron_jobs.add_schedules([START] * BATCH, prefix="timed")
    tables.analyze(vacuum=True)


def build_in_use(rows):
    """One schedule for each hundred jobs. Each has succeeded, and one in a hundred is running.

    As many again are paused for a while, or have a backfill. Some jobs wait for a rate or a pause.
    """
    cron_jobs.add_distant_schedules(rows // 100)
    ids = list(JobSchedule.objects.values_list("pk", flat=True))
    ScheduleStats.objects.bulk_create(
        ScheduleStats(pk=pk, last_success_at=START - timedelta(hours=1)) for pk in ids
    )
    JobSchedule.objects.filter(pk__in=ids[::100]).update(unmet_since=START)
    JobSchedule.objects.filter(pk__in=ids[1::100]).update(
        enabled=False, paused_until=START + timedelta(days=1)
    )
    for schedule in JobSchedule.objects.filter(pk__in=ids[2::1000]):
        JobSchedule.objects.backfill(schedule.name, START - timedelta(days=5), START)
    held = {0: {"name": "spent"}, 10: {"queue": "paused"}, 20: {"start_within": 86_400}}
    seed(rows, lambda n: finished(n) if n % 10 else pending(n) | held.get(n % 100, {}))
    queues.pause("paused")
    JobSchedule.objects.fire_due(START)  # Starts the backfills.
    tables.analyze()
    block_limited_jobs()
    cron_jobs.add_schedules([START] * BATCH, prefix="timed")
    tables.analyze(vacuum=True)


def build_obstruction(kind, rows):
    columns = {
        "unknown": {"name": "stranger"},
        "paused": {"queue": "paused"},
        "limited": {"name": "spent"},
    }
    seed(rows, lambda number: pending(number) | columns[kind])
    if kind == "paused":
        queues.pause("paused")
    tables.analyze()
    seconds = block_limited_jobs()
    tables.analyze(vacuum=True)
    return seconds


def block_limited_jobs():
    """Claim as a worker does, until the rate is used up and its waiting jobs are blocked."""
    started, spent = time.perf_counter(), Claimable(["spent"])
    state = spent.limiter_state
    state.has_more = True
    while state.has_more:
        state.has_more = False
        claim(WORKER.name, 1, spent)
    return time.perf_counter() - started


def seed(rows, columns):
    Job.objects.bulk_create(
        Job(**{"name": cron_jobs.NAME, "payload": {"number": number}} | columns(number))
        for number in range(SEEDS)
    )
    tables.multiply(Job, rows // SEEDS)


def finished(number):
    """Spread over the last ten days. One in a hundred failed, and has been resolved."""
    then = START - timedelta(days=10) * (1 - number / SEEDS)
    columns = dict.fromkeys(["created_at", "run_at", "started_at", "finished_at"], then)
    if number % 100:
        return columns | {"attempts": 1, "status": "completed"}
    return columns | {"attempts": 1, "status": "failed", "resolved_at": then}


def pending(number):
    return {"status": "pending", "run_at": START - timedelta(milliseconds=SEEDS - number)}


def future(number):
    """Of a higher priority than the jobs to be claimed, which is the hard case."""
    return {"status": "scheduled", "priority": 10, "run_at": START + timedelta(hours=2 + number)}


def add_attempts():
    expressions = {field.column: "''" for field in JobAttempt._meta.fields if field.blank}
    del expressions["id"]
    expressions |= {
        "job_id": "id",
        "number": "attempts",
        "worker": "worker",
        "due_at": "run_at",
        "started_at": "started_at",
        "finished_at": "finished_at",
        "outcome": "status",
    }
    tables.insert_select(JobAttempt, f"FROM {Job._meta.db_table} WHERE attempts > 0", expressions)


def migration(rows):
    """The seconds that each migration takes."""
    seed(rows, finished)
    migrate = partial(call_command, "migrate", "django_cron_jobs", verbosity=0)
    migrate("0001")
    names = "0002_second_release", "0003_schema", "0004_data", "0005_indexes"
    seconds = {name: timed(partial(migrate, name))[0] for name in names}
    assert Job.objects.count() == rows
    return seconds


def timed(operation):
    started = time.perf_counter()
    result = operation()
    return time.perf_counter() - started, result


def claiming():
    def promote_and_claim():
        promote_due(datetime.now(UTC))
        return claim(WORKER.name, BATCH, OURS)

    cron_jobs.enqueue_many(range(BATCH), 0)
    seconds, claims = timed(promote_and_claim)
    assert len(claims) == BATCH
    Job.objects.filter(pk__in=[each.job_id for each in claims]).delete()
    return seconds


def firing():
    names = [f"timed-{number}" for number in range(BATCH)]
    schedules = JobSchedule.objects.filter(name__in=names)
    schedules.update(next_run_at=START)
    seconds, _ = timed(JobSchedule.objects.fire_due)
    runs = Job.objects.filter(schedule__in=list(schedules))
    assert [job.status for job in runs] == ["pending"] * BATCH
    runs.delete()
    return seconds


def health():
    from django_cron_jobs.health import check

    workers.renew_lease(WORKER, datetime.now(UTC))
    seconds, _ = timed(check)
    return seconds


def status():
    from django_cron_jobs import health

    workers.renew_lease(WORKER, datetime.now(UTC))
    seconds, verdict = timed(health.status)
    assert verdict == "ok"  # Or it would have stopped at the first problem.
    return seconds
