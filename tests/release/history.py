"""A morning of a small site, lived through the real transitions.

Each dump is what one release stored of it: a57490d wrote the first, and 4b1ce60 the second. They
are never written again. For a later format, make
another beside them, with DATABASE_URL naming an empty database:

    export DJANGO_SETTINGS_MODULE=tests.settings
    python -m django migrate
    python -m django shell -c "from tests.release import history; history.write()"
    python -m django dumpdata django_cron_jobs --format jsonl -o tests/release/dump_0005.jsonl
"""

from contextlib import contextmanager
from contextvars import copy_context
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from unittest import mock

import time_machine
from django.apps import apps

from django_cron_jobs import Limit, checkpoint, gather, job, queues, step
from django_cron_jobs.engine.jobs import claim as claiming
from django_cron_jobs.engine.jobs import expire, rescue
from django_cron_jobs.engine.jobs import finish as finishing
from django_cron_jobs.engine.jobs.claim import Claimable
from django_cron_jobs.engine.jobs.journal import Journal
from django_cron_jobs.engine.jobs.save import save_live_output
from django_cron_jobs.engine.schedules import catch_up, definitions
from django_cron_jobs.engine.workers import declare_lost, for_this_process, renew_lease
from django_cron_jobs.handlers import registry
from django_cron_jobs.handlers.attempts import Failure, LiveOutput, Report
from django_cron_jobs.handlers.context import JobContext
from django_cron_jobs.handlers.execution import execute
from django_cron_jobs.models import Job, JobSchedule, Worker
from django_cron_jobs.monitoring.alerts import Alerts
from django_cron_jobs.util import clock
from django_cron_jobs.util.masking import NO_SECRETS
from tests.rows import reconcile

# Not a whole millisecond, and in the hour that the settings' zone then repeats.
START = datetime(2026, 11, 1, 6, 0, 0, 123456, UTC)
AWKWARD = {
    "floats": [0.1, 1.0, 1e23, 5e-324, 1.7976931348623157e308],
    "integers": [2**53 + 1, -(10**30)],
    "text": ' São Paulo 🎉 "\\\u2028\r\n',
    "others": [None, True, {}, [], "null"],
}
DECLARED = {
    "nightly": {"cron": "30 4 * * *", "timezone": "America/Sao_Paulo", "payload": AWKWARD},
    "edited": {"cron": "0 12 * * *", "description": "As declared", "retry_delay": 0.1},
    "paused": {"cron": "0 12 * * *"},
    "slow": {"cron": "30,45 * * * *", "job_name": "add", "payload": {"a": 1}},
}
WINDOWED = {"every": 5400, "starts_at": "2026-11-02", "ends_at": "2026-11-02", "jitter": 60}
DECLARED_LATER = DECLARED | {"windowed": WINDOWED}
TYPED = {"amount": Decimal("1.10"), "when": [START, timedelta(days=1)]}
TRACEBACK = 'Traceback (most recent call last):\n  File "shop/jobs.py", line 7\nValueError: boom\n'


def declare(schedules):
    """Be the version of the code whose `ready()` declares these."""
    definitions.declared.clear()
    with mock.patch.object(apps, "ready", False):
        for name, fields in schedules.items():
            JobSchedule.objects.upsert(name, **{"job_name": "echo"} | fields)


def deploy(schedules, name):
    """Replace the fleet with one worker that declares these."""
    declare(schedules)
    Worker.objects.holding_lease().update(state="stopped", expires_at=clock.now())
    worker = for_this_process(concurrency=4)
    worker.name, worker.hostname, worker.pid = name, "web-1", 7
    worker.handlers = {each: worker.handlers[each] for each in ("add", "echo", "fail")}
    renew_lease(worker, clock.now())
    reconcile()
    return worker


def write():
    with time_machine.travel(START, tick=False) as time:
        worker = deploy(DECLARED | {"retired": {"cron": "0 12 * * *"}}, "web-1:7:old")
        _end_a_job_in_each_way(worker, time)
        _lose(worker, time)
        worker = deploy(DECLARED_LATER, "web-1:7:new")
        _operate_on_schedules(worker, time)
        _fire(worker, time)
        _leave_jobs_waiting(worker, time)
        _use_what_the_second_release_added(worker, time)
        _save_steps_and_gather(worker)
        _leave_work_under_way(worker, time)
        renew_lease(worker, clock.now())
        Worker.objects.filter(name=worker.name).update(prune_cursor=7)
        with mock.patch.object(Alerts, "mail"):
            Alerts(worker.name).review(clock.now())


def _start(job, worker):
    [claim] = claiming.claim_by_id(worker.name, [job.pk])
    return claim


def _end(claim, time, outcome="completed", **details):
    started_at = clock.now()
    time.shift(1.000321)
    finishing.finish([Report(claim, clock.now(), outcome, started_at, **details)])


def _fail(job, worker, time):
    failure = Failure("ValueError", "boom", "shop/jobs.py:7", TRACEBACK)
    _end(_start(job, worker), time, "failed", failure=failure, output="  \x1b[31m🔥\x1b[0m\r\n")


