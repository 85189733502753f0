"""Each fault of `--break` defeats its safeguard. These are quick enough for every run of CI."""

from contextvars import copy_context
from datetime import timedelta

import pytest

from django_cron_jobs import Limit, job, queues, step
from django_cron_jobs.engine import hooks
from django_cron_jobs.engine.jobs.claim import claim
from django_cron_jobs.engine.jobs.finish import finish
from django_cron_jobs.engine.jobs.journal import Journal
from django_cron_jobs.handlers import registry
from django_cron_jobs.handlers.attempts import Report
from django_cron_jobs.handlers.context import JobContext
from django_cron_jobs.handlers.execution import execute
from django_cron_jobs.models import Job, JobSchedule, JobStep
from django_cron_jobs.states import Outcome
from django_cron_jobs.util import clock
from django_cron_jobs.util.masking import NO_SECRETS

from .sabotage import FAULTS


def fires_twice():
    schedule = JobSchedule.objects.upsert("s", job_name="echo", cron="@daily", allow_overlap=True)
    now = schedule.next_run_at + timedelta(seconds=1)

    def let_another_worker_win(firings):
        hooks.before_swap[0] = lambda firings: None
        JobSchedule.objects.fire_due(now)

    hooks.before_swap.insert(0, let_another_worker_win)
    try:
        JobSchedule.objects.fire_due(now)
    finally:
        del hooks.before_swap[0]
    return Job.objects.count() == 2


def accepts_a_late_report():
    Job.objects.enqueue("echo")
    [late] = claim("worker", 1)
    Job.objects.update(token="another worker's")
    return bool(finish([Report(late, clock.now(), Outcome.COMPLETED, clock.now())]))


def exceeds_a_limit():
    job("alone", limit=Limit("alone", running=1))(lambda: None).enqueue_many([{}, {}])
    return len(claim("one", 1) + claim("another", 1)) == 2


def claims_during_a_pause():
    Job.objects.enqueue("echo")
    queues.pause("default")
    return bool(claim("worker", 1))


def saves_without_its_claim():
    job("saves")(lambda: step("only", int)).enqueue()
    [lost] = claim("first", 1)
    Job.objects.update(token="another")
    copy_context().run(execute, JobContext(lost, NO_SECRETS, Journal))
    return JobStep.objects.exists()


VIOLATIONS = {
    "fence": saves_without_its_claim,
    "swap": fires_twice,
    "token": accepts_a_late_report,
    "limit": exceeds_a_limit,
    "pause": claims_during_a_pause,
}


@pytest.mark.parametrize("is_broken", [False, True])
@pytest.mark.parametrize("safeguard", FAULTS)
def test_a_safeguard_fails_only_under_its_fault(db, monkeypatch, request, safeguard, is_broken):
    monkeypatch.setattr(registry, "handlers", dict(registry.handlers))
    hook, fault = FAULTS[safeguard]
    if is_broken:
        hook.append(fault)
        request.addfinalizer(hook.clear)

    assert VIOLATIONS[safeguard]() == is_broken
