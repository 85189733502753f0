"""Faults that each defeat one safeguard, to show that the drill fails without it.

A worker that imports this module gets the fault that the setting CHAOS_BREAK names.
"""

from django.conf import settings
from django.db import transaction

from django_cron_jobs import queues
from django_cron_jobs.engine import hooks
from django_cron_jobs.models import Job, JobSchedule, QueuePause


def restore_due_times(firings):
    """Put back each time that was read, so that the swap succeeds even if another worker won it."""
    for schedule in (each.schedule for each in firings):
        moved_on = JobSchedule.objects.filter(pk=schedule.pk, next_run_at__gt=schedule.next_run_at)
        moved_on.update(next_run_at=schedule.next_run_at)


def restore_tokens(reports):
    """Give each running job its report's token, so that a late report is accepted."""
    tokens = dict(report.claim.key for report in reports)
    running = Job.objects.filter(pk__in=tokens, status="processing")
    for job_id, token in list(running.values_list("pk", "token")):
        if token != tokens[job_id]:
            running.filter(pk=job_id).update(token=tokens[job_id])


def remove_the_fence(claim):
    """Give the job back to whichever attempt saves, for as long as its transaction lasts."""
    job = Job.objects.filter(pk=claim.job_id)
    before = job.values("token", "status").get()
    if before["token"] != claim.token:
        job.update(token=claim.token, status="processing")
        transaction.on_commit(lambda: job.update(**before))


def drop_limits(claims):
    """Give claimed jobs the handler that has no limit, so that later claims do not count them."""
    ids = [claim.job_id for claim in claims]
    Job.objects.filter(pk__in=ids, bucket__isnull=False).update(bucket=None, name="chaos")


def end_pauses():
    if QueuePause.objects.in_force().exists():
        queues.resume(all=True)


FAULTS = {
    "swap": (hooks.before_swap, restore_due_times),
    "token": (hooks.before_finish, restore_tokens),
    "fence": (hooks.before_save, remove_the_fence),
    "limit": (hooks.after_claim, drop_limits),
    "pause": (hooks.before_claim, end_pauses),
}

if safeguard := getattr(settings, "CHAOS_BREAK", None):
    hook, fault = FAULTS[safeguard]
    hook.append(fault)