def _end_a_job_in_each_way(worker, time):
    def enqueue(key, name="echo"):
        return Job.objects.enqueue(name, unique_key=key, max_attempts=1)

    _end(_start(enqueue("text-result"), worker), time, result="null")
    _end(_start(enqueue("float-result"), worker), time, result=1e23)
    _fail(enqueue("dead"), worker, time)
    _fail(resolved := enqueue("resolved", "fail"), worker, time)
    resolved.resolve()
    for outcome, cause in [("timeout", "Timeout"), ("crashed", "Crash")]:
        _end(_start(enqueue(outcome), worker), time, outcome, failure=Failure(cause, "killed"))
    enqueue("cancelled").cancel()
    claim = _start(killed := enqueue("killed"), worker)
    killed.cancel()
    _end(claim, time, "cancelled", failure=Failure("Cancelled", "killed"))


def _lose(worker, time):
    job = Job.objects.enqueue("echo", unique_key="rescued")
    _end(_start(job, worker), time, "interrupted", failure=Failure("Interrupted", "shutting down"))
    _start(job, worker)
    time.shift(60)
    declare_lost([worker.name], clock.now())
    rescue.rescue_orphans(clock.now())


def _operate_on_schedules(worker, time):
    schedules = JobSchedule.objects
    edited = schedules.get(name="edited")
    edited.cron, edited.max_attempts = "0 9 * * *", 1
    edited.save()
    _fail(schedules.trigger("edited"), worker, time)
    schedules.set_enabled("paused", False)
    schedules.upsert("broken", job_name="echo", cron="30 * * * *")
    schedules.filter(name="broken").update(timezone="Mars/Olympus")
    schedules.upsert("finished", job_name="echo", cron="0 30 6 1 11 * 2026")
    schedules.upsert("deleted", job_name="echo", cron="0 12 * * *")
    _end(_start(schedules.trigger("deleted"), worker), time, result={})
    schedules.remove("deleted")


def _fire(worker, time):
    time.move_to(START + timedelta(minutes=90))
    JobSchedule.objects.fire_due()
    due = Job.objects.filter(status="pending")
    _end(_start(due.get(schedule_name="nightly"), worker), time, result=AWKWARD, output="Done\n")
    _end(_start(due.get(schedule_name="finished"), worker), time)
    _start(due.get(schedule_name="slow"), worker)
    time.shift(timedelta(minutes=15))
    JobSchedule.objects.fire_due()


def _leave_jobs_waiting(worker, time):
    Job.objects.enqueue("echo", AWKWARD, unique_key="pending", queue="reports", priority=-3)
    Job.objects.enqueue("echo", unique_key="later", delay=600, timeout=0.5)
    _fail(Job.objects.enqueue("echo", unique_key="retrying", retry_delay=60), worker, time)
    _fail(replayed := Job.objects.enqueue("echo", unique_key="again", max_attempts=1), worker, time)
    replayed.replay()


def _use_what_the_second_release_added(worker, time):
    schedules = JobSchedule.objects
    schedules.upsert("once", job_name="echo", at="2026-11-02 06:00", succeed_within=60)
    schedules.upsert("resting", job_name="echo", cron="0 5 * * *")
    schedules.set_enabled("resting", False, until=START + timedelta(hours=12))
    schedules.upsert("books", job_name="echo", every=86_400, missed_run_policy="run-all")
    schedules.backfill("books", "2026-10-29", "2026-10-31")
    catch_up.start_next(schedules.all(), clock.now())

    typed = Job.objects.enqueue("echo", TYPED, unique_key="typed", start_within=86_400 * 7)
    _end(_start(typed, worker), time, "snoozed", resume_at=clock.now() + timedelta(seconds=60))
    Job.objects.enqueue("echo", unique_key="expired", start_within=1)
    time.shift(2)
    expire.expire_batch(clock.now())
    Job.objects.enqueue("echo", unique_key="held", queue="mail")
    queues.pause("mail", until=START + timedelta(hours=12))
    with limited_handler():
        Job.objects.enqueue_many("charge", [{"account": 7}] * 3)
        for claim in claiming.claim(worker.name, 3, Claimable(["charge"])):
            _end(claim, time)


def _save_steps_and_gather(worker):
    def handler():
        step("rate", Decimal, "1.10")
        checkpoint({"page": 2})
        gather("all", lambda: Job.objects.enqueue("echo", delay=600))

    with mock.patch.dict(registry.handlers):
        parent = job("parent")(handler).using(meta={"tenant": "Zoë"}).enqueue()
        context = JobContext(_start(parent, worker), NO_SECRETS, Journal)
        finishing.finish([copy_context().run(execute, context)[0]])


def _leave_work_under_way(worker, time):
    schedules = JobSchedule.objects
    windowed = schedules.get(name="windowed")
    windowed.jitter, windowed.start_within = 30, 3600
    windowed.save()

    schedules.upsert("ledger", job_name="echo", every=60, missed_run_policy="run-all")
    schedules.upsert("late", job_name="fail", every=180, succeed_within=30, max_attempts=1)
    time.shift(300)
    schedules.fire_due()
    _fail(Job.objects.get(schedule_name="late", status="pending"), worker, time)
    schedules.filter(name__in=["ledger", "late"]).update(ends_at=clock.now())

    claim = _start(Job.objects.enqueue("echo", unique_key="printing"), worker)
    progress = {"done": 3, "total": 10, "message": "pages"}
    list(save_live_output({claim.key: LiveOutput("Page 3\n", progress)}))
    queues.pause("old")
    queues.resume("old")
    queues.pause("forever")
    Job.objects.enqueue("echo", unique_key="held for ever", queue="forever")
    worker.stall = "receivers"


@contextmanager
def limited_handler():
    with mock.patch.dict(registry.handlers):
        job("charge", limit=Limit("gateway", rate="2/h", per="account"))(lambda account: None)
        yield
